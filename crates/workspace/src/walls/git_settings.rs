//! A run's git settings, with which git goes through the door and reads no hidden file.

use std::collections::BTreeSet;
use std::path::Path;

use config::files::read_text;
use config::paths::resolve;
use policy::{Case, Floor, Policy};
use sandbox::Access;

use super::state::Walls;
use crate::Environment;
use crate::git::config::{GitConfig, config_home, path_from};
use crate::git::folders::{config_of, git_folder};

impl Walls {
    pub(super) fn configure_git(&mut self, policy: &Policy, environment: &mut Environment) {
        let folder =
            git_folder(&self.run_scope.places.project).map(|folder| resolve(&folder).target).unwrap_or_default();
        let config = config_of(&folder, &self.run_scope.places);
        // The supervisor goes through the company's proxy, so git must not.
        if config.values("http.proxy").next().is_some() {
            environment.set_for_git("http.proxy", "");
        }
        replace_ssh(policy, &config, environment);
        self.exclude_hidden_files(&config, environment);
    }

    fn exclude_hidden_files(&mut self, config: &GitConfig, environment: &mut Environment) {
        let places = &self.run_scope.places;
        let hidden = self.mounts.iter().filter(|mount| matches!(mount.access, Access::Hidden { .. }));
        let hidden: Vec<_> = hidden.filter_map(|mount| mount.path.strip_prefix(&places.project).ok()).collect();
        if hidden.is_empty() {
            return;
        }
        let usual = places.home.as_ref().map(|home| config_home(home).join("git/ignore"));
        let named = config.values("core.excludesfile").last();
        let own = named.map(|file| path_from(&places.project, file, Some(places))).or(usual);
        let mut excludes = own
            .filter(|file| self.is_visible(&resolve(file).target) || self.settings.contains(file))
            .and_then(|file| read_text(&file))
            .unwrap_or_default();
        excludes.extend(hidden.iter().map(|path| format!("\n/{}", as_pattern(path))));
        self.files.push(("git-excludes".into(), (excludes + "\n").into()));
        environment.set_for_git("core.excludesFile", &self.layout.folder.join("git-excludes").to_string_lossy());
    }
}

/// The door cannot see into ssh, so a remote that uses it goes over HTTPS, unless the policy opens ssh to its host.
fn replace_ssh(policy: &Policy, config: &GitConfig, environment: &mut Environment) {
    let allows =
        |text: String| Case::parse(&text, None).is_ok_and(|case| case.judge(policy, &Floor::default()).passes());
    let urls = ["remote.url", "remote.pushurl", "submodule.url"].into_iter().flat_map(|key| config.values(key));
    let own = Vec::from_iter(urls.filter_map(|url| Some((SshUrl::parse(url)?.host, url))));
    let mut places = BTreeSet::from_iter(policy.document().git.repos().map(|(repo, _)| repo.place()));
    places.extend(
        own.iter()
            .map(|(host, _)| (*host).to_owned())
            .filter(|host| allows(format!("GET https://{host}/a/b/info/refs"))),
    );
    for place in places {
        let host = place.split(':').next().unwrap_or_default();
        let ports = own.iter().filter(|(at, _)| *at == host).filter_map(|(_, url)| SshUrl::parse(url)?.authority());
        if ports.chain([format!("{host}:22")]).any(allows) {
            continue;
        }
        let usual = [format!("git@{host}:"), format!("ssh://git@{host}/")];
        let used =
            own.iter().filter(|(at, _)| *at == host).filter_map(|(_, url)| Some(SshUrl::parse(url)?.start.to_owned()));
        for start in BTreeSet::from_iter(usual.into_iter().chain(used)) {
            environment.set_for_git(&format!("url.https://{place}/.insteadOf"), &start);
        }
    }
    // Only the longest rewrite counts, so the user's own from HTTPS to ssh is undone by naming more of the URL.
    for (repo, _) in policy.document().git.repos().filter(|(repo, _)| !allows(format!("{}:22", repo.host))) {
        let url = format!("https://{}/{}", repo.place(), repo.path.split('*').next().unwrap_or_default());
        for key in ["insteadOf", "pushInsteadOf"].into_iter().filter(|key| rewrites_https(config, key, &url)) {
            environment.set_for_git(&format!("url.{url}.{key}"), &url);
        }
    }
}

/// Whether one of the user's own settings of this kind changes the URL.
fn rewrites_https(config: &GitConfig, key: &str, url: &str) -> bool {
    config.values(&format!("url.{}", key.to_lowercase())).any(|start| url.starts_with(start))
}

struct SshUrl<'a> {
    host: &'a str,
    /// All before the repository's path.
    start: &'a str,
}

impl<'a> SshUrl<'a> {
    /// Where ssh would connect, if the URL names a port.
    fn authority(&self) -> Option<String> {
        let authority = self.start.split_once("://")?.1.split('/').next()?.rsplit('@').next()?;
        authority.contains(':').then(|| authority.into())
    }

    fn parse(url: &'a str) -> Option<Self> {
        let (authority, path) = match url.split_once("://") {
            Some((scheme, rest)) => rest.split_once('/').filter(|_| scheme.contains("ssh"))?,
            None => url.split_once(':').filter(|(authority, _)| !authority.contains('/'))?,
        };
        let host = authority.rsplit('@').next()?.split(':').next()?;
        let host = ["ssh.", "altssh."].iter().find_map(|name| host.strip_prefix(name)).unwrap_or(host);
        Some(Self { host, start: url.strip_suffix(path.trim_start_matches('/'))? })
    }
}

/// A pattern of git's that matches just this path.
fn as_pattern(path: &Path) -> String {
    path.to_string_lossy().chars().flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
