//! What closes doors: halts, a run's end, and the loss of the database.
//!
//! The halts are the database's. `halts.json` in the state folder mirrors them, and what the command line
//! or the console changes there goes back into the database.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use config::{HaltChange, Halts};
use policy::Reason;
use serde_json::json;
use store::DatabaseError;

use crate::chain::Chain;
use crate::log::{self, Chore};
use crate::node::{Node, Slot, with_chains};
use crate::tables::{Life, Stored};
use crate::{Failure, LEASE};
use sandbox::lock;

#[derive(Clone, PartialEq)]
pub(crate) struct Blocks {
    pub shared: Halts,
    /// The file's, or why it cannot be read. They hold at once, even if the database cannot be told.
    local: Result<Halts, String>,
    /// Those that neither the file nor the database has yet. They hold at once too.
    unstored: Halts,
    pub outage: Option<String>,
}

impl Default for Blocks {
    fn default() -> Self {
        Self { shared: Halts::default(), local: Ok(Halts::default()), unstored: Halts::default(), outage: None }
    }
}

impl Blocks {
    fn in_force(&self) -> impl Iterator<Item = &Halts> {
        [&self.shared, &self.unstored].into_iter().chain(&self.local)
    }

    /// All that is in force on this node.
    pub(crate) fn halts(&self) -> Halts {
        self.in_force().fold(Halts::default(), Halts::with)
    }

    pub(crate) fn revoked(&self) -> BTreeSet<String> {
        self.in_force().flat_map(|halts| halts.revoked.iter().cloned()).collect()
    }

    pub(crate) fn is_mirrored(&self) -> bool {
        self.unstored == Halts::default() && self.local.as_ref().ok().is_none_or(|local| *local == self.shared)
    }
}

impl Node {
    pub(crate) fn halt_of(&self, blocks: &Blocks, slot: &Slot, chain: Option<&Chain>) -> Option<String> {
        let row = slot.row();
        let mut names = vec![row.name.clone(), row.id.clone()];
        names.extend(chain.map(|chain| chain.id.clone()));
        let labels = self.rules().labels(&row.terms.labels);
        let cause = |halts: &Halts| {
            let earlier = || row.terms.halted_as.intersection(&halts.labels).next();
            halts.cause(&names, &labels).or_else(|| halts.cause(&names, earlier()?))
        };
        blocks.in_force().find_map(cause).or_else(|| blocks.local.as_ref().err().cloned())
    }

    pub(crate) fn bar(&self, slot: &Slot) {
        let blocks = lock(&self.blocks);
        slot.chain.get().inspect(|chain| self.bar_with(&blocks, slot, chain));
    }

    /// Closes or opens one door, as all that can close it stands now.
    pub(crate) fn bar_with(&self, blocks: &Blocks, slot: &Slot, chain: &Chain) {
        let row = slot.row();
        match (row.life.refusal(), row.terms.expired) {
            (Some(_), Some(limit)) => chain.controller.expire(limit),
            (Some(Reason::Halted), None) => chain.kill(&row.terms.cause),
            (Some(reason), None) => chain.controller.close_door(reason, &row.terms.cause),
            (None, _) => {
                chain.controller.set_halt(self.halt_of(blocks, slot, Some(chain)));
                chain.controller.set_outage(blocks.outage.clone());
            }
        }
    }

    fn change_blocks(&self, change: impl FnOnce(&mut Blocks)) {
        let mut blocks = lock(&self.blocks);
        let before = blocks.clone();
        change(&mut blocks);
        if *blocks != before {
            with_chains(&self.slots()).for_each(|(slot, chain)| self.bar_with(&blocks, slot, chain));
            self.epoch.fetch_add((blocks.revoked() != before.revoked()).into(), Relaxed);
        }
    }

    /// Puts the file's halts in force. It never waits for the database.
    pub(crate) fn read_halts(&self) {
        self.change_blocks(|blocks| blocks.local = Halts::read(&self.places).map_err(|error| error.what));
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
            self.reconcile(&self.slots(), true);
        }
        self.share_halts(|_| ()).map_err(not_stored)
    }

    /// The same for a kill. Returns the nodes that have not confirmed it.
    pub(crate) fn kill(&self, slots: &[Arc<Slot>], cause: &str) -> Result<Vec<String>, Failure> {
        with_chains(slots).for_each(|(_, chain)| chain.controller.close_door(Reason::Halted, cause));
        with_chains(slots).for_each(|(_, chain)| chain.kill(cause));
        self.end(slots, Life::Killed, cause).map_err(not_stored)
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
        static MIRRORING: Chore = Chore::new("mirroring the halts in the state folder");
        static FORGETTING: Chore = Chore::new("forgetting the labels of halts that were lifted");
        // What the file held when it was last the same as this database.
        let agreed_file = self.places.state.join(format!("halts.{}.json", self.store.identity()));
        let turn = File::options().create(true).append(true).open(self.places.state.join("halts.lock"))?;
        turn.lock()?;
        let agreed = std::fs::read(&agreed_file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (agreed, local): (Halts, _) = (agreed.unwrap_or_default(), Halts::read(&self.places).ok());
        let (unstored, mut lifted) = (lock(&self.blocks).unstored.clone(), BTreeSet::new());
        let (shared, revision) = self.store.change_halts(|halts| {
            let before = halts.labels.clone();
            halts.follow(&agreed, local.as_ref().unwrap_or(&agreed));
            halts.follow(&Halts::default(), &unstored);
            change(halts);
            lifted = &before - &halts.labels;
        })?;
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
        MIRRORING.went(local.map(mirror).transpose());
        self.change_blocks(|blocks| {
            HaltChange::Remove(unstored).apply(&mut blocks.unstored);
            (blocks.shared, blocks.local) = (shared, Halts::read(&self.places).map_err(|error| error.what))
        });
        // A later halt by the same labels is not for the runs that no longer have them.
        let mut freed = if lifted.is_empty() { Vec::new() } else { self.slots() };
        freed.retain(|slot| !slot.row().terms.halted_as.is_disjoint(&lifted));
        FORGETTING.went(self.alter(&freed, |row| row.terms.halted_as = &row.terms.halted_as - &lifted));
        Ok(revision)
    }
}

fn not_stored(error: DatabaseError) -> Failure {
    Failure::unavailable(format!(
        "it holds on this node until that stops, but is not stored yet: {error}\n    hint: mend the database, and ask again"
    ))
}
