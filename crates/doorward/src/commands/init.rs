//! `doorward init`: a first policy, from what the project is made of.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{Catalogue, FOUND_NAME, PACKAGE_MANAGERS, Places, RegistryLookup, Trust};

use crate::output::{inert, print, say};

/// How far to look for a monorepo's packages.
const DEPTH: usize = 4;
const MAX_FOLDERS: usize = 5000;

/// Each host with its bundles to read and to contribute.
const FORGES: [(&str, &str, &str); 2] =
    [("github.com", "github:read", "github:contribute"), ("gitlab.com", "gitlab:read", "gitlab:contribute")];

/// A bundle that the project calls for.
struct Choice {
    bundle: &'static str,
    why: String,
    /// If not, it is only written as a comment.
    is_used: bool,
}

pub(crate) fn init() -> anyhow::Result<ExitCode> {
    let places = Places::find()?;
    let file = places.project.join(FOUND_NAME);
    if places.home.as_ref().is_some_and(|home| home.starts_with(&places.project)) {
        bail!(
            "this is not a project's folder\n    hint: change to one; a policy for all your runs goes in {}",
            places.user_policy().display()
        );
    }
    if file.symlink_metadata().is_ok() {
        bail!("{} is there already\n    hint: edit it, or add a host with `doorward allow HOST`", file.display());
    }
    let line = |Choice { bundle, why, is_used }: Choice| {
        format!("    {}\"{bundle}\",  # {}\n", if is_used { "" } else { "# " }, inert(&why))
    };
    let (of_remotes, pushes) = forges(&places);
    let text = format!(
        "# What a command may reach under `doorward run`. All else is refused.\n\
         version = 1\n\n\
         # `doorward bundles` lists more. An agent such as `claude` gets its own without being named.\n\
         use = [\n{}]\n\n\
         [network]\n\
         # Such as \"docs.example.com\", \"localhost:5432\" or \"GET api.example.com/v1/**\".\n\
         allow = []\n{pushes}",
        String::from_iter(package_managers(&places)?.into_iter().chain(of_remotes).map(line)),
    );
    let created = std::fs::File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes()));
    created.with_context(|| format!("cannot write {}", file.display()))?;
    Trust::new(&places).accept(&file, &policy::load(FOUND_NAME, text.as_bytes())?.document)?;
    print(format_args!("wrote and trusted {}", file.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// One whose registry cannot be learned here would allow nothing, so it is not used.
fn package_managers(places: &Places) -> anyhow::Result<Vec<Choice>> {
    let folders = workspace::project_folders(&places.project, DEPTH, MAX_FOLDERS);
    let (mut catalogue, mut choices) = (Catalogue::new(places, RegistryLookup::Network), Vec::new());
    for manager in PACKAGE_MANAGERS {
        let Some(file) = folders.iter().find_map(|folder| Some(folder.join(manager.file_in(folder)?))) else {
            continue;
        };
        let is_used = catalogue.bundle(manager.bundle)?.grants.network.rules().next().is_some();
        let lacking = if is_used { "" } else { ", once its tool is set up on this machine" };
        choices.push(Choice { bundle: manager.bundle, why: format!("for {}{lacking}", places.shown(&file)), is_used });
    }
    catalogue.notes.iter().for_each(say);
    Ok(choices)
}

/// The bundles for the project's remotes, and the table `[git]`. Only the one that a push goes to by default may be pushed to.
fn forges(places: &Places) -> (Vec<Choice>, String) {
    let mut remotes = workspace::remotes(places);
    remotes.sort_by_key(|remote| remote.name != "origin");
    let (mut choices, mut table) = (Vec::new(), String::new());
    for (place, remote) in remotes.iter().enumerate() {
        let host = remote.repo.place();
        let Some((_, read, contribute)) = FORGES.iter().find(|(known, ..)| *known == host) else {
            let (name, repo) = (inert(&remote.name), &remote.repo);
            say(format_args!(
                "no bundle is for the remote {name}; to use it, name {repo} in `git.fetch` or `git.push`, by its host's real name"
            ));
            continue;
        };
        if place == 0 {
            let why = "read, push the branches below, and open pull requests; with your token".into();
            choices.push(Choice { bundle: contribute, why, is_used: true });
            let branches =
                remote.default_branch(places).map_or(vec!["agent/*".into()], |it| vec!["*".into(), format!("!{it}")]);
            let (repo, branches) = (toml::Value::from(remote.repo.to_string()), toml::Value::from(branches));
            table = format!(
                "\n[git]\n# Every other push is refused. `!` leaves a branch out, and `ask = true` has you approve each push.\n\
                 push = [{{ repo = {repo}, branches = {branches} }}]\n"
            );
        } else if !choices.iter().any(|choice| [*read, *contribute].contains(&choice.bundle)) {
            choices.push(Choice { bundle: read, why: format!("for the remote {}", remote.name), is_used: true });
        }
    }
    (choices, table)
}
