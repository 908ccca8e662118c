//! Closes and opens doors for halts, for a run's end, and for the loss of the database.
//!
//! The halts are the database's. `halts.json` in the state folder mirrors them, and what the command line
//! or the console changes there goes back into the database.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use config::{HaltChange, Halts};
use policy::Reason;
use sandbox::lock;
use serde_json::json;
use store::DatabaseError;

use crate::caller::Caller;
use crate::entry::{Chain, RunEntry, with_chains};
use crate::failure::Failure;
use crate::log::{self, RecurringTask};
use crate::node::{HaltState, Node};
use crate::tables::{Labels, Phase, Row, ScopedHalts, Stored};
use crate::timing::LEASE;

impl Node {
    pub(crate) fn halt_of(&self, blocks: &HaltState, entry: &RunEntry, chain: Option<&Chain>) -> Option<String> {
        let row = entry.row();
        let mut names = vec![row.name.clone(), row.id.clone()];
        names.extend(chain.map(|chain| chain.id.clone()));
        let labels = self.settings().labels(&row.spec.labels);
        let cause = |halts: &Halts| {
            let earlier = || row.spec.halted_as.intersection(&halts.labels).next();
            halts.cause(&names, &labels).or_else(|| halts.cause(&names, earlier()?))
        };
        blocks.in_force().find_map(cause).or_else(|| blocks.local.as_ref().err().map(|error| error.what.clone()))
    }

    pub(crate) fn update_door(&self, entry: &RunEntry) {
        let blocks = lock(&self.blocks);
        entry.chain.get().inspect(|chain| self.update_door_with(&blocks, entry, chain));
    }

    /// Closes or opens one door, as all that can close it stands now.
    pub(crate) fn update_door_with(&self, blocks: &HaltState, entry: &RunEntry, chain: &Chain) {
        let row = entry.row();
        match (row.phase.refusal(), &row.spec.expired) {
            (Some(_), Some(expiry)) => chain.controller.expire(expiry),
            (Some(Reason::Halted), None) => chain.kill(&row.spec.cause),
            (Some(reason), None) => chain.controller.close_door(reason, &row.spec.cause),
            (None, _) => {
                chain.controller.set_halt(self.halt_of(blocks, entry, Some(chain)));
                chain.controller.set_outage(blocks.outage.clone());
            }
        }
    }

    fn change_blocks(&self, change: impl FnOnce(&mut HaltState)) {
        let mut blocks = lock(&self.blocks);
        let before = blocks.clone();
        change(&mut blocks);
        if *blocks != before {
            with_chains(&self.entries()).for_each(|(entry, chain)| self.update_door_with(&blocks, entry, chain));
            self.epoch.fetch_add((blocks.revoked() != before.revoked()).into(), Relaxed);
        }
    }

    /// Puts the file's halts in force. It never waits for the database.
    pub(crate) fn read_halts(&self) {
        self.change_blocks(|blocks| blocks.local = Halts::read(&self.places));
    }

    /// Returns whether it changes anything. The next round with the database stores what it adds.
    pub(crate) fn change_unstored(&self, change: &HaltChange) -> bool {
        let mut changed = false;
        self.change_blocks(|blocks| {
            let before = blocks.unstored.clone();
            change.apply(&mut blocks.unstored);
            changed = blocks.unstored != before;
        });
        changed
    }

    /// Puts halts in force here, and only then stores them, so that a database which fails holds up no halt.
    /// Returns their revision.
    pub(crate) fn add_halts(&self, halts: Halts) -> Result<u64, Failure> {
        let revokes = !halts.revoked.is_empty();
        self.change_unstored(&HaltChange::Add(halts));
        if revokes {
            self.reconcile(&self.entries(), true);
        }
        self.share_halts(|_| ()).map_err(not_stored)
    }

    /// For a token that has the labels `scope`. Returns their revision.
    pub(crate) fn add_scoped_halts(&self, scope: &Labels, added: &Halts) -> Stored<u64> {
        let (_, revision) =
            self.store.change_scoped_halts(|all| match all.iter_mut().find(|(known, _)| known == scope) {
                Some((_, halts)) => halts.follow(&Halts::default(), added),
                None => all.push((scope.clone(), added.clone())),
            })?;
        self.read_scoped_halts().map(|_| revision.unwrap_or_default())
    }

    /// Changes the halts of the tokens that are no wider than `scope`. Returns the revision, if that lifts any.
    pub(crate) fn lift_scoped_halts(&self, scope: &Labels, change: &HaltChange) -> Stored<Option<u64>> {
        let (before, revision) = self.store.change_scoped_halts(|all| {
            all.iter_mut()
                .filter(|(theirs, _)| Halts::selects(scope, theirs))
                .for_each(|(_, halts)| change.apply(halts));
        })?;
        self.read_scoped_halts()?;
        self.forget_lifted(before.into_iter().flat_map(|(_, halts)| halts.labels).collect());
        Ok(revision)
    }

    pub(crate) fn read_scoped_halts(&self) -> Stored<()> {
        // So that an older reading never replaces a newer one.
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, scoped): (_, ScopedHalts) = (lock(&TURN), self.store.scoped_halts()?);
        self.change_blocks(|blocks| blocks.scoped = scoped);
        Ok(())
    }

    /// Those that can bind the caller's runs.
    pub(crate) fn halts_for(&self, caller: &Caller) -> Halts {
        let mut halts = lock(&self.blocks).halts();
        if !caller.has_all_runs() {
            let is_its = |run: &String| {
                self.entry_named(run).or_else(|| self.entry_of(run)).is_some_and(|it| self.shows(caller, &it.row()))
            };
            halts.runs.retain(is_its);
            halts.revoked.clear();
            let runs = if halts.labels.is_empty() { Vec::new() } else { self.visible(caller) };
            let own = Vec::from_iter(runs.iter().map(|it| self.settings().labels(&it.row().spec.labels)));
            halts.labels.retain(|halt| {
                Halts::selects(&caller.labels, halt)
                    || own.iter().chain([&caller.labels]).any(|it| Halts::selects(halt, it))
            });
        }
        halts
    }

    /// A new run of the same name would be free of a halt by this one's id.
    pub(crate) fn check_may_delete(&self, caller: &Caller, row: &Row) -> Result<(), Failure> {
        let blocks = lock(&self.blocks);
        let wider = blocks.scoped.iter().filter(|(theirs, _)| !Halts::selects(&caller.labels, theirs));
        let is_held = wider.map(|(_, halts)| halts).chain([&blocks.shared]).any(|halts| halts.runs.contains(&row.id));
        match is_held && !caller.has_all_runs() && row.phase == Phase::Live {
            true => Err(caller.forbidden(
                &format!("cannot delete {}, which a wider token has halted", row.name),
                "have that halt lifted first",
            )),
            false => Ok(()),
        }
    }

    /// A later halt by the same labels is not for the runs that no longer have them. `before` were in force.
    fn forget_lifted(&self, before: BTreeSet<Labels>) {
        static FORGETTING: RecurringTask = RecurringTask::new("forgetting the labels of halts that were lifted");
        let lifted = &before - &lock(&self.blocks).halts().labels;
        let was_held = |entry: &RunEntry| !entry.row().spec.halted_as.is_disjoint(&lifted);
        let freed = if lifted.is_empty() { Vec::new() } else { self.entries_where(was_held) };
        FORGETTING.report(self.alter(&freed, |row| row.spec.halted_as = &row.spec.halted_as - &lifted));
    }

    /// Closes their doors here, and only then stores the kill. Returns the nodes that have not confirmed it.
    pub(crate) fn kill(&self, entries: &[Arc<RunEntry>], cause: &str) -> Result<Vec<String>, Failure> {
        with_chains(entries).for_each(|(_, chain)| chain.controller.close_door(Reason::Halted, cause));
        with_chains(entries).for_each(|(_, chain)| chain.kill(cause));
        self.end(entries, Phase::Killed, cause).map_err(|error| {
            // A chain that was killed stores that later. The other runs have no door here to close.
            let without_chain = entries.iter().filter(|entry| entry.chain.get().is_none());
            let runs = without_chain.map(|entry| entry.row().id.clone()).collect();
            self.change_unstored(&HaltChange::Add(Halts { runs, ..Halts::default() }));
            not_stored(error)
        })
    }

    /// A node that cannot hear of a halt must not let anything pass.
    pub(crate) fn check_lease(&self) {
        self.change_blocks(|blocks| {
            let is_lost = self.store.is_shared() && self.heard.borrow().elapsed() > LEASE;
            let outage =
                is_lost.then(|| format!("this node has not heard from its database for {} seconds", LEASE.as_secs()));
            match (std::mem::replace(&mut blocks.outage, outage).is_some(), is_lost) {
                (false, true) => log::warn("database.lost", json!({ "doors": "closed" })),
                (true, false) => log::info("database.back", json!({ "doors": "open" })),
                _ => {}
            }
        });
    }

    /// Makes `change` and the file's changes in the database, and puts the outcome in force. Returns its revision.
    pub(crate) fn share_halts(&self, change: impl FnOnce(&mut Halts)) -> Stored<u64> {
        static MIRRORING: RecurringTask = RecurringTask::new("mirroring the halts in the state folder");
        // What the file held when it was last the same as this database.
        let agreed_file = self.places.state.join(format!("halts.{}.json", self.store.identity()));
        let turn = File::options().create(true).append(true).open(self.places.state.join("halts.lock"))?;
        turn.lock()?;
        let agreed = std::fs::read(&agreed_file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (agreed, local): (Halts, _) = (agreed.unwrap_or_default(), Halts::read(&self.places).ok());
        let (unstored, [mut before, mut with_file]) = (lock(&self.blocks).unstored.clone(), <[Halts; 2]>::default());
        let (shared, revision) = self.store.change_halts(|halts| {
            before = halts.clone();
            halts.follow(&agreed, local.as_ref().unwrap_or(&agreed));
            with_file = halts.clone();
            halts.follow(&Halts::default(), &unstored);
            change(halts);
        })?;
        self.note_changed_halts(&before, &with_file);
        let mirror = |local: Halts| {
            if local != shared {
                Halts::change(&self.places, false, |file| file.follow(&local, &shared))?;
            }
            if agreed == shared {
                Ok(())
            } else {
                config::replace_file(&agreed_file, json!(shared).to_string().as_bytes())
            }
        };
        MIRRORING.report(local.map(mirror).transpose());
        self.change_blocks(|blocks| {
            HaltChange::Remove(unstored).apply(&mut blocks.unstored);
            (blocks.shared, blocks.local) = (shared, Halts::read(&self.places))
        });
        self.forget_lifted(before.labels);
        Ok(revision)
    }
}

fn not_stored(error: DatabaseError) -> Failure {
    Failure::unavailable(format!(
        "it holds on this node until that stops, but is not stored yet: {error}\n    hint: fix the database, and ask again"
    ))
}
