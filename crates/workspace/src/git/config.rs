//! Reads git's configuration files, far enough to find includes and a few settings. Asking git
//! itself would cost as much as the rest of the start.

use std::path::{Path, PathBuf};

use config::files::read_text;
use config::{Places, variable};

const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Default)]
pub(crate) struct GitConfig {
    /// Every file that was looked for. Conditional includes count, whatever their condition.
    pub files: Vec<PathBuf>,
    /// `section.key` in lower case, without any subsection, and the value.
    settings: Vec<(String, String)>,
}

impl GitConfig {
    pub(crate) fn read(files: impl IntoIterator<Item = PathBuf>, places: Option<&Places>) -> Self {
        let mut config = Self::default();
        files.into_iter().for_each(|file| config.include(file, places, 0));
        config
    }

    /// Whether the repository with this git folder names its objects by SHA-256.
    pub(crate) fn uses_sha256(common: &Path) -> bool {
        Self::read([common.join("config")], None).values("extensions.objectformat").any(|format| format == "sha256")
    }

    fn include(&mut self, file: PathBuf, places: Option<&Places>, depth: usize) {
        if depth > MAX_INCLUDE_DEPTH || self.files.contains(&file) {
            return;
        }
        self.files.push(file.clone());
        let mut section = String::new();
        for line in read_text(&file).unwrap_or_default().replace("\\\n", "").lines() {
            let mut line = line.trim();
            if let Some(header) = line.strip_prefix('[') {
                section = header.split([' ', '"', '.', ']']).next().unwrap_or_default().to_lowercase();
                line = header.rsplit_once("\"]").or(header.split_once(']')).map_or("", |(_, rest)| rest);
            }
            let Some((key, value)) = line.split_once('=') else { continue };
            let (key, value) = (format!("{section}.{}", key.trim().to_lowercase()), unquoted(value));
            if matches!(&*key, "include.path" | "includeif.path") {
                self.include(path_from(file.parent().unwrap_or(&file), &value, places), places, depth + 1);
            }
            self.settings.push((key, value));
        }
    }

    pub(crate) fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.settings.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

/// The machine's and the user's own.
pub(crate) fn global_files(places: &Places) -> Vec<PathBuf> {
    let in_home = places.home.iter().flat_map(|home| [config_home(home).join("git/config"), home.join(".gitconfig")]);
    let named = ["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"]
        .into_iter()
        .filter_map(variable)
        .map(|file| places.working.join(file));
    [PathBuf::from("/etc/gitconfig")].into_iter().chain(in_home).chain(named).collect()
}

pub(crate) fn config_home(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from)
}

/// A path as git reads it in a setting.
pub(crate) fn path_from(folder: &Path, value: &str, places: Option<&Places>) -> PathBuf {
    match (value.strip_prefix("~/"), places.and_then(|places| places.home.as_ref())) {
        (Some(below), Some(home)) => home.join(below),
        _ => folder.join(value),
    }
}

fn unquoted(value: &str) -> String {
    let (mut text, mut quoted, mut chars) = (String::new(), false, value.trim().chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => quoted = !quoted,
            '\\' => text.extend(chars.next()),
            '#' | ';' if !quoted => return text.trim_end().to_owned(),
            _ => text.push(c),
        }
    }
    text
}
