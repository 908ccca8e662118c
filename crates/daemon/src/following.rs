//! How a node follows its database, and waits for the other nodes to do so.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sandbox::lock;
use serde_json::json;

use crate::entry::with_chains;
use crate::log;
use crate::node::{HaltState, Node};
use crate::tables::{Changes, Phase, Row, Stored};
use crate::timing::{HEARTBEAT_INTERVAL, TICK};

/// How far a node has followed its database.
#[derive(Default)]
pub(crate) struct Progress {
    revision: Option<u64>,
    beat: Option<(Instant, u64)>,
    /// By the database's clock. If it has an earlier one, it was restored from a backup.
    last_beat: u64,
    is_restored: bool,
}

impl Node {
    /// One round with the database.
    pub(crate) fn catch_up(&self, progress: &mut Progress) -> Stored<()> {
        let began = Instant::now();
        let changes = self.store.changes(progress.revision)?;
        let has_new_halts = |blocks: &HaltState| {
            !blocks.is_mirrored() || changes.as_ref().is_some_and(|changes| changes.halts != blocks.shared)
        };
        if has_new_halts(&lock(&self.blocks)) {
            self.share_halts(|_| ())?;
        }
        if let Some(changes) = changes {
            let revision = changes.revision;
            self.read_scoped_halts()?;
            self.take_changes(changes);
            self.read_keys()?;
            self.record_waiting_lines()?;
            progress.is_restored.then(|| self.resend_all()).transpose()?;
            (progress.revision, progress.is_restored) = (Some(revision), false);
            self.revision.store(revision, Relaxed);
        }
        let (entries, adopted) = (self.entries(), progress.revision.unwrap_or_default());
        // The beat says that its revision is in force. Waiting for a run that is busy would risk the lease.
        let told = progress.beat.map_or(0, |(_, told)| told.min(adopted));
        let revision = if self.reconcile(&entries, false) { adopted } else { told };
        let is_due = progress.beat.is_none_or(|(at, told)| at.elapsed() >= HEARTBEAT_INTERVAL || told != revision);
        if self.store.is_shared() && is_due && !self.has_stopped.load(Relaxed) {
            let [before, now] = self.store.beat(&self.name, revision)?;
            progress.beat = Some((began, revision));
            if before < std::mem::replace(&mut progress.last_beat, now) {
                (progress.revision, progress.is_restored) = (None, true);
            }
        }
        self.heard.send_replace(began);
        self.exchange_questions(&entries)?;
        self.finish_rotation()?;
        self.enforce_deadlines(&entries)?;
        self.finish_triggered(&entries)
    }

    fn take_changes(&self, Changes { rows, is_all, .. }: Changes) {
        if !is_all {
            return rows.into_iter().for_each(|row| drop(self.adopt(row)));
        }
        // A database that was restored from a backup has the last word, and may have lost runs.
        self.revision.store(0, Relaxed);
        let present = HashSet::<&str>::from_iter(rows.iter().map(|row| &*row.id));
        let lost = self.entries_where(|entry| !entry.is_own).into_iter().map(|entry| entry.row());
        let lost = Vec::from_iter(lost.filter(|row| !present.contains(&*row.id)).map(|row| {
            let mut row = Row { seal: row.id.clone(), ..Row::clone(&row) };
            row.end(Phase::Deleted, "the database no longer has it", "");
            row
        }));
        lost.into_iter().chain(rows).for_each(|row| drop(self.adopt_if(row, |_, _| true)));
    }

    /// For a database that was restored from a backup.
    fn resend_all(&self) -> Stored<()> {
        log::warn("database.restored", json!({ "hint": "halt and kill again what was since its backup" }));
        *lock(&self.shipping) = Default::default();
        self.spend_shares.get().map_or(Ok(()), |shares| shares.renew_all())?;
        for (entry, chain) in with_chains(&self.entries()).filter(|(entry, _)| !entry.is_own) {
            self.store.list_chain([&chain.id, &entry.row().id, &self.name], false)?;
        }
        Ok(())
    }

    /// Takes up now what the next round would. A node on its own is never behind.
    pub(crate) fn adopt_stored(&self) -> Stored<()> {
        let changes =
            if self.store.is_shared() { self.store.changes(Some(self.revision.load(Relaxed)))? } else { None };
        changes.into_iter().flat_map(|changes| changes.rows).for_each(|row| drop(self.adopt(row)));
        Ok(())
    }

    /// Waits up to a second until the other nodes have `revision` in force. Returns those that have not.
    pub(crate) fn await_nodes(&self, revision: u64) -> Stored<Vec<String>> {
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
