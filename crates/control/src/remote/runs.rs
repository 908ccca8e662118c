//! Finds live runs, and reaches them.

use std::path::Path;

use config::Places;
use enforce::Status;

use super::outcome::RemoteError;
use crate::{LiveStatus, Peer, PeerError, Request};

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
pub fn kill(state_folder: &Path, run: &str, via: &str) -> Result<(), RemoteError> {
    let killed = Peer::of(state_folder, run).ok_or(PeerError::Ended).and_then(|peer| peer.kill(via));
    killed.map_err(|error| RemoteError::Run(run.into(), error))
}
