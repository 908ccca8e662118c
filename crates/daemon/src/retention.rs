//! Removes the runs that ended longer ago than the daemon's `record.keep`, from the database and from this node's disk.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use record::{Candidate, Pruner, State, Verifier};
use serde_json::json;
use store::index::Index;

use crate::log;
use crate::node::Node;
use crate::tables::{Phase, Stored};

const MAX_PAUSE: Duration = Duration::from_secs(3600);

impl Node {
    /// `last` is when it last did anything. Without `record.keep` it never does.
    pub(crate) fn prune_when_due(&self, last: &mut Option<Instant>) -> Stored<()> {
        let generation = self.own.generation().filter(|generation| generation.broken.is_none());
        let Some(keep) = generation.and_then(|generation| generation.policy.document().record.keep) else {
            return Ok(());
        };
        if last.is_some_and(|last| last.elapsed() < (keep.0 / 4).min(MAX_PAUSE)) {
            return Ok(());
        }
        *last = Some(Instant::now());
        let limit = SystemTime::now().checked_sub(keep.0).unwrap_or(SystemTime::UNIX_EPOCH);
        self.alter_stored(&self.store.named_and_old(limit)?, |row| row.end(Phase::Deleted, "", ""))?;
        let known_to_all =
            self.store.nodes_beside(&self.name)?.into_values().fold(self.revision.load(Relaxed), u64::min);
        // The rows go first. That tells every node that all chains of a run are due, whenever each of them ended.
        let (runs, chains) = (self.store.remove_old(limit, known_to_all)?, self.prune_chains(limit)?);
        if self.store.is_shared() {
            self.ship()?;
            for origin in self.store.abandoned_origins(limit)? {
                self.with_index(|index| index.forget_origin(&origin))?;
            }
        } else if chains > 0 && Index::file(&self.places.state).exists() {
            self.advance_feed()?;
        }
        if runs + chains > 0 {
            log::info("pruned", json!({ "runs": runs, "chains": chains }));
        }
        Ok(())
    }

    fn prune_chains(&self, limit: SystemTime) -> Stored<usize> {
        let is_old = |run: &&Candidate| {
            let is_served = run.chains.first().and_then(|chain| chain.first_line()?.start.node).is_some();
            let ended = |chain: &record::Run| humantime::parse_rfc3339(&chain.end()?.0).ok();
            is_served && run.chains.iter().all(|chain| ended(chain).is_some_and(|ended| ended < limit))
        };
        let (pruner, keys, mut pruned) = (Pruner::new(&self.runs)?, self.keys(), Vec::new());
        for run in pruner.candidates.iter().filter(is_old) {
            if self.store.with_id(&run.id)?.is_some() {
                continue;
            }
            let states = pruner.states_of(run, &Verifier { own: keys.public(), ..Verifier::default() });
            if states.contains(&State::Broken) {
                // It is evidence, and a person must look at it.
                log::warn("prune.broken", json!({ "run": run.id, "hint": "see `doorward verify`" }));
                continue;
            }
            for (chain, was) in run.chains.iter().zip(states) {
                // A note under the chain's own key holds for every verifier.
                let began_with = Verifier::default().stored(chain).and_then(|found| found.key);
                let key = keys.signing.iter().find(|key| Some(key.public()) == began_with).unwrap_or(keys.current());
                pruner.prune(chain, was, key)?;
                pruned.push(&chain.id);
            }
        }
        pruned.last().map(|chain| pruner.note_checked(chain, keys.current())).transpose()?;
        Ok(pruned.len())
    }
}
