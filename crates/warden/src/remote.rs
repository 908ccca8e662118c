//! What a person does to live runs from another process: the command line and the console.

use std::path::Path;
use std::time::Duration;

use record::{Reader, Runs};
use settings::Places;

use crate::{Ask, Peer};
pub use crate::{Pending, Reply};

/// The open questions of every live run, the oldest first.
pub fn pending(state_folder: &Path) -> Vec<Pending> {
    let statuses = Peer::ask_all(state_folder, &Ask::Status).into_iter().filter_map(|(_, status)| status.ok());
    let lists =
        statuses.filter_map(|mut status| serde_json::from_value::<Vec<Pending>>(status["approvals"].take()).ok());
    let mut all = Vec::from_iter(lists.flatten());
    all.sort_by(|one, other| (&one.asked, &one.run).cmp(&(&other.asked, &other.run)));
    all
}

/// Answers the question whose id is or begins with `id`. Returns what was done, in words.
pub fn answer(places: &Places, id: &str, reply: Reply, via: &str) -> Result<String, String> {
    let id = id.trim().to_lowercase();
    let fitting = Vec::from_iter(
        pending(&places.state).into_iter().filter(|pending| !id.is_empty() && pending.id.starts_with(&id)),
    );
    let [Pending { id, run, what, always, .. }] = &fitting[..] else {
        let how_many = if fitting.is_empty() { "no open question has" } else { "several open questions have" };
        return Err(format!("{how_many} the id `{id}`\n    hint: `doorward approvals` lists them"));
    };
    let peer = Peer::of(&places.state, run).ok_or("its run has just ended")?;
    let status = peer.ask(&Ask::Answer { id: id.clone(), reply, via: via.into() })?;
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
    let peer = Peer::of(state_folder, run_id).ok_or("it has ended already")?;
    peer.insist(&Ask::Kill { child: None, via: via.into() })?;
    let record = Runs::new(state_folder).find(run_id).ok().and_then(|run| Reader::open(&run.record()).ok());
    for _ in (0..5000).take_while(|_| record.as_ref().is_some_and(Reader::is_live)) {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
