//! `doorward init`: a first policy, from what the project is made of.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{Catalogue, FOUND_NAME, PACKAGE_MANAGERS, Places, RegistryLookup, Trust};

use crate::output::{inert, print, say};

/// How far to look for a monorepo's packages.
const DEPTH: usize = 4;
const MAX_FOLDERS: usize = 5000;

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
    let text = format!(
        "# What a command may reach under `doorward run`. All else is refused.\n\
         version = 1\n\n\
         # `doorward bundles` lists more. An agent such as `claude` gets its own without being named.\n\
         use = [\n{}]\n\n\
         [network]\n\
         # Such as \"docs.example.com\", \"localhost:5432\" or \"GET api.example.com/v1/**\".\n\
         allow = []\n",
        String::from_iter(package_managers(&places)?.into_iter().chain(remotes(&places)).map(line)),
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

/// Over ssh nothing can tell a fetch from a push, so that is the user's to grant.
fn remotes(places: &Places) -> Vec<Choice> {
    let urls = workspace::remote_urls(places);
    let on_github = urls.iter().filter(|url| {
        let place = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest).split('/').next().unwrap_or_default();
        let host = place.rsplit('@').next().and_then(|host| host.split(':').next());
        matches!(host, Some("github.com" | "ssh.github.com"))
    });
    let (web, ssh): (Vec<_>, Vec<_>) = on_github.partition(|url| url.starts_with("http"));
    let mut choices = Vec::new();
    if !web.is_empty() {
        let why = "clone and fetch; \"github:write\" can push".into();
        choices.push(Choice { bundle: "github:read", why, is_used: true });
    }
    if !ssh.is_empty() {
        let why = "fetch and push, with every key of your ssh agent".into();
        choices.push(Choice { bundle: "github:ssh", why, is_used: false });
        say("a run cannot reach the remote that uses ssh, since your ssh agent would let it push too\n    \
             hint: `doorward use github:ssh` grants that; with an https remote, `github:read` only fetches");
    }
    choices
}
