//! An error as it travels from a supervisor to the command that asked.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub(crate) struct SupervisorError(String);

impl From<anyhow::Error> for SupervisorError {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}
