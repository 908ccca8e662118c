//! Ends runs, and seals chains: when their run ends, when the node stops, and after it has crashed.
//!
//! Every node seals its own chain of a run that has ended. The node that ended the run waits for that,
//! or for their silence, and then seals its own with the heads of all the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use policy::Reason;
use record::{ChainHead, Run, RunEnd, Verifier};
use sandbox::lock;
use serde_json::json;
use store::DatabaseError;

use crate::entry::{Chain, RunEntry, with_chains};
use crate::log;
use crate::node::Node;
use crate::tables::{Phase, Row, Stored};

/// How long the connections of a closed door get to record their end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

impl Node {
    /// Closes these runs' doors for good, on every node. Returns the nodes that have not done so yet.
    pub(crate) fn end(&self, entries: &[Arc<RunEntry>], phase: Phase, cause: &str) -> Stored<Vec<String>> {
        let ended = self.alter(entries, |row| row.end(phase, cause, &self.name))?;
        self.await_nodes(ended.iter().map(|entry| entry.row().revision).max().unwrap_or(0))
    }

    /// An armed trigger has closed a run's door here, and so kills it everywhere.
    pub(crate) fn finish_triggered(&self, entries: &[Arc<RunEntry>]) -> Stored<()> {
        let has_chain = |entry: &&Arc<RunEntry>| !entry.is_own && entry.chain.get().is_some();
        for entry in entries.iter().filter(has_chain).filter(|entry| entry.row().phase == Phase::Live) {
            if let Some((_, cause)) = entry.chain.get().and_then(|chain| chain.controller.enforcer.blocked_for_good()) {
                self.alter(std::slice::from_ref(entry), |row| row.end(Phase::Killed, &cause, &self.name))?;
            }
        }
        Ok(())
    }

    /// Seals what a crash left open, and returns those chains.
    pub(crate) fn recover(&'static self) -> Vec<String> {
        let abandoned = self.runs.abandoned_chains();
        let abandoned =
            abandoned.inspect_err(|error| log::warn("chain.unrecovered", json!({ "error": error.to_string() })));
        let recovered =
            abandoned.into_iter().flatten().filter(|chain| self.recover_one(chain)).map(|chain| chain.id).collect();
        match self.runs.unfinished() {
            Ok(unfinished) => *lock(&self.unfinished) = unfinished,
            Err(error) => log::warn("chain.unrecovered", json!({ "error": error.to_string() })),
        }
        // A node on its own has all runs, so `doorward ps` and the console should show them.
        for entry in self.entries().iter().filter(|entry| !self.store.is_shared() && entry.row().phase == Phase::Live) {
            // One that fails is tried again when its client comes.
            let _ = (!self.has_stopped.load(Relaxed)).then(|| self.open(entry, false));
        }
        recovered
    }

    fn recover_one(&self, chain: &Run) -> bool {
        let recovered = self.runs.recover(chain, &self.keys().signing);
        match &recovered {
            Ok(true) => log::info("chain.recovered", json!({ "chain": chain.id })),
            Ok(false) => {}
            Err(error) => log::warn("chain.unrecovered", json!({ "chain": chain.id, "error": error.to_string() })),
        }
        recovered.unwrap_or(false)
    }

    /// Tells the other nodes that these chains are sealed, once the database has all of them.
    pub(crate) fn close_chains(&self, sealed: &mut Vec<String>) -> Stored<()> {
        if !sealed.is_empty() {
            self.ship()?;
            self.store.close_chains(sealed)?;
            sealed.clear();
        }
        Ok(())
    }

    /// Takes each run that has ended as far towards its seal as it can go now.
    pub(crate) fn seal_ended(&'static self) -> Stored<()> {
        let is_pending = |entry: &Arc<RunEntry>| {
            let row = entry.row();
            row.seal.is_empty() || row.phase == Phase::Deleted || entry.chain.get().is_some()
        };
        let pending = Vec::from_iter(self.ended_entries().into_iter().filter(is_pending));
        let others = if pending.is_empty() { BTreeMap::new() } else { self.store.nodes_beside(&self.name)? };
        let step = |entry: &Arc<RunEntry>| {
            if self.has_stopped.load(Relaxed) { Ok(()) } else { self.take_towards_seal(entry, &others) }
        };
        // One run that cannot be sealed holds up no other.
        pending.iter().map(step).fold(Ok(()), Result::and).and(self.note_sealed_elsewhere())
    }

    /// `log prune` has only the state folder, and spares the chains of a run until that shows its end.
    fn note_sealed_elsewhere(&self) -> Stored<()> {
        let mut unfinished = lock(&self.unfinished);
        let is_due = |id: &&String| self.entry_of(id).is_none_or(|entry| !entry.row().seal.is_empty());
        for id in Vec::from_iter(unfinished.keys().filter(is_due).cloned()) {
            match self.store.with_id(&id)? {
                Some(row) if row.seal.is_empty() => continue,
                Some(row) if !self.runs.run(row.seal.clone()).record().exists() => {
                    for chain in unfinished.get(&id).into_iter().flatten().filter(|chain| chain.record().exists()) {
                        self.runs.note_ended(&chain.id, &row.seal, self.keys().current())?;
                    }
                }
                // Its seal is here, or it is a run of another database.
                _ => {}
            }
            unfinished.remove(&id);
        }
        Ok(())
    }

    fn take_towards_seal(&'static self, entry: &Arc<RunEntry>, others: &BTreeMap<String, u64>) -> Stored<()> {
        let (row, this) = (entry.row(), std::slice::from_ref(entry));
        if row.seal.is_empty() && row.sealer != self.name && !others.contains_key(&row.sealer) {
            let claim =
                |stored: &mut Row| _ = (stored.sealer == row.sealer).then(|| stored.sealer.clone_from(&self.name));
            return self.alter(this, claim).map(drop);
        }
        // A chain that is being begun just now is waited for.
        drop(lock(&entry.applied));
        if row.seal.is_empty() && row.sealer == self.name {
            return self.seal(entry, others);
        }
        if let Some(chain) = entry.chain.get() {
            self.end_chain(chain, &row, None);
            self.close_chains(&mut vec![chain.id.clone()])?;
            lock(&self.unfinished).entry(row.id.clone()).or_default().push(self.runs.run(chain.id.clone()));
        }
        if !row.seal.is_empty() || entry.chain.get().is_some() {
            self.retire(entry);
        }
        Ok(())
    }

    fn seal(&'static self, entry: &Arc<RunEntry>, others: &BTreeMap<String, u64>) -> Stored<()> {
        let row = entry.row();
        // A row that was read just before its seal can have brought back a run that was let go of.
        if let Some(sealed) = self.store.with_id(&row.id)?.filter(|stored| !stored.seal.is_empty()) {
            self.adopt(sealed);
            return Ok(());
        }
        let mut listed = self.store.chains(&row.id)?;
        listed.retain(|listed| entry.chain.get().is_none_or(|own| own.id != listed.id));
        for open in listed.iter().filter(|listed| !listed.is_closed) {
            // A node that shares this state folder is known to be dead by its lock.
            let here = self.runs.elsewhere(&open.id).filter(|chain| chain.record().exists());
            match here {
                Some(chain) if !chain.is_live() => _ = self.recover_one(&chain),
                _ if others.contains_key(&open.node) => return Ok(()),
                _ => {}
            }
        }
        let chain = self.open(entry, false).map_err(|failure| DatabaseError::Other(failure.text))?;
        let found =
            self.gather(&Vec::from_iter(listed.iter().map(|listed| &*listed.id)), &self.runs.run(chain.id.clone()))?;
        let heads = Vec::from_iter(listed.into_iter().zip(found).map(|(listed, found)| {
            let verified = found.and_then(|found| Verifier::default().stored(&found)).unwrap_or_default();
            let sealed = verified.sealed && verified.broken.is_none();
            ChainHead { run: listed.id, node: listed.node, lines: verified.lines, head: verified.head, sealed }
        }));
        self.end_chain(chain, &row, Some(&heads));
        self.close_chains(&mut vec![chain.id.clone()])?;
        self.alter(std::slice::from_ref(entry), |row| row.seal.clone_from(&chain.id))?;
        log::info("run.sealed", json!({ "run": row.id, "name": row.name, "cause": row.spec.cause, "seal": chain.id }));
        self.retire(entry);
        Ok(())
    }

    /// Only the first call does anything, and the others wait for it. With the `others`, it seals the whole run.
    fn end_chain(&self, chain: &Chain, row: &Row, others: Option<&[ChainHead]>) {
        let mut socket = lock(&chain.socket);
        let Some(_socket) = socket.take() else { return };
        chain.controller.finish();
        let began = Instant::now();
        while chain.controller.enforcer.open_connections() > 0 && began.elapsed() < CLOSE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
        // The row may say by now that the run was deleted afterwards.
        let (status, cause) = match chain.controller.enforcer.blocked_for_good() {
            Some((Reason::Unauthenticated, cause)) => (0, cause),
            Some((_, cause)) => (record::STOPPED.into(), cause),
            None => (0, "its node stopped".into()),
        };
        let (goes_on, chains) = (others.is_none(), others.unwrap_or_default().into());
        chain.controller.enforcer.await_spending();
        for note in chain.controller.seal(RunEnd { status, cause: Some(cause), goes_on, chains, ..RunEnd::default() }) {
            log::warn("record.note", json!({ "chain": chain.id, "name": row.name, "note": note }));
        }
    }

    /// Call it once the doors are gone. The runs go on, with other nodes or the next start. Returns the chains.
    pub(crate) fn seal_all_chains(&self) -> Vec<String> {
        self.has_stopped.store(true, Relaxed);
        let seal = |(entry, chain): (&RunEntry, &Chain)| {
            self.end_chain(chain, &entry.row(), entry.is_own.then_some(&[]));
            chain.id.clone()
        };
        with_chains(&self.entries()).map(seal).collect()
    }

    /// Returns the chain that sealed the run, or `None` if that takes longer than `timeout`.
    pub(crate) fn await_seal(&self, id: &str, timeout: Duration) -> Stored<Option<String>> {
        let began = Instant::now();
        loop {
            let seal = self.store.ever_named(id)?.map(|row| row.seal).filter(|seal| !seal.is_empty());
            if seal.is_some() || began.elapsed() > timeout {
                return Ok(seal);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
