//! Tells a node's thread that talks to the database which runs have news for other nodes.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandbox::lock;
use tokio::sync::watch;

/// Between a node's doors and its thread that talks to the database.
pub struct Exchange {
    pub(crate) has_other_nodes: bool,
    /// The runs that have news, and whether something waits for them.
    due: Mutex<(BTreeSet<String>, bool)>,
    urgent: Condvar,
    /// When the last round began that went well.
    pub(crate) done: watch::Sender<Instant>,
}

impl Exchange {
    pub fn new(has_other_nodes: bool) -> Arc<Self> {
        let (due, urgent) = Default::default();
        Arc::new(Self { has_other_nodes, due, urgent, done: watch::Sender::new(Instant::now()) })
    }

    /// Has the run take part in the next round, which begins at once if it `is_urgent`.
    pub fn ask(&self, run: &str, is_urgent: bool) {
        let mut due = lock(&self.due);
        due.0.insert(run.into());
        if is_urgent {
            due.1 = true;
            self.urgent.notify_one();
        }
    }

    /// Waits up to `pause`, and gives `round` the runs that are due. If that fails, they stay due.
    pub fn next<E>(&self, pause: Duration, round: impl FnOnce(&BTreeSet<String>) -> Result<(), E>) -> Result<(), E> {
        let waited = self.urgent.wait_timeout_while(lock(&self.due), pause, |(_, is_urgent)| !*is_urgent);
        let (began, (runs, _)) =
            (Instant::now(), std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0));
        round(&runs).inspect_err(|_| lock(&self.due).0.extend(runs))?;
        self.done.send_replace(began);
        Ok(())
    }
}
