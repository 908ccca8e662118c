//! The changes to git's configuration that pass: those that cannot make git run a program, or send anything elsewhere.

use std::path::Path;

use config::paths::resolve;

use crate::git::keys::{Editor, Keys, differing};
use crate::snapshot::area::Area;

/// How the repository is laid out.
const FORMAT_KEYS: &[&str] = &[
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "index.sparse",
    "lfs.repositoryformatversion",
];

pub(super) struct ConfigChange<'a> {
    pub area: &'a Area<'a>,
    pub file: &'a Path,
    /// What the run began with. `None` for a new repository's.
    pub before: Option<&'a [u8]>,
    pub after: &'a [u8],
    /// What the project had when the run was given `before`.
    pub base: &'a [u8],
    /// What the project has, which differs from `before` if the user has edited it or the run saw held keys.
    pub real: &'a [u8],
    /// Whether git has wrongly found that modes do not work.
    pub is_probed: bool,
}

impl ConfigChange<'_> {
    /// The text for the project, and that with the held keys too. `None` if git cannot read it, and all is held.
    pub(super) fn split(&self, editor: &Editor<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
        let before = editor.keys(self.before.unwrap_or_default())?;
        let text = match self.is_probed {
            true => editor.copy(self.after, &[&"core.filemode".into()], &before)?,
            false => self.after.into(),
        };
        let (after, real) = (editor.keys(&text)?, editor.keys(self.real)?);
        let changed =
            Vec::from_iter(differing(&before, &after).into_iter().filter(|key| after.get(*key) != real.get(*key)));
        let passes = |key: &&String| real.get(*key) == before.get(*key) && self.passes(key, &real, &after);
        let passing = Vec::from_iter(changed.iter().copied().filter(passes));
        if passing.len() == differing(&real, &after).len() {
            return Some((text.clone(), text));
        }
        let for_the_project = editor.copy(self.real, &passing, &after)?;
        // With them go the keys that were held already, but not the undoing of what the user has set since.
        let base = editor.keys(self.base)?;
        let all = differing(&real, &after).into_iter().filter(|key| !passing.contains(key));
        let held = Vec::from_iter(all.filter(|key| changed.contains(key) || base.get(*key) == real.get(*key)));
        let whole = editor.copy(&for_the_project, &held, &after)?;
        Some((for_the_project, whole))
    }

    fn passes(&self, key: &str, real: &Keys, after: &Keys) -> bool {
        let (values, is_new) = (after.get(key).map_or(&[][..], Vec::as_slice), self.before.is_none());
        // `ext::` and its like name a program.
        let are_plain_urls = || values.iter().all(|url| !url.contains("::") && !url.starts_with('-'));
        let (section, rest) = key.split_once('.').unwrap_or_default();
        let (name, field) = rest.rsplit_once('.').unwrap_or(("", rest));
        let has_known_remote = || {
            let remotes = after.get(&format!("branch.{name}.remote")).map_or(&[][..], Vec::as_slice);
            remotes.iter().all(|remote| {
                remote == "."
                    || [real, if is_new { after } else { real }]
                        .iter()
                        .any(|keys| keys.contains_key(&format!("remote.{remote}.url")))
            })
        };
        match (section, field) {
            _ if FORMAT_KEYS.contains(&key) => true,
            ("user", _) => true,
            ("branch", "remote" | "merge" | "rebase" | "description") if !name.is_empty() => has_known_remote(),
            ("branch", _) => values.is_empty(),
            ("remote", "url" | "fetch" | "tagopt" | "mirror" | "promisor" | "partialclonefilter") => {
                is_new && are_plain_urls()
            }
            // gh and glab note which remote they work with. Any other value names a repository.
            ("remote", "gh-resolved" | "glab-resolved" | "glab-resolved-base" | "glab-resolved-head") => {
                values.iter().all(|value| value == "base" || value == "head")
            }
            // What `git submodule init` copies from `.gitmodules`, and `deinit` removes.
            ("submodule", "active") => true,
            ("submodule", "url") => (values.is_empty() || !real.contains_key(key)) && are_plain_urls(),
            ("submodule", "update") => values.iter().all(|way| !way.starts_with('!')),
            ("core", "worktree") => {
                self.file.iter().any(|part| part == "modules") && values.iter().all(|tree| self.is_in_project(tree))
            }
            _ => false,
        }
    }

    fn is_in_project(&self, tree: &str) -> bool {
        let folder = self.area.on_disk(self.file.parent().unwrap_or(self.file));
        self.area.holds(&self.area.named(&resolve(&folder.join(tree)).target))
    }
}
