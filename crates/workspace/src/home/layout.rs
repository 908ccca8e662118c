//! Where in a run's home the user's files appear.

use std::path::{Path, PathBuf};

use config::paths::resolve;
use config::{Places, RunScope, variable};

/// What can be downloaded or built again. These are cleared when they have long been unused.
pub(crate) const CACHES: &[&str] = &[
    ".bun/install/cache",
    ".cache",
    ".cargo/git",
    ".cargo/registry",
    ".conda/pkgs",
    ".gradle/caches",
    ".gradle/wrapper",
    ".local/share/pnpm/store",
    ".m2/repository",
    ".m2/wrapper",
    ".npm",
    ".yarn/berry",
    "Library/Caches",
    "go/pkg",
];

/// These tools lock files beside their caches, so the whole folder must be writable.
pub(crate) const LOCKED_FOLDERS: &[&str] = &[".cargo", ".gradle"];

/// Variables that move a tool's files, each with the usual place. One that leads out of the home is led back there.
const MOVED_BY: &[(&str, &str)] = &[
    ("CARGO_HOME", ".cargo"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CODEX_HOME", ".codex"),
    ("COPILOT_HOME", ".copilot"),
    ("COREPACK_HOME", ".cache/node/corepack"),
    ("GEMINI_CLI_HOME", ""),
    ("GIT_CONFIG_GLOBAL", ".gitconfig"),
    ("GNUPGHOME", ".gnupg"),
    ("GOCACHE", ".cache/go-build"),
    ("GOMODCACHE", "go/pkg/mod"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("HF_HOME", ".cache/huggingface"),
    ("NPM_CONFIG_CACHE", ".npm"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PIP_CACHE_DIR", ".cache/pip"),
    ("PIP_CONFIG_FILE", ".config/pip/named.conf"),
    ("PRE_COMMIT_HOME", ".cache/pre-commit"),
    ("UV_CACHE_DIR", ".cache/uv"),
    ("UV_CONFIG_FILE", ".config/uv/named.toml"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("YARN_CACHE_FOLDER", ".cache/yarn"),
    ("npm_config_cache", ".npm"),
    ("npm_config_userconfig", ".npmrc"),
];

#[derive(Clone, Default)]
pub(crate) struct Layout {
    /// The user's home, if they have one of their own.
    pub real: Option<PathBuf>,
    /// Each variable that leads out of it, with its value and the usual place.
    pub moved: Vec<(&'static str, PathBuf, &'static str)>,
    /// `HOME`, which may have links in it.
    written: Option<PathBuf>,
}

impl Layout {
    pub(crate) fn of(run_scope: &RunScope) -> Self {
        let real = real_home(&run_scope.places);
        let mut layout = Self { real, moved: Vec::new(), written: variable("HOME").map(PathBuf::from) };
        let named = MOVED_BY.iter().filter_map(|(name, usual)| Some((*name, PathBuf::from(variable(name)?), *usual)));
        let is_elsewhere = |path: &Path| {
            path.is_absolute()
                && !path.starts_with("/dev")
                && layout.below_home(path).is_none()
                && !run_scope.holds(&resolve(path).target)
        };
        layout.moved = named.filter(|(_, path, _)| is_elsewhere(path)).collect();
        layout
    }

    pub(crate) fn below_home<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        self.real.iter().chain(self.real.as_ref().and(self.written.as_ref())).find_map(|it| path.strip_prefix(it).ok())
    }

    /// The place in the run's home that stands for one of the user's paths.
    pub(crate) fn inside(&self, path: &Path) -> Option<PathBuf> {
        let moved = self.moved.iter().filter_map(|(_, to, usual)| Some((usual, path.strip_prefix(to).ok()?)));
        let nearest = moved.min_by_key(|(_, rest)| rest.as_os_str().len());
        let place = self.below_home(path).map(Path::to_owned).or(nearest.map(|(to, rest)| Path::new(to).join(rest)));
        place.map(|place| place.components().collect::<PathBuf>()).filter(|it| !it.iter().any(|name| name == ".."))
    }
}

/// A service's account may have `/`, or a folder that is not there.
fn real_home(places: &Places) -> Option<PathBuf> {
    let is_shared = |home: &Path| ["/", "/tmp", "/usr", "/bin", "/usr/sbin"].iter().any(|it| home == Path::new(it));
    places.home.clone().filter(|home| home.is_dir() && !is_shared(home))
}
