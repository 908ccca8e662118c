//! Finds live runs, reaches them, and says what came of a change.

use config::{LoadError, Places};
use enforce::Status;
use policy::UserError;

use crate::{LiveStatus, Peer, PeerError, Request};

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
    #[error("run {0} has ended\n    hint: `--budget` or `limits.cost` bounds the next one")]
    BudgetTooLate(String),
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

/// Has every live run take up a change, and notes which could not. Returns the others' statuses.
pub fn ask_all_runs(places: &Places, request: &Request, notes: &mut Vec<String>) -> Vec<LiveStatus> {
    let answers = Peer::ask_all(&places.state, request).into_iter();
    let answered =
        answers.filter_map(|(run, answer)| answer.map_err(|why| notes.push(format!("run {run}: {why}"))).ok());
    answered.map(|response| response.status).collect()
}

/// The status of the live child run that has this id or name.
pub fn child_named(wanted: &str, places: &Places) -> Option<Status> {
    let statuses = ask_all_runs(places, &Request::Status, &mut Vec::new());
    statuses.into_iter().flat_map(|status| status.children).find(|child| child.is_called(wanted))
}

/// Returns once the run's processes have ended and its record is sealed.
pub fn kill(places: &Places, run: &str, via: &str) -> Result<(), RemoteError> {
    let killed = Peer::find(places, run)?.map_err(|_| PeerError::Ended).and_then(|peer| peer.kill(via));
    killed.map_err(|error| RemoteError::Run(run.into(), error))
}
