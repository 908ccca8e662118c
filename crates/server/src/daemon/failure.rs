//! Why the daemon did not do what it was asked.

use std::fmt::Display;

use axum::http::StatusCode;
use record::database::DatabaseError;

/// `text` is as the command line would print it, with any hint.
pub(super) struct Failure {
    pub status: StatusCode,
    pub text: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: text.to_string() }
    }

    pub(super) fn bad(text: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, text)
    }

    pub(super) fn absent(text: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub(super) fn conflict(text: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, text)
    }

    pub(super) fn unavailable(text: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        Self::unavailable(format!("the database failed: {error}\n    hint: try again"))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}
