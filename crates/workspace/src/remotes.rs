//! The project's remotes, as git itself reads them.

use std::process::{Command, Stdio};

use config::{Places, RunScope};
use percent_encoding::percent_decode_str;
use policy::{Host, Repo};

use crate::git::config::GitConfig;
use crate::git::folders::{common_folder, git_folder};

/// A set of issuers has room for these and the providers.
const MAX_LOGINS: usize = 60;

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

/// The login in a remote's URL.
pub(crate) struct RemoteLogin {
    pub host: Host,
    /// Its password, and a user's name that is a token.
    pub secrets: Vec<(&'static str, String)>,
}

impl RemoteLogin {
    fn of(url: &str) -> Option<Self> {
        let (authority, path) = url.split_once("://")?.1.split_once('/')?;
        let (login, place) = authority.rsplit_once('@')?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        // Azure DevOps puts the organisation's name there.
        let is_token = user.len() >= 20 && user.contains(|it: char| it.is_ascii_digit()) && !path.contains(user);
        let secrets = [("user", if is_token { user } else { "" }), ("password", password)].into_iter();
        let secrets = secrets.filter(|(_, value)| !value.is_empty());
        let secrets =
            Vec::from_iter(secrets.map(|(part, it)| (part, percent_decode_str(it).decode_utf8_lossy().into())));
        let host = Host::parse(place.split(':').next()?).ok()?;
        (!secrets.is_empty()).then_some(Self { host, secrets })
    }

    pub(crate) fn shares_a_secret_with(&self, other: &Self) -> bool {
        self.secrets.iter().any(|secret| other.secrets.contains(secret))
    }
}

/// Every start asks, so this reads the file and runs no git.
pub(crate) fn remote_logins(places: &Places) -> Vec<RemoteLogin> {
    let config = GitConfig::read(git_folder(&places.project).map(|it| common_folder(&it).join("config")), None);
    let urls = config.values("remote.url").chain(config.values("remote.pushurl"));
    urls.filter_map(RemoteLogin::of).take(MAX_LOGINS).collect()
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
