//! The user's settings that tools need, and the files which those name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use config::files::{entries_of, read_text};
use config::{Places, RunScope, variable};

use crate::git::config::{GitConfig, global_files, path_from};

/// A run gets a copy of each, without its passwords. git's are found by its includes.
const COPIED: &[&str] = &[
    "${NPM_CONFIG_USERCONFIG:-~/.npmrc}",
    "$npm_config_userconfig",
    "~/.yarnrc",
    "~/.yarnrc.yml",
    "~/.bunfig.toml",
    "${XDG_CONFIG_HOME:-~/.config}/pnpm/rc",
    "${XDG_CONFIG_HOME:-~/.config}/pnpm/config.yaml",
    "${XDG_CONFIG_HOME:-~/.config}/pip/pip.conf",
    "~/.pip/pip.conf",
    "$PIP_CONFIG_FILE",
    "${XDG_CONFIG_HOME:-~/.config}/uv/uv.toml",
    "$UV_CONFIG_FILE",
    "${XDG_CONFIG_HOME:-~/.config}/pypoetry/config.toml",
    "~/.condarc",
    "${CARGO_HOME:-~/.cargo}/config.toml",
    "${CARGO_HOME:-~/.cargo}/config",
    "${CARGO_HOME:-~/.cargo}/credentials.toml",
    "${XDG_CONFIG_HOME:-~/.config}/go/env",
    "~/.m2/settings.xml",
    "~/.m2/toolchains.xml",
    "${GRADLE_USER_HOME:-~/.gradle}/gradle.properties",
    "${GRADLE_USER_HOME:-~/.gradle}/init.gradle",
    "${GRADLE_USER_HOME:-~/.gradle}/init.gradle.kts",
    "${XDG_CONFIG_HOME:-~/.config}/git/ignore",
    "${XDG_CONFIG_HOME:-~/.config}/git/attributes",
    "${XDG_CONFIG_HOME:-~/.config}/mise/config.toml",
    "~/.tool-versions",
    "~/.python-version",
    "~/.gemrc",
    "~/.inputrc",
];

/// What gpg needs beside its agent. None holds a private key.
const FOR_GPG: &[&str] =
    &["pubring.kbx", "pubring.gpg", "trustdb.gpg", "gpg.conf", "common.conf", "public-keys.d/pubring.db"];

/// Those of git's keys whose value is a file or a folder that it reads.
const GIT_PATHS: &[&str] = &[
    "blame.ignorerevsfile",
    "commit.template",
    "core.attributesfile",
    "core.excludesfile",
    "core.hookspath",
    "diff.orderfile",
    "gpg.allowedsignersfile",
    "http.sslcainfo",
    "http.sslcapath",
    "init.templatedir",
    "mailmap.file",
];

#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// Whether or not they exist.
    pub copied: Vec<PathBuf>,
    /// These hold no password, and are shown as they are.
    pub shown: Vec<PathBuf>,
}

impl Settings {
    /// ssh reads the home that the password file names, so `homes` has that one too.
    pub(crate) fn find(run_scope: &RunScope, homes: &[PathBuf]) -> Self {
        let places = &run_scope.places;
        let mut copied = Vec::from_iter(COPIED.iter().filter_map(|written| places.path(written).ok()));
        let mut shown = Vec::from_iter(variable("SSL_CERT_DIR").iter().flat_map(std::env::split_paths));
        shown.extend(http_client::authorities::trusted_files());
        shown.extend(places.home.iter().map(|home| home.join(".terminfo")));

        let git = GitConfig::read(global_files(places), Some(places));
        // A run that can write a file must not choose, by it, what the next run is shown.
        if git.files.iter().any(|file| run_scope.can_write(file)) {
            copied.extend(global_files(places));
        } else {
            let public_keys = git.values("user.signingkey").filter(|key| key.ends_with(".pub"));
            let named = GIT_PATHS.iter().flat_map(|key| git.values(key)).chain(public_keys);
            shown.extend(
                named.filter(|it| it.starts_with(['/', '~'])).map(|it| path_from("/".as_ref(), it, Some(places))),
            );
            copied.extend(git.files.iter().map(|file| without_dots(file)));
        }
        let gradle = places.path("${GRADLE_USER_HOME:-~/.gradle}/init.d");
        copied.extend(gradle.iter().flat_map(|folder| entries_of(folder)).map(|entry| entry.path()));
        for file in copied.iter().filter(|file| file.is_file() && !run_scope.can_write(file)) {
            shown.extend(authorities_named_in(&read_text(file).unwrap_or_default(), places));
        }
        homes.iter().for_each(|home| shown.extend(of_ssh(home, run_scope)));
        Self { copied, shown }
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        if part.as_os_str() != ".." || !plain.pop() {
            plain.push(part);
        }
        plain
    })
}

/// The user's public keys and gpg's settings, each with its name in gpg's folder.
pub(crate) fn of_gpg(places: &Places) -> Vec<PathBuf> {
    let folder = places.path("${GNUPGHOME:-~/.gnupg}");
    folder.iter().flat_map(|folder| FOR_GPG.iter().map(|name| folder.join(name))).collect()
}

/// The files of certificates that a package manager's settings name.
fn authorities_named_in(text: &str, places: &Places) -> Vec<PathBuf> {
    let settings = text.lines().filter_map(|line| line.trim().split_once(['=', ':', ' ']));
    let names = ["cafile", "cert", "cainfo", "httpscafilepath", "ssl_verify"];
    let values = settings.filter(|(key, _)| names.contains(&key.trim().to_lowercase().as_str()));
    let paths = values.map(|(_, value)| value.trim_matches([' ', '=', '"', '\'']));
    paths.filter(|path| path.starts_with(['/', '~'])).filter_map(|path| places.path(path).ok()).collect()
}

/// ssh needs to know hosts and aliases, and finds its agent's keys by their public halves.
fn of_ssh(home: &Path, run_scope: &RunScope) -> BTreeSet<PathBuf> {
    let folder = home.join(".ssh");
    let is_public = |name: &str| {
        name.starts_with("known_hosts") || name.ends_with(".pub") || matches!(name, "config" | "allowed_signers")
    };
    let entries = entries_of(&folder).filter(|entry| is_public(&entry.file_name().to_string_lossy()));
    let mut found = BTreeSet::from_iter(entries.map(|entry| entry.path()));
    ssh_includes(&folder.join("config"), &folder, &|file| !run_scope.can_write(file), &mut found);
    found
}

/// Adds the files that `config` includes. Relative ones start at `base`, which lies in the home.
pub(crate) fn ssh_includes(
    config: &Path,
    base: &Path,
    is_trusted: &dyn Fn(&Path) -> bool,
    found: &mut BTreeSet<PathBuf>,
) {
    for line in read_text(config).filter(|_| is_trusted(config)).unwrap_or_default().lines() {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        if !words.next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("include")) {
            continue;
        }
        for pattern in words.map(|word| word.strip_prefix("~/").map_or(base.join(word), |it| base.with_file_name(it))) {
            let name = pattern.file_name().unwrap_or_default().to_string_lossy();
            let fits = |file: &str| {
                name.split_once('*').map_or(file == name, |(start, end)| file.starts_with(start) && file.ends_with(end))
            };
            let entries = pattern.parent().into_iter().flat_map(entries_of);
            let files = entries.filter(|entry| fits(&entry.file_name().to_string_lossy())).map(|entry| entry.path());
            for file in files.filter(|file| read_text(file).is_some_and(|text| !text.contains("PRIVATE KEY"))) {
                if found.insert(file.clone()) {
                    ssh_includes(&file, base, is_trusted, found);
                }
            }
        }
    }
}
