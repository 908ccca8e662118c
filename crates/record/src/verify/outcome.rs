//! What verifying found.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::chain::Link;
use crate::transcript::TranscriptHead;
use crate::{ChainHead, Delivery, PublicKey};

policy::words!(
    /// From best to worst.
    pub State { Pruned "pruned", Intact "intact", Unsealed "unsealed", Broken "broken" }
);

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
    /// The most of its transcript that a line vouches for.
    #[serde(skip)]
    pub transcript: Option<TranscriptHead>,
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

    fn hold_against(&mut self, named: &ChainHead, seal: &Self) {
        let (lines, by) = (named.lines, &seal.run);
        if self.pruned.is_some() {
            return;
        }
        self.goes_on &= !seal.sealed || seal.broken.is_some();
        if self.lines < lines {
            self.fail(Break::at(self.lines + 1, format!("the seal {by} names {lines} lines, so the chain was cut")));
        } else if self.lines == lines && self.head != named.head || self.lines > lines && named.sealed {
            self.fail(Break::at(lines, format!("the seal {by} names another head, so the chain was rewritten")));
        } else if self.lines > lines && self.key != seal.key {
            // A node that came back has signed the rest, and so vouches for all of it.
            self.fail(Break::at(lines + 1, format!("it goes on beyond the seal {by}, under another key")));
        }
    }
}

impl Audit {
    /// The worst of its runs' and the ledger's.
    pub fn state(&self) -> State {
        let ledger = if self.ledger.is_some() { State::Broken } else { State::Intact };
        self.runs.iter().map(Verified::state).fold(ledger, State::max)
    }

    pub(super) fn absent_chains(&self) -> Vec<String> {
        let named = self.runs.iter().flat_map(|run| &run.chains);
        named.filter(|named| !self.runs.iter().any(|run| run.run == named.run)).map(|named| named.run.clone()).collect()
    }

    /// Holds each chain against the head that its run's seal names.
    pub fn hold_against_seals(&mut self) {
        let places = BTreeMap::from_iter(self.runs.iter().enumerate().map(|(place, run)| (run.run.clone(), place)));
        let seals = Vec::from_iter(self.runs.iter().filter(|run| !run.chains.is_empty()).cloned());
        for (seal, named) in seals.iter().flat_map(|seal| seal.chains.iter().map(move |named| (seal, named))) {
            match places.get(&named.run) {
                Some(&place) => self.runs[place].hold_against(named, seal),
                // Its node died before any line had reached the database.
                None if named.lines == 0 => self.runs.push(Verified { run: named.run.clone(), ..Verified::default() }),
                None => self
                    .runs
                    .push(Verified::broken(&named.run, format!("the seal {} names it, but it is missing", seal.run))),
            }
        }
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
