//! The record of a daemon's client is one chain for each node and start. Each chain is a record of its
//! own, and the one that seals the run names the head of every other.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::chain::{Chain, Link};
use crate::id::is_id;
use crate::{Entry, Event, FindError, Key, RecordSummary, Run, RunEnd, Runs, Verifier, Writer};

impl Run {
    /// The id of the run of which it is one chain.
    pub fn part_of(&self) -> Option<String> {
        self.first_line()?.start.part_of
    }

    /// Where a sealing chain keeps its copy of one that another node wrote.
    pub fn copy_of(&self, chain: &str) -> Option<Self> {
        is_id(chain).then(|| Self { id: chain.into(), folder: self.folder.join("chains").join(chain) })
    }

    /// By the end of the file alone: only the seal and the totals come after a `goes_on`.
    fn seals_its_run(&self) -> io::Result<bool> {
        let file = crate::open_regular(&self.record())?;
        let size = file.metadata()?.len();
        let mut tail = vec![0; size.min(2048) as usize];
        file.read_exact_at(&mut tail, size.saturating_sub(2048))?;
        let has = |field: &str| memchr::memmem::find(&tail, field.as_bytes()).is_some();
        Ok(has(r#""kind":"checkpoint","seal":true"#) && !has(r#""goes_on":true"#))
    }

    pub fn copies(&self) -> Vec<Self> {
        let entries = std::fs::read_dir(self.folder.join("chains")).into_iter().flatten().flatten();
        entries.filter_map(|entry| self.copy_of(entry.file_name().to_str()?)).collect()
    }
}

impl Runs {
    /// All that is here of the run that `run` belongs to, the oldest first.
    pub fn chains_of(&self, run: &Run) -> Result<Vec<Run>, FindError> {
        let Some(whole) = run.part_of() else { return Ok(vec![run.clone()]) };
        let own = Vec::from_iter(self.all()?.into_iter().filter(|chain| chain.part_of().as_ref() == Some(&whole)));
        let all = own.iter().flat_map(Run::copies).chain(own.iter().cloned());
        Ok(self.oldest_first(BTreeMap::from_iter(all.map(|chain| (chain.id.clone(), chain))).into_values().collect()))
    }

    /// Every record that is here, once, with the copies of other nodes' chains.
    pub fn all_chains(&self) -> Result<Vec<Run>, FindError> {
        let own = self.all()?;
        let all = own.iter().flat_map(Run::copies).chain(own.iter().cloned());
        Ok(BTreeMap::from_iter(all.map(|chain| (chain.id.clone(), chain))).into_values().collect())
    }

    /// The daemons' runs that are not known here to be over, each with its chains in this state folder.
    pub fn unfinished(&self) -> Result<BTreeMap<String, Vec<Run>>, FindError> {
        let (listing, present) = self.listing(|signed| matches!(signed.entry, Entry::Ended { .. }))?;
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        for (whole, chain) in present.into_iter().filter_map(|chain| Some((chain.part_of()?, chain))) {
            runs.entry(whole).or_default().push(chain);
        }
        let shows_the_end =
            |chain: &Run| !listing.about(&chain.id).is_empty() || chain.seals_its_run().unwrap_or(false);
        runs.retain(|_, chains| !chains.iter().any(shows_the_end));
        Ok(runs)
    }

    /// The chains of any daemon that are neither sealed nor being written.
    pub fn abandoned_chains(&self) -> Result<Vec<Run>, FindError> {
        let (listing, present) = self.listing(|signed| matches!(signed.entry, Entry::Sealed { .. }))?;
        let is_chain = |run: &Run| run.first_line().is_some_and(|first| first.start.node.is_some());
        Ok(present
            .into_iter()
            .filter(|run| listing.about(&run.id).is_empty() && is_chain(run) && !run.is_live())
            .collect())
    }

    /// Returns false if there was nothing to do. It refuses a chain that is broken, or that none of `keys` began.
    pub fn recover(&self, chain: &Run, keys: &[Arc<Key>]) -> io::Result<bool> {
        let file = File::options().write(true).open(chain.record())?;
        if file.try_lock().is_err() {
            return Ok(false);
        }
        let verifier = Verifier { given: keys.iter().map(|key| key.public()).collect(), ..Verifier::default() };
        let found = verifier.stored(chain).ok_or(io::ErrorKind::NotFound)?;
        if let Some(broken) = found.broken {
            return Err(io::Error::other(format!("it is {broken}")));
        }
        if found.sealed {
            return Ok(false);
        }
        let key = keys.iter().find(|key| Some(key.public()) == found.key).ok_or(io::ErrorKind::InvalidData)?;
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
