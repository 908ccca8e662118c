//! Where a credential's secret is read from.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use policy::{SecretSource, UserError};
use secrecy::{ExposeSecret, SecretString};

use crate::files::read_bounded;
use crate::helper::output_of;
use crate::paths::{find_program, resolve};
use crate::places::variable;
use crate::{RunScope, Stamp};

const MAX_SECRET: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub enum CredentialSource {
    Variable(String),
    File(PathBuf),
    Pushed(SecretString),
    Command { program: PathBuf, arguments: Vec<OsString>, path: OsString },
}

impl RunScope {
    /// Whether a bundle's credential has anything to read.
    pub fn is_set(&self, source: &SecretSource) -> bool {
        match source {
            SecretSource::Env(name) => variable(name).is_some(),
            SecretSource::File(path) => self.places.path(path).is_ok_and(|path| path.exists()),
            SecretSource::Command(words) => self.program(&words[0]).is_ok(),
            SecretSource::Pushed(_) => self.credential_source(source).is_ok(),
        }
    }

    pub fn credential_source(&self, source: &SecretSource) -> Result<CredentialSource, UserError> {
        let words = match source {
            SecretSource::Env(name) => return Ok(CredentialSource::Variable(name.clone())),
            SecretSource::File(path) => {
                let path = self.places.path(path)?;
                return match resolve(&path).target.starts_with(resolve(&self.places.state).target) {
                    true => {
                        Err(UserError::new("its file lies in doorward's state folder", "keep the secret elsewhere"))
                    }
                    false => Ok(CredentialSource::File(path)),
                };
            }
            SecretSource::Pushed(name) => {
                let only_served = || {
                    UserError::new(
                        "only a client of `doorward serve` has pushed secrets",
                        "take it from `env`, `file` or `command`",
                    )
                };
                let absent = || UserError::new(format!("{source} was not given"), "add it to the body's `secrets`");
                let secret = self.pushed.as_ref().ok_or_else(only_served)?.get(name).ok_or_else(absent)?;
                return Ok(CredentialSource::Pushed(secret.clone()));
            }
            SecretSource::Command(words) => words,
        };
        let program = self.program(&words[0])?;
        let arguments = Vec::from_iter(words[1..].iter().map(|word| {
            let in_home = word.starts_with("~/").then(|| self.places.expand(word).ok()).flatten();
            in_home.unwrap_or_else(|| word.into())
        }));
        // An interpreter's script is as much the program as the interpreter is.
        let mentioned = arguments
            .iter()
            .filter_map(|word| word.to_str())
            .flat_map(|word| word.split(|c: char| c.is_whitespace() || "=\"';<>|&()`".contains(c)));
        let files = mentioned.map(|word| self.places.project.join(word)).filter(|file| file.is_file());
        match std::iter::once(program.clone()).chain(files).find(|file| self.can_write(file)) {
            Some(file) => Err(UserError::new(
                format!("its command uses {}, which the run can write", file.display()),
                "move that file out of the project and of every folder in `files.write`",
            )),
            None => Ok(CredentialSource::Command { program, arguments, path: self.safe_path() }),
        }
    }

    fn program(&self, word: &str) -> Result<PathBuf, UserError> {
        let found = match word.contains('/') {
            true => Some(self.places.path(word)?).filter(|file| file.exists()),
            false => find_program(word, &self.safe_path()).or_else(|| find_program(word, &variable("PATH")?)),
        };
        found.map(|file| self.places.working.join(file)).ok_or_else(|| {
            UserError::new(format!("the program `{word}` is not found"), "install it, or give its whole path")
        })
    }
}

impl CredentialSource {
    /// Runs a command for its status alone, with `variables` added. It writes nowhere, since the screen is
    /// the run's.
    pub fn succeeds(&self, variables: &[(&str, String)]) -> io::Result<bool> {
        let mut command = self.command().ok_or(io::ErrorKind::InvalidInput)?;
        Ok(output_of(command.envs(variables.iter().cloned()), true)?.0.success())
    }

    fn command(&self) -> Option<Command> {
        let Self::Command { program, arguments, path } = self else { return None };
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", path);
        for name in policy::OWN_SECRETS {
            command.env_remove(name);
        }
        Some(command)
    }

    /// It changes when a file does.
    pub fn stamp(&self) -> Option<Stamp> {
        if let Self::File(path) = self { Stamp::of(path) } else { None }
    }

    /// Whether only time tells that its value may have changed.
    pub fn expires(&self) -> bool {
        matches!(self, Self::Command { .. })
    }

    /// Errors never quote what was read.
    pub fn read(&self) -> Result<SecretString, UserError> {
        let (source, bytes) = match self {
            Self::Variable(name) => {
                let value = variable(name).ok_or_else(|| {
                    UserError::new(
                        format!("the variable {name} is not set"),
                        format!("export {name}, or remove the credential"),
                    )
                })?;
                (format!("the variable {name}"), Ok(value.into_encoded_bytes()))
            }
            Self::File(path) => (format!("the file {}", path.display()), read_bounded(path)),
            Self::Pushed(secret) => ("its pushed secret".into(), Ok(secret.expose_secret().into())),
            Self::Command { program, .. } => {
                let output = self
                    .command()
                    .ok_or(io::ErrorKind::InvalidInput.into())
                    .and_then(|mut command| output_of(&mut command, false));
                let succeeded = |(status, output): (ExitStatus, _)| {
                    if status.success() { Ok(output) } else { Err(io::Error::other(status.to_string())) }
                };
                (format!("the command {}", program.display()), output.and_then(succeeded))
            }
        };
        let hint = "it must give the secret alone, on one line";
        let bytes = bytes.map_err(|error| UserError::new(format!("{source} gives no secret: {error}"), hint))?;
        match policy::decode(&bytes).as_deref().map(str::trim) {
            Ok("") => Err(UserError::new(format!("{source} is empty"), hint)),
            Ok(secret) if secret.len() <= MAX_SECRET && !secret.contains(char::is_control) => Ok(secret.into()),
            _ => Err(UserError::new(format!("{source} is not one line of text of at most 16 KiB"), hint)),
        }
    }
}
