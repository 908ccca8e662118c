//! The threads that keep a node true to its database, its files and the clock. Those that close doors and
//! sign records never wait for the database.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use super::log::{self, Chore};
use super::node::{Node, Slot, with_chains};
use super::rules::For;
use super::store::{Deadlines, Idling, Life, News, Row, Stored};
use crate::lock;

pub(super) const TICK: Duration = Duration::from_millis(100);
/// Half of the second within which a line is signed and on the disk.
const SIGN_EVERY: Duration = Duration::from_millis(500);
pub(super) const BEAT_EVERY: Duration = Duration::from_secs(1);

/// How far a node has followed its database.
#[derive(Default)]
pub(super) struct Progress {
    revision: Option<u64>,
    beat: Option<(Instant, u64)>,
    /// By the database's clock. If it has an earlier one, it was restored from a backup.
    last_beat: u64,
    is_restored: bool,
}

pub(super) fn every(name: &str, pause: Duration, mut work: impl FnMut() + Send + 'static) -> io::Result<()> {
    let repeat = move || loop {
        std::thread::sleep(pause);
        work();
    };
    std::thread::Builder::new().name(name.into()).spawn(repeat).map(drop)
}

impl Node {
    pub(super) fn start_upkeep(&'static self, mut progress: Progress) -> io::Result<()> {
        static FOLLOWING: Chore = Chore::new("following the database");
        static SHIPPING: Chore = Chore::new("copying the records into the database");
        static CLOSING: Chore = Chore::new("sealing the runs that have ended");
        every("doors", TICK, move || {
            self.read_halts();
            self.check_lease();
        })?;
        every("settings", TICK, move || self.read_settings())?;
        every("signing", SIGN_EVERY, move || {
            for (_, chain) in with_chains(&self.slots()) {
                chain.served.recorder.sign().inspect(|lines| chain.signed.store(*lines, Relaxed));
            }
        })?;
        every("disk", SIGN_EVERY, move || {
            with_chains(&self.slots()).for_each(|(_, chain)| chain.served.recorder.sync())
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
    pub(super) fn read_settings(&self) {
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

    /// One round with the database.
    pub(super) fn catch_up(&self, progress: &mut Progress) -> Stored<()> {
        let began = Instant::now();
        let news = self.store.news(progress.revision)?;
        let has_new_halts = |closures: &super::closures::Closures| {
            !closures.is_mirrored() || news.as_ref().is_some_and(|news| news.halts != closures.shared)
        };
        if has_new_halts(&lock(&self.closures)) {
            self.share_halts(|_| ())?;
        }
        if let Some(news) = news {
            let revision = news.revision;
            self.take_news(news);
            progress.is_restored.then(|| self.tell_all_again()).transpose()?;
            (progress.revision, progress.is_restored) = (Some(revision), false);
            self.revision.store(revision, Relaxed);
        }
        let (slots, revision) = (self.slots(), progress.revision.unwrap_or_default());
        self.reconcile(&slots, false);
        let is_due = progress.beat.is_none_or(|(at, told)| at.elapsed() >= BEAT_EVERY || told != revision);
        if self.store.is_shared() && is_due && !self.has_stopped.load(Relaxed) {
            let [before, now] = self.store.beat(&self.name, revision)?;
            progress.beat = Some((began, revision));
            if before < std::mem::replace(&mut progress.last_beat, now) {
                (progress.revision, progress.is_restored) = (None, true);
            }
        }
        self.heard.send_replace(began);
        self.trade_questions(&slots)?;
        self.keep_time(&slots)?;
        self.finish_triggered(&slots)
    }

    fn take_news(&self, News { rows, is_all, .. }: News) {
        if !is_all {
            return rows.into_iter().for_each(|row| drop(self.take_up(row)));
        }
        // A database that was restored from a backup has the last word, and may have lost runs.
        self.revision.store(0, Relaxed);
        let present = HashSet::<&str>::from_iter(rows.iter().map(|row| &*row.id));
        let lost = self.slots().into_iter().filter(|slot| !slot.is_own).map(|slot| slot.row());
        let lost = Vec::from_iter(lost.filter(|row| !present.contains(&*row.id)).map(|row| {
            let mut row = Row { seal: row.id.clone(), ..Row::clone(&row) };
            row.end(Life::Deleted, "the database no longer has it", "");
            row
        }));
        lost.into_iter().chain(rows).for_each(|row| drop(self.take_up_if(row, |_, _| true)));
    }

    /// For a database that was restored from a backup.
    fn tell_all_again(&self) -> Stored<()> {
        log::warn("database.restored", json!({ "hint": "halt and kill again what was since its backup" }));
        *lock(&self.shipping) = Default::default();
        for (slot, chain) in with_chains(&self.slots()).filter(|(slot, _)| !slot.is_own) {
            self.store.list_chain([&chain.id, &slot.row().id, &self.name], false)?;
        }
        Ok(())
    }

    /// Tells the database which runs were active here, and ends those whose time is up.
    fn keep_time(&self, slots: &[Arc<Slot>]) -> Stored<()> {
        let (mut moved, mut told) = (Vec::new(), Vec::new());
        for (slot, chain) in with_chains(slots).filter(|(slot, _)| !slot.is_own) {
            let (row, generation, active) = (slot.row(), chain.served.warden.generation(), chain.served.active_at());
            let limits = &generation.policy.document().limits;
            let idle_for = active.map_or(Duration::ZERO, |active| active.elapsed());
            let deadlines = Deadlines::new(limits, row.started, SystemTime::now() - idle_for);
            let (was, idle) = *lock(&chain.deadlines);
            let how = match ((was.expires, idle) != (deadlines.expires, limits.idle), active) {
                _ if generation.broken.is_some() => continue,
                // To begin a chain is no activity, or restarts would keep an abandoned run alive.
                (true, None) if limits.idle.is_some() => Idling::Sooner,
                (true, _) => Idling::Anew,
                (false, Some(_)) if deadlines.idles > was.idles.map(|idles| idles + TICK) => Idling::Later,
                (false, _) => continue,
            };
            moved.push((row.id.clone(), deadlines, how));
            told.push((chain, (Deadlines { idles: active.and(deadlines.idles), ..deadlines }, limits.idle)));
        }
        if !moved.is_empty() {
            self.store.move_deadlines(&moved)?;
            told.into_iter().for_each(|(chain, told)| *lock(&chain.deadlines) = told);
        }
        for [id, limit] in self.store.overdue()? {
            let cause = format!("its time is up (limits.{limit})");
            self.alter_stored(&[id], |row| row.end(Life::Expired, &cause, &self.name))?;
        }
        Ok(())
    }

    /// An armed trigger has closed a run's door here, and so kills it everywhere.
    fn finish_triggered(&self, slots: &[Arc<Slot>]) -> Stored<()> {
        for slot in slots.iter().filter(|slot| !slot.is_own && slot.row().life == Life::Live) {
            if let Some((_, cause)) = slot.chain.get().and_then(|chain| chain.served.shut_by()) {
                self.alter(std::slice::from_ref(slot), |row| row.end(Life::Killed, &cause, &self.name))?;
            }
        }
        Ok(())
    }

    /// Takes up now what the next round would. A node on its own is never behind.
    pub(super) fn take_up_stored(&self) -> Stored<()> {
        let news = if self.store.is_shared() { self.store.news(Some(self.revision.load(Relaxed)))? } else { None };
        news.into_iter().flat_map(|news| news.rows).for_each(|row| drop(self.take_up(row)));
        Ok(())
    }

    /// Waits up to a second until the other nodes have `revision` in force. Returns those that have not.
    pub(super) fn await_nodes(&self, revision: u64) -> Stored<Vec<String>> {
        let began = Instant::now();
        loop {
            let mut lagging = self.store.nodes_beside(&self.name)?;
            lagging.retain(|_, theirs| *theirs < revision);
            if lagging.is_empty() || began.elapsed() > Duration::from_secs(1) {
                return Ok(lagging.into_keys().collect());
            }
            std::thread::sleep(TICK / 5);
        }
    }
}
