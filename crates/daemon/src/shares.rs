//! Carries what a run's limits need between the nodes, and over a restart.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use enforce::{Enforcer, OtherShares};
use sandbox::lock;

use crate::entry::with_chains;
use crate::node::Node;
use crate::tables::{NodeShare, Stored};
use crate::timing::{HEARTBEAT_INTERVAL, TICK};

/// In one transaction, for whose lock the other nodes wait.
const RUNS_AT_ONCE: usize = 50;
/// Of the runs that only have new counts for their status.
const ACTIVE_IN_A_TICK: usize = 20;

pub(crate) struct SharingProgress {
    heard: u64,
    /// The runs that were active, and when those were last looked for.
    active: Vec<String>,
    looked: Instant,
    took_active: Instant,
    counted: Instant,
}

impl Default for SharingProgress {
    fn default() -> Self {
        let now = Instant::now();
        Self { heard: 0, active: Vec::new(), looked: now, took_active: now, counted: now }
    }
}

impl Node {
    /// Waits up to a tick for runs that have news, here or elsewhere, and exchanges theirs.
    pub(crate) fn next_round(&self, progress: &mut SharingProgress) -> Stored<()> {
        self.exchange.next(TICK, |due| {
            let (mut runs, mut heard) = (due.clone(), progress.heard);
            if self.store.is_shared() {
                runs.extend(self.store.changed_shares(&self.name, &mut heard)?);
            }
            runs.extend(self.next_active(progress));
            self.exchange_shares_of(&runs).map(|()| progress.heard = heard)
        })?;
        if self.store.is_shared() && progress.counted.elapsed() >= HEARTBEAT_INTERVAL {
            let entries = self.entries();
            let open =
                with_chains(&entries).map(|(entry, chain)| (entry, chain.controller.enforcer.open_connections()));
            let open = HashMap::from_iter(
                open.filter(|(_, open)| *open > 0).map(|(entry, open)| (entry.row().id.clone(), open)),
            );
            *lock(&self.connections_elsewhere) = self.store.exchange_connections(&self.name, &open)?;
            progress.counted = Instant::now();
        }
        Ok(())
    }

    fn next_active(&self, progress: &mut SharingProgress) -> Vec<String> {
        if progress.took_active.elapsed() < TICK {
            return Vec::new();
        }
        progress.took_active = Instant::now();
        if progress.active.is_empty() && progress.looked.elapsed() >= HEARTBEAT_INTERVAL {
            // A call to a model is charged a moment after its last byte.
            let since = std::mem::replace(&mut progress.looked, Instant::now()).elapsed() + HEARTBEAT_INTERVAL;
            progress.active = self.active_within(since);
        }
        progress.active.split_off(progress.active.len().saturating_sub(ACTIVE_IN_A_TICK))
    }

    fn active_within(&self, time: Duration) -> Vec<String> {
        let entries = self.entries();
        let active = with_chains(&entries)
            .filter(|(_, it)| it.controller.enforcer.active_at().is_some_and(|at| at.elapsed() <= time));
        active.map(|(entry, _)| entry.row().id.clone()).collect()
    }

    /// For a node that has stopped.
    pub(crate) fn give_shares_back(&self) -> Stored<()> {
        self.spend_shares.get().map_or(Ok(()), |shares| shares.give_all_back())?;
        let entries = self.entries();
        let limited = with_chains(&entries)
            .filter(|(_, it)| it.controller.enforcer.generation().policy.document().limits.upload.is_some());
        let limited = limited.map(|(entry, _)| entry.row().id.clone());
        self.exchange_shares_of(&limited.chain(self.active_within(60 * HEARTBEAT_INTERVAL)).collect())
    }

    fn exchange_shares_of(&self, runs: &BTreeSet<String>) -> Stored<()> {
        let here = |run: &String| Some(self.entry_of(run)?.chain.get()?.controller.enforcer.clone());
        let runs = Vec::from_iter(runs.iter().filter_map(|run| Some((run.as_str(), here(run)?))));
        runs.chunks(RUNS_AT_ONCE).try_for_each(|some| self.exchange_shares(some))
    }

    /// Each is a run's id, with its enforcer on this node.
    pub(crate) fn exchange_shares(&self, runs: &[(&str, Arc<Enforcer>)]) -> Stored<()> {
        // A share is taken before the next is planned.
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, alive, mut outcomes) = (lock(&TURN), self.store.nodes_beside(&self.name)?, Vec::new());
        let (ids, is_ending) = (Vec::from_iter(runs.iter().map(|(id, _)| *id)), self.has_stopped.load(Relaxed));
        self.store.change_shares((&self.name, &ids), |place, others| {
            let (enforcer, living) = (&runs[place].1, || others.iter().filter(|other| alive.contains_key(&other.node)));
            let shares = OtherShares {
                granted: others.iter().fold(0, |sum, other| other.granted.saturating_add(sum)),
                is_wanted: living().any(|other| other.wants),
                has_unused: living().any(|other| other.granted > other.used),
            };
            let planned = enforcer.plan_share(shares, is_ending);
            outcomes.push((planned, Vec::from_iter(others.into_iter().map(|other| other.report))));
            let (granted, used, wants) = (planned.granted, planned.used, planned.is_wanted);
            NodeShare { node: self.name.clone(), granted, used, wants, report: enforcer.node_report() }
        })?;
        for ((_, enforcer), (planned, reports)) in runs.iter().zip(outcomes) {
            enforcer.take_share(planned);
            enforcer.hear(&reports);
        }
        Ok(())
    }
}
