//! Lists and answers the questions that wait for a person.

use std::path::Path;

use config::Places;
use enforce::{Pending, Reply};

use super::runs::RemoteError;
use crate::{LiveStatus, Peer, PeerError, Request};

/// The open questions of every live run, the oldest first.
pub fn pending(state_folder: &Path) -> Vec<Pending> {
    pending_by_run(state_folder).into_iter().map(|(_, pending)| pending).collect()
}

fn pending_by_run(state_folder: &Path) -> Vec<(String, Pending)> {
    let statuses = Peer::ask_all(state_folder, &Request::Status);
    pending_in(statuses.iter().filter_map(|(run, status)| Some((run.as_str(), &status.as_ref().ok()?.status))))
}

/// The questions in these runs' statuses, the oldest first. Each is there once, with the run that takes its
/// answer: a daemon takes those for its other nodes too.
pub fn pending_in<'a>(statuses: impl Iterator<Item = (&'a str, &'a LiveStatus)>) -> Vec<(String, Pending)> {
    let lists =
        statuses.map(|(run, status)| status.approvals.iter().map(move |pending| (run.to_owned(), pending.clone())));
    let mut all = Vec::from_iter(lists.flatten());
    let mut seen = std::collections::HashSet::new();
    all.retain(|(_, pending)| seen.insert(pending.id.clone()));
    all.sort_by(|(_, one), (_, other)| one.order(other));
    all
}

/// Answers the question whose id is or begins with `id`. Returns what was done, in words.
pub fn answer(places: &Places, id: &str, reply: Reply, via: &str) -> Result<String, RemoteError> {
    let id = id.trim().to_lowercase();
    let fitting = Vec::from_iter(
        pending_by_run(&places.state).into_iter().filter(|(_, pending)| !id.is_empty() && pending.id.starts_with(&id)),
    );
    let [(run, pending @ Pending { id, what, always, .. })] = &fitting[..] else {
        return Err(if fitting.is_empty() {
            RemoteError::NoSuchQuestion(id)
        } else {
            RemoteError::AmbiguousQuestion(id)
        });
    };
    let request = Request::Answer { id: id.clone(), reply, via: via.into() };
    let response = Peer::of(&places.state, run).ok_or(PeerError::Ended).and_then(|peer| peer.ask(&request));
    let response = response.map_err(|error| RemoteError::Run(run.clone(), error))?;
    Ok(match reply {
        Reply::Always => {
            Peer::ask_all(&places.state, &Request::Refresh);
            let (rule, file) = (always.as_deref().unwrap_or_default(), response.edited.unwrap_or_default());
            let tracked = super::tracked::note_on_tracked(places, file.as_ref())
                .map(|_| "; git tracks it, so the agent will see that");
            format!("approved {what}, and allowed {rule} in {file}{}", tracked.unwrap_or_default())
        }
        _ => pending.outcome(reply),
    })
}
