//! Says of a record whether it is intact, unsealed or broken: by its own chain and signatures, by the
//! ledger of runs, and by a witness.

mod lines;
mod seen;
mod witness;

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, BufReader};

pub use lines::Checker;
use serde::Serialize;
pub use witness::Witness;

use crate::chain::Link;
use crate::open_regular;
use crate::{ChainHead, Delivery, Entry, FindError, Listing, PublicKey, Run, Runs, Signed};

pub struct Verifier {
    /// If there are any, nothing may be signed by another key.
    pub given: Vec<PublicKey>,
    /// The key that this user signs with.
    pub own: Option<PublicKey>,
    pub witness: Option<Witness>,
    /// Is told of each further number of bytes that were read.
    pub progress: Box<dyn Fn(u64) + Send + Sync>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Pruned,
    Intact,
    Unsealed,
    Broken,
}

#[derive(Clone, Debug, Serialize)]
pub struct Break {
    /// From 1.
    pub line: Option<u64>,
    pub why: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verified {
    pub run: String,
    /// How many lines hold together.
    pub lines: u64,
    /// How many of them a signature covers.
    pub signed: u64,
    pub sealed: bool,
    pub key: Option<PublicKey>,
    /// The hash of the last of those lines.
    pub head: String,
    /// The last line that the witness saw too.
    pub witnessed: Option<u64>,
    pub broken: Option<Break>,
    /// When it was pruned, and what it was then.
    pub pruned: Option<(String, String)>,
    /// What failed after the seal.
    pub failures: Vec<Delivery>,
    /// The run of which it is one chain, if that is a client of a daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) part_of: Option<String>,
    /// The chain is sealed, and no seal of its whole run is known to name it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub goes_on: bool,
    /// The run's other chains, if this one seals it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) chains: Vec<ChainHead>,
    #[serde(skip)]
    pub(crate) bytes: u64,
    #[serde(skip)]
    pub(crate) first_checkpoint: Option<Link>,
}

/// Every run of a ledger.
#[derive(Default, Serialize)]
pub struct Audit {
    pub runs: Vec<Verified>,
    /// Where the ledger itself is broken.
    pub ledger: Option<Break>,
}

impl Default for Verifier {
    fn default() -> Self {
        Self { given: Vec::new(), own: None, witness: None, progress: Box::new(|_| ()) }
    }
}

impl Verifier {
    /// One run, held against the ledger.
    pub fn run(&self, runs: &Runs, run: &Run) -> Result<Verified, FindError> {
        // The ledger is read first: it hears of a seal only after the record has it.
        let (listing, _) = runs.listing(|signed| signed.run == run.id)?;
        Ok(self.listed(&run.id, &listing, || self.stored(run)))
    }

    /// A record that was read from some file, held against the ledger if that lists its run.
    pub fn copy(&self, runs: &Runs, found: Verified) -> Result<Verified, FindError> {
        let (id, (listing, _)) = (found.run.clone(), runs.listing(|signed| signed.run == found.run)?);
        Ok(if listing.about(&id).is_empty() { found } else { self.listed(&id, &listing, || Some(found)) })
    }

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

    /// A record on its own, if there is one. Without the ledger, one that was cut cannot be told from one
    /// never sealed.
    pub fn stored(&self, run: &Run) -> Option<Verified> {
        let mut checker = Checker::new(self, Some(&run.id));
        let check = |file| io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut checker);
        match open_regular(&run.record()).and_then(check) {
            Ok(_) => Some(checker.finish()),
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
        if let Some(forged) = entries.iter().find(|signed| !signed.is_genuine()) {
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

    fn trusts(&self, key: &PublicKey) -> bool {
        if self.given.is_empty() { self.own == Some(*key) } else { self.given.contains(key) }
    }

    pub(crate) fn accepts(&self, key: &PublicKey) -> Result<(), String> {
        match self.given.is_empty() || self.given.contains(key) {
            true => Ok(()),
            false => Err(format!("signed by {key}, which is not the key that was given")),
        }
    }

    /// The witness's copies of a run's checkpoints, the first one last.
    fn witnessed(&self, run: &str) -> Vec<&witness::Witnessed> {
        let copies = self.witness.iter().filter_map(|witness| witness.runs.get(run)).flatten();
        let mut copies = Vec::from_iter(copies.filter(|copy| self.accepts(&copy.key).is_ok()));
        copies.sort_by_key(|copy| std::cmp::Reverse(copy.seq));
        copies
    }
}

impl Verified {
    pub(crate) fn broken(run: &str, why: impl Into<String>) -> Self {
        Self { run: run.into(), broken: Some(Break::whole(why)), ..Self::default() }
    }

    /// The first break is the one that is told.
    pub fn fail(&mut self, found: Break) {
        self.broken.get_or_insert(found);
    }

    pub fn state(&self) -> State {
        match self {
            Self { broken: Some(_), .. } => State::Broken,
            Self { pruned: Some(_), .. } => State::Pruned,
            Self { sealed: true, goes_on: false, .. } => State::Intact,
            Self { .. } => State::Unsealed,
        }
    }
}

impl Audit {
    /// The worst of its runs' and the ledger's.
    pub fn state(&self) -> State {
        let ledger = if self.ledger.is_some() { State::Broken } else { State::Intact };
        self.runs.iter().map(Verified::state).fold(ledger, State::max)
    }
}

impl Break {
    pub fn at(line: u64, why: impl Into<String>) -> Self {
        Self { line: Some(line), why: why.into() }
    }

    pub fn whole(why: impl Into<String>) -> Self {
        Self { line: None, why: why.into() }
    }
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "broken at line {line}: {}", self.why),
            None => write!(f, "broken: {}", self.why),
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["pruned", "intact", "unsealed", "broken"][*self as usize])
    }
}
