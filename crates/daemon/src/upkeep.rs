//! The threads that keep a node true to its database, its files and the clock. Those that close doors and
//! sign records never wait for the database.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::json;

use crate::following::Progress;
use crate::log::{self, Chore};
use crate::node::{Node, with_chains};
use crate::rules::For;
use sandbox::lock;

pub(crate) const TICK: Duration = Duration::from_millis(100);
pub(crate) const BEAT_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn every(name: &str, pause: Duration, mut work: impl FnMut() + Send + 'static) -> io::Result<()> {
    let repeat = move || loop {
        std::thread::sleep(pause);
        work();
    };
    std::thread::Builder::new().name(name.into()).spawn(repeat).map(drop)
}

impl Node {
    pub(crate) fn start_upkeep(&'static self, mut progress: Progress) -> io::Result<()> {
        static FOLLOWING: Chore = Chore::new("following the database");
        static SHIPPING: Chore = Chore::new("copying the records into the database");
        static CLOSING: Chore = Chore::new("sealing the runs that have ended");
        every("doors", TICK, move || {
            self.read_halts();
            self.check_lease();
        })?;
        every("settings", TICK, move || self.read_settings())?;
        every("signing", export::TICK, move || {
            for (_, chain) in with_chains(&self.slots()) {
                chain.controller.recorder.sign().inspect(|lines| chain.signed.store(*lines, Relaxed));
            }
        })?;
        every("disk", export::TICK, move || {
            with_chains(&self.slots()).for_each(|(_, chain)| chain.controller.recorder.sync())
        })?;
        every("database", TICK, move || _ = FOLLOWING.went(self.catch_up(&mut progress)))?;
        if self.store.is_shared() {
            every("shipping", 2 * TICK, move || _ = SHIPPING.went(self.ship()))?;
        }
        let mut recovered = None;
        every("closing", TICK / 5, move || {
            let recovered = recovered.get_or_insert_with(|| self.recover());
            if CLOSING.went(self.close_chains(recovered).and_then(|()| self.seal_ended())).is_none() {
                std::thread::sleep(BEAT_EVERY);
            }
        })
    }

    /// Puts in force what has changed in the daemon's own files, and ends the grants that have run out.
    pub(crate) fn read_settings(&self) {
        if let Some(rules) = self.rules().changed(&self.places) {
            match rules.failure(For::Anonymous, &self.places) {
                Some(why) => log::warn("settings.broken", json!({ "error": why })),
                None => log::info("settings.changed", json!({ "notes": rules.notes })),
            }
            *lock(&self.rules) = rules.into();
            self.epoch.fetch_add(1, Relaxed);
        }
        self.reconcile(&self.slots(), false);
    }
}
