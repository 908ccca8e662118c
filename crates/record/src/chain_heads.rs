//! The record of a daemon's client is one chain for each node and start. Each chain is a record of its
//! own, and the one that seals the run names the head of every other.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::runs::is_id;
use crate::verify::Checker;
use crate::{Audit, Break, Entry, FindError, Run, Runs, Verified, Verifier};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainHead {
    pub run: String,
    pub node: String,
    pub lines: u64,
    /// The hash of the last of those lines.
    pub head: String,
    /// False if its node died, and so may have more of it.
    pub sealed: bool,
}

impl Run {
    /// The id of the run of which it is one chain.
    pub fn part_of(&self) -> Option<String> {
        let [part_of] = self.first(["part_of"]);
        part_of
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

    fn copies(&self) -> Vec<Self> {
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
}

impl Verifier {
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
    pub(crate) fn add_copies(&self, runs: &Runs, audit: &mut Audit) {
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
        for stranger in found.iter_mut().filter(|chain| chain.part_of != whole) {
            stranger.fail(Break::at(1, "it belongs to another run than the chains before it"));
        }
        Ok(found)
    }
}

impl Audit {
    fn absent_chains(&self) -> Vec<String> {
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

impl Verified {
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
