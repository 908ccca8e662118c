//! Why a command could not be confined or started.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This machine does not offer what the rung needs.
    #[error("{cause}\n    hint: {hint}")]
    Unavailable { cause: String, hint: String },
    /// The caller's standard streams would lead round the walls.
    #[error(
        "standard {stream} is {kind}, which would lead round the walls\n    hint: put `cat` between it and doorward"
    )]
    Stream { stream: &'static str, kind: &'static str },
    #[error("the run is frozen")]
    Frozen,
    #[error("cannot confine the command: {0}")]
    Failed(String),
    /// The walls stand, but the command itself did not start.
    #[error("{0}")]
    Exec(io::Error),
}

impl Error {
    pub(crate) fn unavailable(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Unavailable { cause: cause.into(), hint: hint.into() }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Adds to an error what was being done.
pub(crate) trait Context<T> {
    fn context(self, what: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(Into::into).map_err(|error| io::Error::new(error.kind(), format!("{what}: {error}")))
    }
}
