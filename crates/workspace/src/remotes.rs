//! The project's remotes, as git itself reads them.

use std::process::{Command, Stdio};

use config::{Places, RunScope, url_passwords};
use percent_encoding::percent_decode_str;
use policy::{Host, Repo};
use secrecy::SecretString;

use crate::git::config::GitConfig;
use crate::git::folders::{common_folder, git_folder};

pub struct Remote {
    pub name: String,
    /// Where it is over HTTPS, also if its URL is for ssh.
    pub repo: Repo,
}

/// These commands read the repository's configuration, and start nothing that it names.
fn git(places: &Places, arguments: &[&str]) -> Option<String> {
    let git = RunScope::of_project(places).trusted_program("git").ok()?;
    let done = Command::new(git).args(arguments).current_dir(&places.project).stderr(Stdio::null()).output().ok()?;
    done.status.success().then(|| String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

/// In git's own order, with `insteadOf` applied. There are none without git, or outside a repository.
pub fn remotes(places: &Places) -> Vec<Remote> {
    let remote = |line: &str| {
        let [name, url, "(push)", ..] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        Some(Remote { name: name.into(), repo: repo_at(url)? })
    };
    git(places, &["remote", "--verbose"]).unwrap_or_default().lines().filter_map(remote).collect()
}

/// The passwords in the remotes' URLs, each with its host. Every start asks, so this reads the file and runs no git.
pub fn remote_passwords(places: &Places) -> Vec<(Host, SecretString)> {
    let own = git_folder(&places.project).map(|folder| common_folder(&folder).join("config"));
    let config = GitConfig::read(own, None);
    let with_password = |url: &str| {
        let host = url.split('/').nth(2)?.rsplit('@').next()?.split(':').next()?;
        let password = percent_decode_str(url_passwords(url).next()?).decode_utf8_lossy();
        Some((Host::parse(host).ok()?, password.as_ref().into()))
    };
    config.values("remote.url").chain(config.values("remote.pushurl")).filter_map(with_password).collect()
}

fn repo_at(url: &str) -> Option<Repo> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (authority, path) = rest.split_once(if scheme.is_empty() { ':' } else { '/' })?;
    let place = authority.rsplit('@').next()?;
    let place = if scheme == "https" { place } else { place.split(':').next()? };
    let place = ["ssh.", "altssh.", "www."].iter().find_map(|name| place.strip_prefix(name)).unwrap_or(place);
    Repo::parse(&format!("{place}/{path}")).ok().filter(|_| !path.contains('*'))
}

impl Remote {
    /// As the last clone or fetch noted it.
    pub fn default_branch(&self, places: &Places) -> Option<String> {
        let prefix = format!("refs/remotes/{}/", self.name);
        git(places, &["symbolic-ref", "--quiet", &format!("{prefix}HEAD")])?.strip_prefix(&prefix).map(Into::into)
    }
}
