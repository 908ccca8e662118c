//! Why the daemon did not do what it was asked.

use std::fmt::Display;

use axum::http::StatusCode;
use store::DatabaseError;

/// `text` is as the command line would print it, with any hint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    pub(crate) status: StatusCode,
    pub(crate) text: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: text.to_string() }
    }

    pub(crate) fn bad(text: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub(crate) fn absent(text: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub(crate) fn conflict(text: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, text)
    }

    pub(crate) fn unavailable(text: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }
}

/// Why a run has no policy.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PolicyError {
    /// What was wrong when it was pushed, or when the daemon's files were read.
    #[error("{0}")]
    Earlier(String),
    #[error(transparent)]
    Load(#[from] config::LoadError),
    #[error("{0}")]
    Pushed(policy::Problems),
    #[error(transparent)]
    User(#[from] policy::UserError),
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        Self::unavailable(format!("the database failed: {error}\n    hint: try again"))
    }
}

impl From<Failure> for control::ControlError {
    fn from(failure: Failure) -> Self {
        Self::Store(failure.into())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}
