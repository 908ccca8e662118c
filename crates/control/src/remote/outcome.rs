//! What came of a change.

use config::LoadError;
use policy::UserError;

use crate::PeerError;

/// What was done, and what else the person should hear.
pub struct Changed {
    pub result: String,
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("run {0}: {1}")]
    Run(String, PeerError),
    #[error("run {0} has ended\n    hint: without `--run`, this changes the project's policy")]
    GrantTooLate(String),
    #[error("{0}, so it is not edited\n    hint: read it, then run `doorward policy trust`")]
    Untrusted(LoadError),
    #[error("no open question has the id `{0}`\n    hint: `doorward approvals` lists them")]
    NoSuchQuestion(String),
    #[error("several open questions have the id `{0}`\n    hint: `doorward approvals` lists them")]
    AmbiguousQuestion(String),
    #[error("it is stored, but not confirmed by {missed} of the live runs; each takes it up when it goes on{}", lines(.notes))]
    Unconfirmed { missed: usize, notes: Vec<String> },
    #[error("{done}, but it is not stored, so it binds no later run, and none that did not answer: {why}{}", lines(.notes))]
    NotStored { done: String, why: UserError, notes: Vec<String> },
    #[error(transparent)]
    Find(#[from] record::FindError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    User(#[from] UserError),
}

fn lines(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\n{note}")).collect()
}
