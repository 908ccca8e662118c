//! Verifies records against the ledger of runs.

use std::collections::BTreeSet;
use std::io::{self, BufReader};

use super::{Audit, Break, Verified, Verifier};
use crate::{Entry, FindError, Listing, Run, Runs, Signed, open_regular};

impl Verifier {
    /// One run, held against the ledger.
    pub fn run(&self, runs: &Runs, run: &Run) -> Result<Verified, FindError> {
        // The ledger is read first: it lists a seal only after the record has it.
        let (listing, _) = runs.listing(|signed| signed.run == run.id)?;
        Ok(self.listed(&run.id, &listing, || self.stored(run)))
    }

    /// A record that was read from some file, held against the ledger if that lists its run.
    pub fn copy(&self, runs: &Runs, found: Verified) -> Result<Verified, FindError> {
        let (id, (listing, _)) = (found.run.clone(), runs.listing(|signed| signed.run == found.run)?);
        Ok(if listing.about(&id).is_empty() { found } else { self.listed(&id, &listing, || Some(found)) })
    }

    /// A record on its own, if there is one. Without the ledger, one that was cut cannot be told from one
    /// never sealed.
    pub fn stored(&self, run: &Run) -> Option<Verified> {
        let check = |file| {
            self.streamed(&run.id, |out| io::copy(&mut BufReader::with_capacity(256 << 10, file), out).map(drop))
        };
        match open_regular(&run.record()).map(check).and_then(|(verified, read)| read.map(|()| verified)) {
            Ok(mut verified) => {
                // A transcript stays on the node that wrote it, though its chain may be copied.
                let is_elsewhere = || verified.part_of.is_some() && !run.transcript().exists();
                let head = verified.transcript.as_ref().filter(|_| !is_elsewhere());
                if let Some(Err(error)) = head.map(|head| head.read(&run.folder, |_| ())) {
                    verified.fail(Break::whole(error.to_string()));
                }
                Some(verified)
            }
            Err(_) if run.folder.symlink_metadata().is_err() => None,
            Err(error) => Some(Verified::broken(&run.id, format!("its record cannot be read: {error}"))),
        }
    }

    pub fn audit<'a>(
        &self,
        listing: &'a Listing,
        present: impl Iterator<Item = &'a str>,
        mut read: impl FnMut(&str) -> Option<Verified>,
    ) -> Audit {
        let ids = BTreeSet::from_iter(present.chain(listing.runs.keys().map(String::as_str)));
        let mut ids = Vec::from_iter(ids);
        ids.sort_by_key(|id| listing.about(id).first().map(Signed::number));
        let why = "it does not follow the line before, so the ledger was changed";
        Audit {
            runs: ids.into_iter().map(|id| self.listed(id, listing, || read(id))).collect(),
            ledger: listing.broken_at.map(|line| Break::at(line, why)),
        }
    }

    /// A witness may serve many users, so only runs under a key that is known here can be missed.
    pub fn add_lost_runs(&self, audit: &mut Audit) {
        let known = BTreeSet::from_iter(audit.runs.iter().map(|run| run.run.clone()));
        let keys = BTreeSet::from_iter(audit.runs.iter().filter_map(|run| run.key));
        for id in self.witness.iter().flat_map(|witness| witness.runs.keys()).filter(|id| !known.contains(*id)) {
            let is_ours = |key| keys.contains(key) || self.trusts(key);
            if self.witnessed(id).iter().any(|copy| is_ours(&copy.key) && copy.is_genuine()) {
                audit.runs.push(Verified::broken(id, "the witness saw it, but it has no record and is not listed"));
            }
        }
    }

    /// `read` verifies the record on its own, if there is one.
    pub(crate) fn listed(&self, id: &str, listing: &Listing, read: impl FnOnce() -> Option<Verified>) -> Verified {
        let entries = listing.about(id);
        let find = |is_it: fn(&Entry) -> bool| entries.iter().find(|signed| is_it(&signed.entry));
        let (started, sealed) =
            (find(|entry| matches!(entry, Entry::Started { .. })), find(|entry| matches!(entry, Entry::Sealed { .. })));
        if let Some(forged) = entries.iter().find(|signed| !listing.is_genuine(signed)) {
            return Verified::broken(
                id,
                format!("the signature of line {} of the ledger does not hold", forged.number()),
            );
        }
        let Some(mut found) = read() else { return self.absent(id, entries, started) };
        let next = found.lines + 1;
        match started {
            Some(Signed { entry: Entry::Started { head, .. }, key, .. }) => {
                if !found.first_checkpoint.is_some_and(|link| link.is(head)) || found.key != Some(*key) {
                    found.fail(Break::at(2, "the ledger lists another start, so the record was replaced"));
                }
            }
            // Its supervisor died between making the folder and listing it, before any command ran.
            _ if found.lines == 2 && entries.is_empty() => {}
            _ => found.fail(Break::whole("the ledger does not list it, so the ledger was cut or the run was added")),
        }
        if let Some(Signed { entry: Entry::Sealed { lines, head }, key, .. }) = sealed {
            if found.lines < *lines {
                found.fail(Break::at(next, format!("it was sealed with {lines} lines, so the record was cut")));
            } else if found.head != *head || found.key != Some(*key) {
                found.fail(Break::at(found.lines, "the ledger lists another seal, so the record was rewritten"));
            }
        } else if started.is_some_and(|started| started.number() < listing.last_break) && !found.sealed {
            let line = listing.last_break;
            found.fail(Break::whole(format!("the ledger is broken at line {line}, and may have listed its seal")));
        }
        found.failures.extend(entries.iter().filter_map(|signed| match &signed.entry {
            Entry::Delivery(delivery) if delivery.error.is_some() => Some(delivery.clone()),
            _ => None,
        }));
        found
    }

    /// Anyone can sign a note with a key of their own, so it counts only under the run's key or a trusted one.
    fn absent(&self, id: &str, entries: &[Signed], started: Option<&Signed>) -> Verified {
        let mut why = "the ledger lists it, but its record was deleted".to_owned();
        for Signed { entry, key, time, .. } in entries {
            let Entry::Pruned { was } = entry else { continue };
            let is_the_runs = started.is_some_and(|started| started.key == *key) && self.accepts(key).is_ok();
            if is_the_runs || self.trusts(key) {
                let pruned = Some((time.clone(), was.clone()));
                return Verified { run: id.into(), key: Some(*key), pruned, ..Verified::default() };
            }
            why = format!("its record is gone, and the note that it was pruned is signed by another key, {key}");
        }
        Verified::broken(id, why)
    }
}
