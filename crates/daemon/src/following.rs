//! How a node follows its database, and waits for the other nodes to do so.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::blocks::Blocks;
use crate::log;
use crate::node::{Node, with_chains};
use crate::tables::{Life, News, Row, Stored};
use crate::upkeep::{BEAT_EVERY, TICK};
use sandbox::lock;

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
        let news = self.store.news(progress.revision)?;
        let has_new_halts =
            |blocks: &Blocks| !blocks.is_mirrored() || news.as_ref().is_some_and(|news| news.halts != blocks.shared);
        if has_new_halts(&lock(&self.blocks)) {
            self.share_halts(|_| ())?;
        }
        if let Some(news) = news {
            let revision = news.revision;
            self.take_news(news);
            progress.is_restored.then(|| self.tell_all_again()).transpose()?;
            (progress.revision, progress.is_restored) = (Some(revision), false);
            self.revision.store(revision, Relaxed);
        }
        let (slots, taken_up) = (self.slots(), progress.revision.unwrap_or_default());
        // The beat says that its revision is in force. Waiting for a run that is busy would risk the lease.
        let told = progress.beat.map_or(0, |(_, told)| told.min(taken_up));
        let revision = if self.reconcile(&slots, false) { taken_up } else { told };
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

    /// Takes up now what the next round would. A node on its own is never behind.
    pub(crate) fn take_up_stored(&self) -> Stored<()> {
        let news = if self.store.is_shared() { self.store.news(Some(self.revision.load(Relaxed)))? } else { None };
        news.into_iter().flat_map(|news| news.rows).for_each(|row| drop(self.take_up(row)));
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
