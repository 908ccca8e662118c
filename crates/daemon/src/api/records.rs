//! A run's record and its evidence, from all of its chains on whatever node.

use std::fs::File;
use std::io::{self, Seek, Write};

use axum::extract::{Path, State};
use console::download;
use record::archive::{self, SealError};
use record::{Audit, Reader, Run, Verified, Verifier};
use tempfile::TempDir;

use super::handler::{Answer, NodeState, blocking, no_such_run};
use crate::entry::{ANONYMOUS, with_chains};
use crate::failure::Failure;
use crate::node::Node;

/// Each may read and write a whole record.
static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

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
    fn gather_run(&self, name: &str) -> Result<Gathered, Failure> {
        let (id, listed) = match name {
            ANONYMOUS => (self.own.row().id.clone(), vec![self.own.row().id.clone()]),
            _ => {
                let id = self.store.ever_named(name)?.ok_or_else(|| no_such_run(name))?.id;
                (id.clone(), self.store.chains(&id)?.into_iter().map(|chain| chain.id).collect())
            }
        };
        for (_, chain) in with_chains(&self.entries()).filter(|(entry, _)| entry.row().id == id) {
            chain.controller.recorder.sign();
        }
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
}

pub(super) async fn record(State(node): NodeState, Path(name): Path<String>) -> Answer {
    let turn = TURNS.acquire().await;
    blocking(move || {
        let (_turn, gathered) = (turn, node.gather_run(&name)?);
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
        Ok(download(file, "application/jsonl", &format!("doorward-{}.jsonl", gathered.id))?)
    })
    .await
}

pub(super) async fn evidence(State(node): NodeState, Path(name): Path<String>) -> Answer {
    let turn = TURNS.acquire().await;
    blocking(move || {
        let (_turn, Gathered { id, chains, missing, scratch }) = (turn, node.gather_run(&name)?);
        let verifier = Verifier::default();
        let held =
            chains.iter().filter_map(|chain| verifier.stored(chain)).map(|found| verifier.copy(&node.runs, found));
        let mut audit = Audit { runs: held.collect::<Result<_, _>>().map_err(Failure::unavailable)?, ledger: None };
        audit.hold_against_seals();
        let is_named = |chain: &String| audit.runs.iter().any(|Verified { run, .. }| run == chain);
        if let Some(chain) = missing.iter().find(|chain| !is_named(chain)) {
            return Err(Failure::conflict(format!(
                "no line of its chain {chain} is here\n    hint: if that has just begun on another node, ask again"
            )));
        }
        let path = scratch.path().join("evidence.zip");
        archive::seal_chains(&chains, &audit, &node.key, &path, None).map_err(|error| match error {
            SealError::Broken(_) | SealError::Pruned => {
                Failure::conflict(format!("it is not sealed into evidence, since {error}"))
            }
            _ => Failure::unavailable(error),
        })?;
        Ok(download(File::open(path)?, "application/zip", &format!("doorward-{id}.zip"))?)
    })
    .await
}
