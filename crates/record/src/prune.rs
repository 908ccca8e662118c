//! Removes runs, and leaves a signed note of each in the ledger.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::time::Duration;

use crate::{Audit, Entry, FindError, Key, Listing, Run, Runs, State, Verifier};

/// The runs that can still be pruned, and what is known of them.
pub struct Pruner<'a> {
    runs: &'a Runs,
    listing: Listing,
    /// The oldest first.
    pub candidates: Vec<Candidate>,
}

/// A whole run. Its chains stay or go together.
#[derive(Default)]
pub struct Candidate {
    pub id: String,
    /// When its newest chain began: no earlier than any run before it, in case the clock was behind.
    pub began: String,
    /// The oldest first. Only a daemon's run has several.
    pub chains: Vec<Run>,
    /// A daemon may still serve it, though nothing writes to these chains.
    pub may_go_on: bool,
}

impl Candidate {
    pub fn is_live(&self) -> bool {
        self.chains.iter().any(Run::is_live)
    }
}

impl<'a> Pruner<'a> {
    pub fn new(runs: &'a Runs) -> Result<Self, FindError> {
        // In this order, so that a run that ends meanwhile has its last chain listed.
        let (was_unfinished, (listing, present)) = (runs.unfinished()?, runs.listing(|_| true)?);
        let (is_unfinished, order) = (runs.unfinished()?, runs.order());
        let is_pruned = |id: &str| listing.about(id).iter().any(|signed| matches!(signed.entry, Entry::Pruned { .. }));
        let ids = listing.runs.keys().filter(|id| !is_pruned(id)).chain(present.iter().map(|run| &run.id));
        let chains =
            ids.map(|id| runs.run(id.clone())).map(|chain| ((chain.position_in(&order), chain.id.clone()), chain));
        let mut wholes = BTreeMap::<_, (usize, Candidate)>::new();
        for (number, ((position, id), chain)) in BTreeMap::from_iter(chains).into_iter().enumerate() {
            let whole = chain.part_of().unwrap_or_else(|| id.clone());
            let (newest, candidate) = wholes.entry(whole.clone()).or_default();
            let listed = listing.about(&id).first().map(|signed| signed.time.clone());
            candidate.began = position.time.max(listed.unwrap_or_default());
            candidate.may_go_on = was_unfinished.contains_key(&whole) || is_unfinished.contains_key(&whole);
            candidate.chains.push(chain);
            (*newest, candidate.id) = (number, whole);
        }
        Ok(Self { runs, listing, candidates: BTreeMap::from_iter(wholes.into_values()).into_values().collect() })
    }

    /// What `verify` says of each of its chains.
    pub fn states_of(&self, run: &Candidate, verifier: &Verifier) -> Vec<State> {
        let verify = |chain: &Run| verifier.listed(&chain.id, &self.listing, || verifier.stored(chain));
        let mut audit = Audit { runs: run.chains.iter().map(verify).collect(), ledger: None };
        audit.hold_against_seals();
        audit.runs.iter().take(run.chains.len()).map(|chain| chain.state()).collect()
    }

    /// The note keeps what the run `was`, so that pruning cannot hide that a record was broken.
    pub fn prune(&self, run: &Run, was: State, key: &Key) -> io::Result<()> {
        // The note is on the disk first: a record that outlives its note does no harm.
        self.runs.ledger.append(&run.id, &Entry::Pruned { was: was.to_string() }, key, true)?;
        match run.folder.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(&run.folder),
            Ok(_) => fs::remove_file(&run.folder),
            Err(_) => Ok(()),
        }
    }

    /// Checks the ledger's signatures once, and notes that, so that `verify` need not check those of pruned runs again.
    /// `run` is one that was just pruned.
    pub fn note_checked(&self, run: &str, key: &Key) -> Result<(), FindError> {
        let (listing, _) = self.runs.listing(|signed| signed.key == key.public())?;
        let forged = listing.runs.values().flatten().filter(|signed| !listing.is_genuine(signed));
        let lines = forged.map(|signed| signed.number() - 1).min().unwrap_or(listing.lines);
        // Without the note, `verify` only takes longer.
        let _ = self.runs.ledger.append(run, &Entry::Checked { lines }, key, false);
        Ok(())
    }

    /// Removes what supervisors left that died before their runs began.
    pub fn sweep_drafts(&self) {
        let is_stale = |entry: &fs::DirEntry| {
            let age = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            entry.file_name().as_encoded_bytes().starts_with(b".") && age > Some(Duration::from_secs(3600))
        };
        for draft in fs::read_dir(&self.runs.folder).into_iter().flatten().flatten().filter(is_stale) {
            // One that stays costs only its room.
            let _ = fs::remove_dir_all(draft.path());
        }
    }
}
