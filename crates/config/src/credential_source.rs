//! Where a credential's secret is read from.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use policy::{SecretSource, UserError};
use secrecy::{ExposeSecret, SecretString};

use crate::aws::{self, AwsProfile, keys_as_json};
use crate::files::read_bounded;
use crate::forge_logins::ForgeLogin;
use crate::paths::resolve;
use crate::places::{text_variable, variable};
use crate::subprocess::{command, output_of};
use crate::{RunScope, Stamp};

const MAX_SECRET: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub enum CredentialSource {
    Variable(String),
    File(PathBuf),
    Pushed(SecretString),
    Stored(SecretString),
    Login(ForgeLogin),
    AwsVariables,
    AwsProfile(AwsProfile),
    Command { program: PathBuf, arguments: Vec<OsString>, path: OsString },
}

impl RunScope {
    fn aws_source(&self, name: &str) -> Result<CredentialSource, UserError> {
        let profile = self.aws_profile(name)?;
        let settings = profile.settings();
        if aws::FETCHED_BY.iter().any(|key| settings.contains_key(*key)) {
            return self.command_source(&["aws", "configure", "export-credentials", "--profile", name].map(Into::into));
        }
        if profile.keys().is_some() {
            return Ok(CredentialSource::AwsProfile(profile));
        }
        let process =
            settings.get("credential_process").and_then(|line| shlex::split(line)).filter(|words| !words.is_empty());
        let hint = format!("set it up with `aws configure --profile {name}`");
        self.command_source(
            &process.ok_or_else(|| UserError::new(format!("the AWS profile `{name}` has no keys"), hint))?,
        )
    }

    /// Adds to `stored` the user's login to a forge, if `name` stands for one.
    pub fn read_forge_login(&mut self, name: &str) {
        if let Some(login) = ForgeLogin::read(name, |program| self.trusted_program(program).ok(), &self.safe_path()) {
            self.stored.insert(name.into(), login.token.clone());
            self.renewable.extend(login.is_renewable().then(|| (name.into(), login)));
        }
    }

    /// Whether a bundle's credential has anything to read.
    pub fn is_set(&self, source: &SecretSource) -> bool {
        match source {
            SecretSource::Env(name) => variable(name).is_some() || self.stored.contains_key(name),
            SecretSource::File(path) => self.places.path(path).is_ok_and(|path| path.exists()),
            SecretSource::Command(words) => self.program(&words[0]).is_ok(),
            SecretSource::Pushed(_) | SecretSource::AwsProfile(_) => self.credential_source(source).is_ok(),
            SecretSource::AwsEnv(_) => keys_as_json(text_variable).is_some(),
        }
    }

    pub fn credential_source(&self, source: &SecretSource) -> Result<CredentialSource, UserError> {
        match source {
            SecretSource::Env(name) => Ok(match (variable(name), self.renewable.get(name), self.stored.get(name)) {
                (None, Some(login), _) => CredentialSource::Login(login.clone()),
                (None, None, Some(secret)) => CredentialSource::Stored(secret.clone()),
                _ => CredentialSource::Variable(name.clone()),
            }),
            SecretSource::File(path) => {
                let path = self.places.path(path)?;
                if resolve(&path).target.starts_with(resolve(&self.places.state).target) {
                    return Err(UserError::new(
                        "its file lies in doorward's state folder",
                        "keep the secret elsewhere",
                    ));
                }
                Ok(CredentialSource::File(path))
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
                Ok(CredentialSource::Pushed(secret.clone()))
            }
            SecretSource::Command(words) => self.command_source(words),
            SecretSource::AwsEnv(_) => Ok(CredentialSource::AwsVariables),
            SecretSource::AwsProfile(name) => self.aws_source(name),
        }
    }

    pub(crate) fn command_source(&self, words: &[String]) -> Result<CredentialSource, UserError> {
        let (program, arguments) = self.vet_command(words)?;
        Ok(CredentialSource::Command { program, arguments, path: self.safe_path() })
    }
}

impl CredentialSource {
    /// Runs a command for its status alone, with `variables` added. Its output is dropped, since the terminal belongs
    /// to the run.
    pub fn succeeds(&self, variables: &[(&str, String)]) -> io::Result<bool> {
        let Self::Command { program, arguments, path } = self else { return Err(io::ErrorKind::InvalidInput.into()) };
        Ok(output_of(command(program, arguments, path).envs(variables.iter().cloned()), true)?.0.success())
    }

    /// It changes when a file does.
    pub fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::File(path) => Stamp::of(path),
            Self::AwsProfile(profile) => Stamp::of(profile.keys_file()),
            _ => None,
        }
    }

    /// Whether only time tells that its value may have changed.
    pub fn expires(&self) -> bool {
        matches!(self, Self::Command { .. } | Self::AwsProfile(_))
    }

    /// The source from which to read a second time. A login holds its token, so its tool is asked for another.
    pub fn renewed(self) -> Result<Self, UserError> {
        match self {
            Self::Login(login) => login.read_again().map(Self::Login),
            other => Ok(other),
        }
    }

    /// One line. Errors never quote what was read.
    pub fn read(&self) -> Result<SecretString, UserError> {
        self.read_as(true)
    }

    /// For a secret that has a format of its own.
    pub fn read_text(&self) -> Result<SecretString, UserError> {
        self.read_as(false)
    }

    fn read_as(&self, is_one_line: bool) -> Result<SecretString, UserError> {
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
            Self::AwsVariables => {
                let unset = || {
                    UserError::new(
                        "AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY is not set",
                        "export both, or name an `aws_profile`",
                    )
                };
                ("AWS's variables".into(), Ok(keys_as_json(text_variable).ok_or_else(unset)?))
            }
            Self::AwsProfile(profile) => ("the AWS profile".into(), Ok(profile.keys().unwrap_or_default())),
            Self::File(path) => (format!("the file {}", path.display()), read_bounded(path)),
            Self::Pushed(secret) => ("its pushed secret".into(), Ok(secret.expose_secret().into())),
            Self::Stored(secret) | Self::Login(ForgeLogin { token: secret, .. }) => {
                ("the key that your tool stored".into(), Ok(secret.expose_secret().into()))
            }
            Self::Command { program, arguments, path } => {
                let output = output_of(&mut command(program, arguments, path), false);
                let succeeded = |(status, output): (ExitStatus, _)| {
                    if status.success() { Ok(output) } else { Err(io::Error::other(status.to_string())) }
                };
                (format!("the command {}", program.display()), output.and_then(succeeded))
            }
        };
        let bytes = bytes.map_err(|error| {
            UserError::new(format!("{source} gives no secret: {error}"), "check that it works outside the run")
        })?;
        let hint =
            if is_one_line { "it must give the secret alone, on one line" } else { "it must give the keys alone" };
        // UTF-16 with no byte-order mark can be valid UTF-8, but has zero bytes.
        let Some(text) = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) else {
            return Err(UserError::new(format!("{source} is not UTF-8 text"), "give the secret as UTF-8, not UTF-16"));
        };
        match text.strip_prefix('\u{feff}').unwrap_or(text).trim() {
            "" => Err(UserError::new(format!("{source} is empty"), hint)),
            secret if secret.len() <= MAX_SECRET && !(is_one_line && secret.contains(char::is_control)) => {
                Ok(secret.into())
            }
            _ => Err(UserError::new(format!("{source} is not one line of text of at most 16 KiB"), hint)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_trimmed_utf8_and_is_never_converted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            CredentialSource::File(file.path().into()).read().map(|secret| secret.expose_secret().to_owned())
        };
        assert_eq!(read("\u{feff} a\u{a0}b\r\n".as_bytes()).unwrap(), "a\u{a0}b");
        for bytes in [&b"\xff\xfea\0b\0"[..], b"a\0b\0", b"a#\xe9"] {
            assert!(read(bytes).unwrap_err().what.ends_with("is not UTF-8 text"));
        }
    }
}
