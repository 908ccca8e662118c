//! The keys of `[git]`.

use super::read::{REPOSITORIES, Reader, Table};
use super::tree::Node;
use crate::git::{inclusions, is_ref_name};
use crate::{BundleGit, Git, PushRule, PushRules, Repo, UserError};

impl Reader {
    pub(super) fn git(&mut self, table: &mut Table<'_>) -> Git {
        let fetch = self.list(table.get("fetch"), |reader, node| reader.repo(Some(node)));
        let rules =
            |node| self.list(Some(node), |reader, node| reader.table(Some(node), |it, table| it.push(node, table)));
        Git { fetch, push: PushRules(table.get("push").map(rules)) }
    }

    fn repo<'a>(&mut self, node: Option<&'a Node<'a>>) -> Option<Repo> {
        let node = self.within_limit(REPOSITORIES, node?);
        self.text(node, Repo::parse)
    }

    fn push(&mut self, node: &Node<'_>, table: &mut Table<'_>) -> Option<PushRule> {
        let errors = self.errors.len();
        let repo = self.repo(table.get("repo"));
        let [branches, tags] = ["branches", "tags"].map(|key| self.set(table.get(key), ref_pattern));
        let [delete, ask] = ["delete", "ask"].map(|key| self.flag(table.get(key)).unwrap_or_default());
        let names_refs = inclusions(&branches).chain(inclusions(&tags)).next().is_some();
        let (what, hint) = match repo {
            _ if self.errors.len() > errors => return None,
            Some(repo) if names_refs => return Some(PushRule { repo, branches, tags, delete, ask }),
            Some(_) => {
                ("this entry allows no branch and no tag", "add `branches = [\"agent/*\"]`, or `[\"*\", \"!main\"]`")
            }
            None => ("an entry of `git.push` needs a repository", "add `repo = \"github.com/acme/app\"`"),
        };
        self.error(&node.span, UserError::new(what, hint))
    }

    pub(super) fn bundle_git(&mut self, table: &mut Table<'_>) -> BundleGit {
        let host = self.text(table.get("host"), |host| Ok(Repo::parse(&format!("{}/x", host.trim()))?.place()));
        let allow = table.get("allow");
        if let Some(node) = allow.filter(|_| host.is_none()) {
            let error = UserError::new("these rules are for the repositories of one host", "add `host = \"HOST\"`");
            self.error::<()>(&node.span, error);
        }
        BundleGit { host, allow: self.set(allow, |text| BundleGit::fill(text, "a/b").map(|_| text.trim().into())) }
    }
}

fn ref_pattern(text: &str) -> Result<String, UserError> {
    let pattern = text.trim();
    let name = pattern.strip_prefix('!').unwrap_or(pattern);
    match is_ref_name(&name.replace('*', "x")) && !name.starts_with("refs/") && name.len() <= 512 {
        true => Ok(pattern.into()),
        false => Err(UserError::new(
            format!("`{text}` is not the name of a branch or a tag"),
            "write one such as `agent/*`, without `refs/heads/` or `refs/tags/`",
        )),
    }
}
