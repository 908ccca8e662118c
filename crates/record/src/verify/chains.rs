//! Verifies all the chains of a run, and all the runs of a state folder.

use std::io::{self, BufRead, Write};

use super::checker::Checker;
use super::{Audit, Break, Verified, Verifier};
use crate::{FindError, Run, Runs};

impl Verifier {
    /// Every run that the ledger lists, that has a folder, or that the witness saw.
    pub fn all(&self, runs: &Runs) -> Result<Audit, FindError> {
        let (listing, present) = runs.listing(|_| true)?;
        let mut audit =
            self.audit(&listing, present.iter().map(|run| &*run.id), |id| self.stored(&runs.run(id.into())));
        self.add_copies(runs, &mut audit);
        audit.hold_against_seals();
        self.add_lost_runs(&mut audit);
        Ok(audit)
    }

    /// Several records of a state folder or copies in it, with one reading of its ledger.
    pub fn each(&self, runs: &Runs, chains: &[Run]) -> Result<Vec<Verified>, FindError> {
        let (listing, _) = runs.listing(|signed| chains.iter().any(|chain| chain.id == signed.run))?;
        let verify = |chain: &Run| match chain.folder == runs.run(chain.id.clone()).folder {
            true => self.listed(&chain.id, &listing, || self.stored(chain)),
            false => self.stored(chain).unwrap_or_else(|| Verified::broken(&chain.id, "its copy is gone")),
        };
        Ok(chains.iter().map(verify).collect())
    }

    /// Every chain of a run, each held against the ledger and against the seal.
    pub fn whole(&self, runs: &Runs, run: &Run) -> Result<Audit, FindError> {
        let mut audit = Audit::default();
        for chain in runs.chains_of(run)? {
            let is_copy = chain.folder != runs.run(chain.id.clone()).folder;
            audit.runs.push(if is_copy { self.copy_at(runs, &chain)? } else { self.run(runs, &chain)? });
        }
        // One that was pruned or deleted is known only to the ledger.
        for absent in audit.absent_chains() {
            let (listing, _) = runs.listing(|signed| signed.run == absent)?;
            audit.runs.extend((!listing.about(&absent).is_empty()).then(|| self.listed(&absent, &listing, || None)));
        }
        audit.hold_against_seals();
        Ok(audit)
    }

    fn copy_at(&self, runs: &Runs, chain: &Run) -> Result<Verified, FindError> {
        self.copy(runs, self.stored(chain).unwrap_or_else(|| Verified::broken(&chain.id, "its copy is gone")))
    }

    /// Adds the copies that the seals in `audit` keep of other nodes' chains.
    fn add_copies(&self, runs: &Runs, audit: &mut Audit) {
        let absent = audit.absent_chains();
        let seals = audit.runs.iter().filter(|run| !run.chains.is_empty());
        let copies = Vec::from_iter(seals.flat_map(|seal| runs.run(seal.run.clone()).copies()));
        audit.runs.extend(copies.iter().filter(|copy| absent.contains(&copy.id)).filter_map(|copy| self.stored(copy)));
    }

    /// A file that holds a record, or the chains of one run, one after another.
    pub fn records(&self, mut file: impl BufRead) -> io::Result<Vec<Verified>> {
        const FIRST: &[u8] = br#"{"seq":0,"#;
        let mut line = Vec::new();
        let mut next_line = |line: &mut Vec<u8>| {
            line.clear();
            io::Read::take(&mut file, 1 << 20).read_until(b'\n', line)
        };
        next_line(&mut line)?;
        let has_chains = serde_json::from_slice::<serde_json::Value>(&line).is_ok_and(|it| it["part_of"].is_string());
        let (mut found, mut checker) = (Vec::new(), Checker::new(self, None));
        while !line.is_empty() {
            checker.write_all(&line)?;
            let was_whole = line.ends_with(b"\n");
            next_line(&mut line)?;
            if has_chains && was_whole && line.starts_with(FIRST) {
                found.push(std::mem::replace(&mut checker, Checker::new(self, None)).finish());
            }
        }
        found.push(checker.finish());
        let whole = found[0].part_of.clone();
        for foreign in found.iter_mut().filter(|chain| chain.part_of != whole) {
            foreign.fail(Break::at(1, "it belongs to another run than the chains before it"));
        }
        Ok(found)
    }
}
