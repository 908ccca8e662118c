//! Seals the chains that a daemon left open when it died.

use std::fs::File;
use std::io;
use std::sync::Arc;

use crate::chain::{Chain, Link};
use crate::{Entry, Event, FindError, Key, RecordSummary, Run, RunEnd, Runs, Verifier, Writer};

impl Runs {
    /// The chains of any daemon that are neither sealed nor being written.
    pub fn abandoned_chains(&self) -> Result<Vec<Run>, FindError> {
        let (listing, present) = self.listing(|signed| matches!(signed.entry, Entry::Sealed { .. }))?;
        let is_chain = |run: &Run| run.first_line().is_some_and(|first| first.start.node.is_some());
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
        let totals = RecordSummary::read(&chain.record(), found.bytes)?.totals;
        file.set_len(found.bytes)?;
        let end =
            Chain::at(file, found.bytes, found.lines, Link::parse(&found.head).ok_or(io::ErrorKind::InvalidData)?);
        let cause =
            format!("its node died, and its last {} lines were signed only afterwards", found.lines - found.signed);
        let (cause, goes_on) = (Some(cause), found.part_of.is_some());
        let last = Event::RunEnd(RunEnd { status: crate::FAILED.into(), cause, goes_on, totals, ..Default::default() });
        self.seal(Writer::continuing(end, chain.id.clone(), key.clone(), true), &last).map(|_| true)
    }
}
