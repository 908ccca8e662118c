//! Where things are: doorward's own folders, the project, and the paths that a policy names.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::{Context, OWN_SECRETS, UserError};

use crate::files::is_present;
use crate::looks_secret;
use crate::paths::resolve;

/// The name of a project's policy.
pub const FOUND_NAME: &str = "doorward.toml";

#[derive(Clone, Debug)]
pub struct Places {
    pub home: Option<PathBuf>,
    pub settings: PathBuf,
    pub state: PathBuf,
    pub working: PathBuf,
    /// The root of the repository that holds the working folder, or else that folder.
    pub project: PathBuf,
}

pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

impl Places {
    /// The folder of the machine's own policy and ceiling.
    pub const MACHINE: &str = "/etc/doorward";

    pub fn find() -> Result<Self, UserError> {
        let lost =
            |error| UserError::new(format!("the working folder is gone: {error}"), "change to a folder that exists");
        let working = env::current_dir().map_err(lost)?;
        let home = env::home_dir().filter(|home| home.is_absolute()).map(|home| home.canonicalize().unwrap_or(home));
        let own = |xdg: &str, in_home: &str| match variable("DOORWARD_HOME") {
            Some(folder) => Ok(working.join(folder)),
            None => (variable(xdg).map(PathBuf::from).filter(|folder| folder.is_absolute()))
                .or_else(|| Some(home.as_ref()?.join(in_home)))
                .map(|folder| folder.join("doorward"))
                .ok_or_else(|| {
                    UserError::new("there is no home folder to keep doorward's files in", "set HOME or DOORWARD_HOME")
                }),
        };
        let (settings, state) = (own("XDG_CONFIG_HOME", ".config")?, own("XDG_STATE_HOME", ".local/state")?);
        Ok(Self { home, settings, state, working: PathBuf::new(), project: PathBuf::new() }.at(&working))
    }

    /// The same user's places, from another working folder.
    pub fn at(&self, working: &Path) -> Self {
        // A home that is a repository of dotfiles does not make all within it one project.
        let below_home = |folder: &&Path| {
            folder.parent().is_some() && self.home.as_ref().is_none_or(|home| !home.starts_with(folder))
        };
        let is_repository = |folder: &&Path| folder.join(".git").is_file() || folder.join(".git/HEAD").exists();
        let project = working.ancestors().take_while(below_home).find(is_repository).unwrap_or(working).to_owned();
        Self { working: working.to_owned(), project, ..self.clone() }
    }

    /// The stored runs, among which `last` means this project's newest.
    pub fn runs(&self) -> record::Runs {
        record::Runs::new(&self.state).seen_from(&self.project)
    }

    pub fn machine_policy() -> PathBuf {
        Path::new(Self::MACHINE).join("policy.toml")
    }

    pub fn user_policy(&self) -> PathBuf {
        self.settings.join("policy.toml")
    }

    /// The nearest `doorward.toml` at or above the working folder.
    pub fn found_policy(&self) -> Option<PathBuf> {
        self.found_policies().next()
    }

    pub(crate) fn found_policies(&self) -> impl Iterator<Item = PathBuf> {
        self.working.ancestors().map(|folder| folder.join(FOUND_NAME)).filter(|file| is_present(file))
    }

    /// Where `doorward allow` keeps the rules of a project that has no policy of its own.
    pub fn kept_policy(&self) -> PathBuf {
        self.settings.join("projects").join(format!("{}.toml", key_of(&self.project)))
    }

    /// A context in which paths compare by where they lead on this machine.
    pub fn context(&self) -> Context {
        let (places, same) = (self.clone(), self.clone());
        let secrets = move || {
            let (there, absent) = same.of_secrets();
            there.iter().map(|path| resolve(path).target).chain(absent).collect()
        };
        Context {
            secret_places: Some(Arc::new(std::sync::LazyLock::new(Box::new(secrets)))),
            resolve: Some(Arc::new(move |path| Some(resolve(&places.path(path).ok()?).target))),
            ..Context::default()
        }
    }

    /// A path of a policy, with `~`, `$NAME` and `${NAME:-DEFAULT}` expanded, from the project.
    pub fn path(&self, written: &str) -> Result<PathBuf, UserError> {
        Ok(self.project.join(self.expand(written)?))
    }

    pub fn expand(&self, written: &str) -> Result<OsString, UserError> {
        let error = |why: String, hint: &str| UserError::new(format!("`{written}` {why}"), hint);
        let mut expanded = OsString::new();
        let mut rest = written;
        if let Some(below) = written.strip_prefix('~') {
            if !below.is_empty() && !below.starts_with('/') {
                return Err(error("names another user's home".into(), "write the whole path"));
            }
            expanded.push(self.home.as_ref().ok_or_else(|| error("needs a home folder".into(), "set HOME"))?);
            rest = below;
        }
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push(before);
            let (name, default);
            (name, default, rest) = match after.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
                Some((inner, tail)) => {
                    inner.split_once(":-").map_or((inner, None, tail), |(name, default)| (name, Some(default), tail))
                }
                None => {
                    let (name, tail) = after
                        .split_at(after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len()));
                    (name, None, tail)
                }
            };
            match (variable(name), default) {
                _ if name.is_empty() => expanded.push("$"),
                (Some(_), _) if OWN_SECRETS.contains(&name) => {
                    return Err(error(
                        format!("would show {name}, which is doorward's own secret"),
                        "remove the entry",
                    ));
                }
                (Some(value), _) if looks_secret(name, &value) && !Path::new(&value).exists() => {
                    return Err(error(
                        format!("would put the secret in {name} inside the run"),
                        "make it a credential, or name it in `env.pass`",
                    ));
                }
                (Some(value), _) => expanded.push(value),
                (None, Some(default)) => expanded.push(self.expand(default)?),
                (None, None) => {
                    return Err(error(
                        format!("needs the variable {name}, which is not set"),
                        "set it, or remove the entry",
                    ));
                }
            }
        }
        expanded.push(rest);
        Ok(expanded)
    }

    /// The path as a person would write it.
    pub fn shown(&self, path: &Path) -> String {
        let below = |folder: &Path| path.strip_prefix(folder).ok().filter(|rest| !rest.as_os_str().is_empty());
        match (below(&self.project), self.home.as_deref().and_then(below)) {
            (Some(rest), _) if self.project.parent().is_some() => rest.display().to_string(),
            (_, Some(rest)) => format!("~/{}", rest.display()),
            _ => path.display().to_string(),
        }
    }
}

/// Trimmed. One that is empty counts as not set.
pub fn text_variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A name for a path that is safe as a file's name.
pub(crate) fn key_of(path: &Path) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, path.as_os_str().as_bytes()).as_ref()[..16])
}
