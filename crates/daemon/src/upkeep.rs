//! The threads that keep a node in step with its database, its files and the clock. Those that close doors and
//! sign records never wait for the database.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandbox::lock;
use serde_json::json;

use crate::entry::with_chains;
use crate::following::Progress;
use crate::log::{self, RecurringTask};
use crate::node::Node;
use crate::settings::PolicyFor;
use crate::shares::SharingProgress;
use crate::tables::Stored;
use crate::timing::{HEARTBEAT_INTERVAL, TICK, every};

impl Node {
    pub(crate) fn start_upkeep(&'static self, mut progress: Progress) -> io::Result<()> {
        static FOLLOWING: RecurringTask = RecurringTask::new("following the database");
        static SHIPPING: RecurringTask = RecurringTask::new("copying the records into the database");
        static CLOSING: RecurringTask = RecurringTask::new("sealing the runs that have ended");
        static SHARING: RecurringTask = RecurringTask::new("exchanging the shares of limits");
        static FEEDING: RecurringTask = RecurringTask::new("ordering the lines of all nodes");
        static PRUNING: RecurringTask = RecurringTask::new("pruning old runs");
        every("doors", TICK, move || {
            self.read_halts();
            self.update_authority();
            self.check_lease();
        })?;
        every("settings", TICK, move || self.read_settings())?;
        every("signing", export::TICK, move || {
            for (_, chain) in with_chains(&self.entries()) {
                chain.controller.recorder.sign().inspect(|lines| chain.signed.store(*lines, Relaxed));
            }
        })?;
        every("disk", export::TICK, move || {
            with_chains(&self.entries()).for_each(|(_, chain)| chain.controller.recorder.sync())
        })?;
        every("database", TICK, move || _ = FOLLOWING.report(self.catch_up(&mut progress)))?;
        if self.store.is_shared() {
            every("shipping", 2 * TICK, move || _ = SHIPPING.report(self.ship()))?;
            every("feed", 5 * HEARTBEAT_INTERVAL, move || _ = FEEDING.report(self.advance_feed_if_first()))?;
        }
        let (mut progress, mut pruned) = (SharingProgress::default(), None);
        every("shares", Duration::ZERO, move || {
            if SHARING.report(self.next_round(&mut progress)).is_none() {
                std::thread::sleep(TICK);
            }
        })?;
        // The allocator keeps what each thread has freed, such as after a large answer.
        every("memory", 10 * HEARTBEAT_INTERVAL, sandbox::release_free_memory)?;
        every("retention", HEARTBEAT_INTERVAL, move || {
            PRUNING.report(self.prune_when_due(&mut pruned).and_then(|()| Ok(self.remove_unused_copies()?)));
        })?;
        let mut recovered = None;
        every("closing", TICK / 5, move || {
            let recovered = recovered.get_or_insert_with(|| self.recover());
            if CLOSING.report(self.close_chains(recovered).and_then(|()| self.seal_ended())).is_none() {
                std::thread::sleep(HEARTBEAT_INTERVAL);
            }
        })
    }

    /// Puts in force what has changed in the daemon's own files, and ends the grants that have run out.
    pub(crate) fn read_settings(&self) {
        if let Some(settings) = self.settings().changed(&self.places) {
            match settings.failure(PolicyFor::Anonymous, &self.places) {
                Some(why) => log::warn("settings.broken", json!({ "error": why })),
                None => log::info("settings.changed", json!({ "notes": settings.notes })),
            }
            *lock(&self.settings) = settings.into();
            self.epoch.fetch_add(1, Relaxed);
        }
        self.reconcile(&self.entries(), false);
    }

    /// Copies this node's records into the shared database. The files are the queue, so whatever the database missed
    /// while it was away goes in when it is back.
    /// Returns once the database has every chain that is sealed, and all that is signed of the others.
    pub(crate) fn ship(&self) -> Stored<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let (mut shipping, entries) = (lock(&self.shipping), self.entries());
        let chains = with_chains(&entries).map(|(_, chain)| (chain, chain.signed.load(Relaxed)));
        let grown = Vec::from_iter(chains.filter(|(chain, signed)| *signed > chain.shipped.load(Relaxed)));
        let mut index = shipping.index.take().map_or_else(|| self.store.index(), Ok)?;
        let ids = Vec::from_iter(grown.iter().map(|(chain, _)| chain.id.clone()));
        index.follow(&self.runs, &mut shipping.so_far, &ids)?;
        grown.into_iter().for_each(|(chain, signed)| chain.shipped.store(signed, Relaxed));
        shipping.index = Some(index);
        Ok(())
    }

    pub(crate) fn unshipped(&self) -> u64 {
        let entries = if self.store.is_shared() { self.entries() } else { [].into() };
        with_chains(&entries)
            .map(|(_, chain)| chain.signed.load(Relaxed).saturating_sub(chain.shipped.load(Relaxed)))
            .sum()
    }
}
