//! A run's record and its evidence, from all of its chains on whatever node.

use std::fs::File;
use std::io::{self, Seek, Write};

use record::archive::{self, SealError};
use record::{Audit, Reader, Run, Verified, Verifier};
use tempfile::TempDir;

use crate::caller::Caller;
use crate::entry::RunEntry;
use crate::failure::Failure;
use crate::node::Node;
use crate::tables::Stored;

struct Gathered {
    id: String,
    /// The oldest first.
    chains: Vec<Run>,
    /// Those that were listed, and of which no line is to be had.
    missing: Vec<String>,
    /// Holds the copies of other nodes' chains.
    scratch: TempDir,
}

impl Node {
    /// Their ids, the oldest first.
    pub(crate) fn chains_of(&self, entry: &RunEntry) -> Stored<Vec<String>> {
        let id = entry.row().id.clone();
        Ok(if entry.is_own { vec![id] } else { self.store.chains(&id)?.into_iter().map(|chain| chain.id).collect() })
    }

    /// Where each of these chains can be read: in the state folder, or else in a copy from the database below
    /// `holder`. `None` for one that neither has.
    pub(crate) fn gather(&self, chains: &[&str], holder: &Run) -> Stored<Vec<Option<Run>>> {
        let find = |id: &&str| {
            let Some((own, copy)) = self.runs.elsewhere(id).zip(holder.copy_of(id)) else { return Ok(None) };
            if own.record().exists() {
                return Ok(Some(own));
            }
            Ok((self.store.is_shared() && self.with_index(|index| index.copy_out(&copy))?).then_some(copy))
        };
        chains.iter().map(find).collect()
    }

    fn gather_run(&self, caller: &Caller, name: &str) -> Result<Gathered, Failure> {
        let entry = self.run_ever_named(caller, name)?;
        let (id, listed) = (entry.row().id.clone(), self.chains_of(&entry)?);
        entry.chain.get().inspect(|chain| _ = chain.controller.recorder.sign());
        let scratch = TempDir::with_prefix_in(".evidence", &self.places.state)?;
        let found = self.gather(
            &Vec::from_iter(listed.iter().map(String::as_str)),
            &Run { id: id.clone(), folder: scratch.path().into() },
        )?;
        let missing = listed.into_iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(id, _)| id).collect();
        match Vec::from_iter(found.into_iter().flatten()) {
            chains if chains.is_empty() => Err(Failure::absent(format!(
                "no line of the run {name} is here: it was pruned, or has just begun on another node"
            ))),
            chains => Ok(Gathered { id, chains, missing, scratch }),
        }
    }

    /// The run's id, and its chains one after another.
    pub(crate) fn record(&self, caller: &Caller, name: &str) -> Result<(String, File), Failure> {
        let gathered = self.gather_run(caller, name)?;
        let mut joined = io::BufWriter::new(tempfile::tempfile_in(gathered.scratch.path())?);
        for chain in &gathered.chains {
            // A busy run must not keep this going for ever.
            let (mut reader, mut left) = (Reader::open(&chain.record())?, chain.record().metadata()?.len());
            while left > 0
                && let Some(line) = reader.next_line()?
            {
                joined.write_all(&line.bytes).and_then(|()| joined.write_all(b"\n"))?;
                left = left.saturating_sub(line.bytes.len() as u64 + 1);
            }
        }
        let mut file = joined.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        Ok((gathered.id, file))
    }

    /// The run's id, and its archive.
    pub(crate) fn evidence(&self, caller: &Caller, name: &str) -> Result<(String, File), Failure> {
        let (Gathered { id, chains, missing, scratch }, verifier) =
            (self.gather_run(caller, name)?, Verifier::default());
        let held =
            chains.iter().filter_map(|chain| verifier.stored(chain)).map(|found| verifier.copy(&self.runs, found));
        let mut audit = Audit { runs: held.collect::<Result<_, _>>().map_err(Failure::unavailable)?, ledger: None };
        audit.hold_against_seals();
        let is_named = |chain: &String| audit.runs.iter().any(|Verified { run, .. }| run == chain);
        if let Some(chain) = missing.iter().find(|chain| !is_named(chain)) {
            return Err(Failure::conflict(format!(
                "no line of its chain {chain} is here\n    hint: if that has just begun on another node, ask again"
            )));
        }
        let path = scratch.path().join("evidence.zip");
        archive::seal_chains(&chains, &audit, self.keys().current(), &path, None).map_err(|error| match error {
            SealError::Broken(_) | SealError::Pruned => {
                Failure::conflict(format!("it is not sealed into evidence, since {error}"))
            }
            _ => Failure::unavailable(error),
        })?;
        Ok((id, File::open(path)?))
    }
}
