//! The held changes that nobody has applied or undone, and the versions that runs have brought into a history.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::git::history::Blob;
use crate::held_list::Kind;
use crate::tree::Change;
use crate::{locks, stored};

const FILE: &str = "pending-1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    /// From what the project has to what the run wrote.
    pub change: Change,
    pub anchor: OsString,
    pub kind: Kind,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pending {
    /// By path, each with its run. Later runs of the project see these.
    pub held: BTreeMap<OsString, (String, Held)>,
    /// Those that a later run's has replaced, the oldest first. If that is undone, they count again.
    pub replaced: Vec<(String, Held)>,
    /// By git folder: each tracked path, with the version that a run committed or fetched. `None` is a removal.
    pub brought: BTreeMap<OsString, BTreeSet<(OsString, Option<Blob>)>>,
    /// Commits that a run made, and that could not be read.
    pub unread: BTreeSet<String>,
}

impl Pending {
    /// `changes` is their folder in the state folder.
    pub(crate) fn read(changes: &Path) -> io::Result<Self> {
        Ok(stored::read(&changes.join(FILE))?.unwrap_or_default())
    }

    pub(crate) fn add(&mut self, run: &str, held: &Held) {
        let earlier = self.held.insert(held.change.path.clone(), (run.into(), held.clone()));
        self.replaced.extend(earlier.filter(|(own, _)| own != run));
    }

    /// Later runs no longer see those that `is_meant` picks by their run and their change.
    pub(crate) fn withdraw(&mut self, is_meant: impl Fn(&str, &Held) -> bool) {
        let is_gone = |(run, held): &(String, Held)| is_meant(run, held);
        self.held.retain(|_, entry| !is_gone(entry));
        for entry in std::mem::take(&mut self.replaced).into_iter().rev().filter(|entry| !is_gone(entry)) {
            match self.held.contains_key(&entry.1.change.path) {
                true => self.replaced.insert(0, entry),
                false => drop(self.held.insert(entry.1.change.path.clone(), entry)),
            }
        }
    }

    pub(crate) fn change(changes: &Path, change: impl FnOnce(&mut Self)) -> io::Result<()> {
        let _busy = locks::exclusive(&changes.join("pending.lock"))?;
        let before = Self::read(changes)?;
        let mut pending = before.clone();
        change(&mut pending);
        pending.brought.retain(|_, versions| !versions.is_empty());
        pending.replaced.retain(|(_, held)| pending.held.contains_key(&held.change.path));
        if pending == before { Ok(()) } else { stored::write(&changes.join(FILE), &pending) }
    }
}
