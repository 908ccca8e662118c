//! Why a policy on disk cannot be used.

use std::path::PathBuf;

use policy::{Document, Problems, UserError};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}", .0.join("\n"))]
    Invalid(Vec<String>),
    #[error("{0}")]
    Untrusted(Box<Untrusted>),
}

impl From<Vec<UserError>> for LoadError {
    fn from(errors: Vec<UserError>) -> Self {
        Self::Invalid(errors.iter().map(UserError::to_string).collect())
    }
}

impl From<UserError> for LoadError {
    fn from(error: UserError) -> Self {
        vec![error].into()
    }
}

impl From<Problems> for LoadError {
    fn from(problems: Problems) -> Self {
        Self::Invalid(vec![format!("the policy does not load\n{problems}")])
    }
}

#[derive(Debug, derive_more::Display)]
#[display("{} {}", file.display(), if accepted.is_some() { "has changed since it was trusted" } else { "is not trusted yet" })]
pub struct Untrusted {
    pub file: PathBuf,
    /// `None` if the path was never trusted.
    pub accepted: Option<Document>,
    pub document: Document,
}
