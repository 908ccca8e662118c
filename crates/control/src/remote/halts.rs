//! Halts runs and revokes bundles, now and for the runs that start later.

use std::collections::BTreeMap;

use config::{Catalogue, HaltChange, Halts, Places, RegistryLookup};
use enforce::Status;
use policy::UserError;
use record::{RunState, Runs};

use super::runs::{Changed, RemoteError, child_named};
use crate::{Peer, PeerError, Request};

pub enum Selection {
    /// To resume it lifts every halt.
    All,
    /// To resume it leaves the halts by run and by label.
    AllOnly,
    /// An id, the start of one, a name, or `last`.
    Run(String),
    Labels(BTreeMap<String, String>),
}

/// A change of the halts, after it was stored and every live run was told.
struct Published {
    /// The stored halts before and after, or why an addition is only in the runs' memory.
    stored: Result<(Halts, Halts), UserError>,
    /// Whether a run's memory changed.
    unstored_changed: bool,
    /// With those of child runs.
    statuses: Vec<Status>,
    failures: Vec<(String, PeerError)>,
}

/// What stops a run reaches it even if it cannot be stored. What frees one does not.
fn publish(places: &Places, change: HaltChange) -> Result<Published, RemoteError> {
    let (adds, anew) = (matches!(change, HaltChange::Add(_)), matches!(change, HaltChange::Clear));
    let stored = match Halts::change(places, anew, |halts| change.apply(halts)) {
        Err(error) if !adds => return Err(error.into()),
        stored => stored,
    };
    let ask = Request::Halts { unstored: (!adds || stored.is_err()).then_some(change) };
    let (mut statuses, mut failures) = (Vec::new(), Vec::new());
    for (run, answer) in Peer::ask_all(&places.state, &ask) {
        answer.map_or_else(|error| failures.push((run, error)), |status| statuses.push(status));
    }
    let unstored_changed = statuses.iter().any(|response| response.unstored_changed);
    let statuses = statuses.iter().flat_map(|response| response.status.family().cloned()).collect();
    Ok(Published { stored, unstored_changed, statuses, failures })
}

impl Published {
    /// `changed` is an error unless it was stored, and each run that it `must_reach` has confirmed it.
    fn confirm(
        self,
        mut changed: Changed,
        must_reach: impl Fn(&str, &PeerError) -> bool,
    ) -> Result<Changed, RemoteError> {
        let missed = self.failures.iter().filter(|(run, error)| must_reach(run, error)).count();
        changed.notes.extend(self.failures.iter().map(|(run, error)| format!("run {run}: {error}")));
        match self.stored {
            Ok(_) if missed == 0 => Ok(changed),
            Ok(_) => Err(RemoteError::Unconfirmed { missed, notes: changed.notes }),
            Err(why) => Err(RemoteError::NotStored { done: changed.result, why, notes: changed.notes }),
        }
    }
}

pub fn set_halt(places: &Places, halted: bool, selection: &Selection) -> Result<Changed, RemoteError> {
    let (mut chosen, mut notes) = (Halts::default(), Vec::new());
    match selection {
        Selection::All | Selection::AllOnly => chosen.all = true,
        Selection::Run(wanted) => chosen.runs.extend(stored_names(places, halted, wanted)?),
        Selection::Labels(labels) => chosen.labels.extend([labels.clone()]),
    }
    let change = match selection {
        _ if halted => HaltChange::Add(chosen.clone()),
        Selection::All => {
            let lost = "the stored halts could not be read, so any revocations among them are lost too";
            notes.extend(Halts::read(places).is_err().then(|| lost.into()));
            HaltChange::Clear
        }
        _ => HaltChange::Remove(chosen.clone()),
    };
    let published = publish(places, change)?;
    let mut done = if halted { "halted" } else { "resumed" };
    if !halted && let Ok((before, after)) = &published.stored {
        if !chosen.all && before == after && !published.unstored_changed {
            let left = standing(after);
            done = "no such halt";
            notes.extend((!left.is_empty()).then(|| format!("these stand: {}", left.join(", "))));
        }
        notes.extend(after.all.then(|| "every run is still halted\n    hint: doorward resume --all".into()));
    }
    let live = &published.statuses;
    let still = live.iter().filter(|status| status.state == RunState::Halted).count();
    let result = format!("{done}; {still} of {} live runs are halted", live.len() + published.failures.len());
    published.confirm(Changed { result, notes }, |run, _| halted && may_bind(&chosen, run, places))
}

/// Only the run itself knows its labels and its children, so without its answer it may have any.
fn may_bind(halts: &Halts, id: &str, places: &Places) -> bool {
    let runs = Runs::new(&places.state);
    let Some(run) = runs.elsewhere(id).filter(|_| !halts.runs.is_empty()) else { return true };
    let own = Vec::from_iter(run.name().into_iter().chain(run.part_of()).chain([run.id]));
    halts.runs.iter().any(|name| own.contains(name) || runs.find(name).is_err())
}

/// Each halt of some runs, as the flag that lifts it.
fn standing(halts: &Halts) -> Vec<String> {
    halts.runs.iter().map(|run| format!("--run {run}")).chain(halts.labels.iter().map(Halts::as_flags)).collect()
}

pub fn set_revoked(places: &Places, revoked: bool, bundle: &str) -> Result<Changed, RemoteError> {
    let chosen = Halts { revoked: [bundle.into()].into(), ..Halts::default() };
    let mut published = publish(places, if revoked { HaltChange::Add(chosen) } else { HaltChange::Remove(chosen) })?;
    // A revocation changes the policy, for which a halt does not wait.
    let answers = Peer::ask_all(&places.state, &Request::Refresh).into_iter();
    published.failures.retain(|(_, error)| !matches!(error, PeerError::Refused(_)));
    for (run, error) in answers.filter_map(|(run, answer)| Some((run, answer.err()?))) {
        if published.failures.iter().all(|(known, _)| *known != run) {
            published.failures.push((run, error));
        }
    }
    let in_use =
        published.statuses.iter().any(|status| status.bundles.contains(bundle) || status.revoked.contains(bundle));
    let was_revoked = published.stored.as_ref().is_ok_and(|(before, _)| before.revoked.contains(bundle));
    let mut notes = Vec::new();
    if revoked
        && !in_use
        && !was_revoked
        && !Catalogue::new(places, RegistryLookup::Local).names().contains(&bundle.into())
    {
        notes.push(format!("no live run uses a bundle `{bundle}`, and none is built in or stored; check its spelling"));
    }
    let done = match (revoked, was_revoked || published.unstored_changed) {
        (true, _) => "revoked",
        (false, true) => "restored",
        (false, false) => "not revoked:",
    };
    // A run that reports a problem has taken the bundle away all the same, or closed its door.
    let must_reach = |_: &str, error: &PeerError| revoked && !matches!(error, PeerError::Refused(_));
    published.confirm(Changed { result: format!("{done} {bundle}"), notes }, must_reach)
}

/// A name is stored as a name, so that it binds the next run of that name too.
fn stored_names(places: &Places, halted: bool, wanted: &str) -> Result<Vec<String>, RemoteError> {
    let is_stored = || Halts::read(places).map(|halts| halts.runs.contains(wanted));
    match places.runs().find(wanted) {
        Ok(run) if halted => Ok(vec![run.name().filter(|name| name == wanted).or(run.part_of()).unwrap_or(run.id)]),
        Ok(run) => Ok(run.name().into_iter().chain(run.part_of()).chain([run.id]).collect()),
        Err(_)
            if Peer::served(places, wanted).is_some()
                || child_named(wanted, places).is_some()
                || !halted && is_stored()? =>
        {
            Ok(vec![wanted.to_owned()])
        }
        Err(error) => Err(error.into()),
    }
}
