//! Removes runs, and leaves a signed note of each in the ledger.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::time::Duration;

use crate::{Entry, FindError, Key, Listing, Run, Runs, State, Verifier};

/// The runs that can still be pruned, and what is known of them.
pub struct Pruner<'a> {
    runs: &'a Runs,
    listing: Listing,
    /// With the time at which each began, the oldest first.
    pub candidates: Vec<(String, Run)>,
}

impl<'a> Pruner<'a> {
    pub fn new(runs: &'a Runs) -> Result<Self, FindError> {
        let (listing, present) = runs.listing(|_| true)?;
        let is_pruned = |id: &str| listing.about(id).iter().any(|signed| matches!(signed.entry, Entry::Pruned { .. }));
        let mut began = BTreeMap::from_iter(present.iter().map(|run| (&run.id, run.start().unwrap_or_default().0)));
        let listed = listing.runs.iter().filter(|(id, _)| !is_pruned(id));
        began.extend(listed.filter_map(|(id, entries)| Some((id, entries.first()?.time.clone()))));
        let mut candidates = Vec::from_iter(began.into_iter().map(|(id, time)| (time, runs.run(id.clone()))));
        candidates.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { runs, listing, candidates })
    }

    pub fn state_of(&self, run: &Run, verifier: &Verifier) -> State {
        verifier.listed(&run.id, &self.listing, || verifier.stored(run)).state()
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
