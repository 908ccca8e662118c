//! What a person does to live runs from another process: the command line and the console.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use settings::Places;

use crate::{Ask, Peer};
pub use crate::{Pending, Reply};

/// The open questions of every live run, the oldest first.
pub fn pending(state_folder: &Path) -> Vec<Pending> {
    pending_by_run(state_folder).into_iter().map(|(_, pending)| pending).collect()
}

fn pending_by_run(state_folder: &Path) -> Vec<(String, Pending)> {
    let statuses = Peer::ask_all(state_folder, &Ask::Status);
    pending_in(statuses.iter().filter_map(|(run, status)| Some((run.as_str(), status.as_ref().ok()?))))
}

/// The questions in these runs' statuses, the oldest first. Each is there once, with the run that takes its
/// answer: a daemon takes those for its other nodes too.
pub fn pending_in<'a>(statuses: impl Iterator<Item = (&'a str, &'a Value)>) -> Vec<(String, Pending)> {
    let lists = statuses.filter_map(|(run, status)| {
        let list = Vec::<Pending>::deserialize(&status["approvals"]).ok()?;
        Some(list.into_iter().map(move |pending| (run.to_owned(), pending)))
    });
    let mut all = Vec::from_iter(lists.flatten());
    all.sort_by(|(_, one), (_, other)| (&one.asked, &one.run, &one.id).cmp(&(&other.asked, &other.run, &other.id)));
    all.dedup_by(|(_, one), (_, other)| one.id == other.id);
    all
}

/// Answers the question whose id is or begins with `id`. Returns what was done, in words.
pub fn answer(places: &Places, id: &str, reply: Reply, via: &str) -> Result<String, String> {
    let id = id.trim().to_lowercase();
    let fitting = Vec::from_iter(
        pending_by_run(&places.state).into_iter().filter(|(_, pending)| !id.is_empty() && pending.id.starts_with(&id)),
    );
    let [(run, Pending { id, what, always, .. })] = &fitting[..] else {
        let how_many = if fitting.is_empty() { "no open question has" } else { "several open questions have" };
        return Err(format!("{how_many} the id `{id}`\n    hint: `doorward approvals` lists them"));
    };
    let peer = Peer::of(&places.state, run).ok_or("its run has just ended")?;
    let status = peer.ask(&Ask::Answer { id: id.clone(), reply, via: via.into() }).map_err(|why| why.to_string())?;
    Ok(match reply {
        Reply::Once => format!("approved {what} once"),
        Reply::For(lasts) => format!("approved {what} for {}", humantime::format_duration(lasts)),
        Reply::Always => {
            Peer::ask_all(&places.state, &Ask::Refresh);
            format!(
                "approved {what}, and allowed {} in {}",
                always.as_deref().unwrap_or_default(),
                record::plain(&status["edited"])
            )
        }
        Reply::No => format!("rejected {what}"),
    })
}

/// Returns once the run's processes have ended and its record is sealed.
pub fn kill(state_folder: &Path, run_id: &str, via: &str) -> Result<(), String> {
    Peer::of(state_folder, run_id).ok_or("it has ended already")?.kill(via)
}
