//! Seals the chains that a daemon left open when it died.

use std::fs::File;
use std::io;
use std::sync::Arc;

use serde_json::Value;

use crate::chain::{Chain, Link};
use crate::reader::each_line;
use crate::{Entry, Event, FindError, Key, Run, Runs, Totals, Verifier, Writer};

impl Runs {
    /// The chains of any daemon that are neither sealed nor being written.
    pub fn abandoned_chains(&self) -> Result<Vec<Run>, FindError> {
        let (listing, present) = self.listing(|signed| matches!(signed.entry, Entry::Sealed { .. }))?;
        let is_chain = |run: &Run| run.first(["node"]) != [None];
        Ok(present
            .into_iter()
            .filter(|run| listing.about(&run.id).is_empty() && is_chain(run) && !run.is_live())
            .collect())
    }

    /// Returns false if there was nothing to do. It refuses a chain that is broken, or that another key began.
    pub fn recover(&self, chain: &Run, key: &Arc<Key>) -> io::Result<bool> {
        let file = File::options().write(true).open(chain.record())?;
        if file.try_lock().is_err() {
            return Ok(false);
        }
        let verifier = Verifier { given: vec![key.public()], ..Verifier::default() };
        let found = verifier.stored(chain).ok_or(io::ErrorKind::NotFound)?;
        if let Some(broken) = found.broken {
            return Err(io::Error::other(format!("it is {broken}")));
        }
        if found.sealed {
            return Ok(false);
        }
        let totals = totals_of(chain, found.bytes)?;
        file.set_len(found.bytes)?;
        let end =
            Chain::at(file, found.bytes, found.lines, Link::parse(&found.head).ok_or(io::ErrorKind::InvalidData)?);
        let cause =
            format!("its node died, and its last {} lines were signed only afterwards", found.lines - found.signed);
        let last = Event::ChainEnd {
            status: crate::FAILED.into(),
            cause,
            goes_on: found.part_of.is_some(),
            chains: Vec::new(),
            totals,
        };
        self.seal(Writer::continuing(end, chain.id.clone(), key.clone(), true), &last).map(|_| true)
    }
}

fn totals_of(chain: &Run, bytes: u64) -> io::Result<Totals> {
    let mut totals = Totals::default();
    each_line(&chain.record(), bytes, |line, facts| {
        let line: Value = serde_json::from_slice(line).unwrap_or_default();
        let number = |key: &str| line[key].as_u64();
        match &*facts.kind {
            "connect" | "request" if facts.verdict == "deny" && line["enforced"] == true => {
                totals.refusals += number("count").unwrap_or(1)
            }
            "connect" => totals.connections += 1,
            "request" => totals.requests += 1,
            "close" => {
                totals.sent += number("sent").unwrap_or(0);
                totals.received += number("received").unwrap_or(0);
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(totals)
}
