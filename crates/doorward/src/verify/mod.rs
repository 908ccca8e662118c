//! `doorward verify`

mod examine;
mod report;

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use config::Places;
use examine::examine;
use indicatif::ProgressBar;
use record::{Audit, FindError, Key, PublicKey, State, Verified, Verifier, Witness};

use crate::database::DatabaseFlag;
use crate::output::{print, say, unreadable};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 intact and sealed, 1 broken, 3 intact but never sealed.")]
pub(crate) struct Arguments {
    /// A run, an evidence archive or a record's file; without it, every run
    #[arg(value_name = "RUN|FILE")]
    target: Option<String>,
    /// Accept only this public key; give it again for each further one
    #[arg(long, value_name = "HEX")]
    key: Vec<PublicKey>,
    /// Hold the record against the checkpoints in a witness's log
    #[arg(long, value_name = "FILE")]
    witness: Vec<PathBuf>,
    /// Verify the copies in the index, and not the files
    #[arg(long)]
    index: bool,
    #[command(flatten)]
    database: DatabaseFlag,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn is_about_the_index(&self) -> bool {
        self.index || self.database.is_given()
    }
}

pub(crate) fn verify(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let bar = ProgressBar::no_length();
    let (state, moved) = (Places::find().map(|places| places.state), bar.clone());
    let own = state.iter().filter(|_| arguments.key.is_empty()).find_map(|state| Key::find(state).map_err(say).ok()?);
    let verifier = Verifier {
        given: arguments.key.clone(),
        own: own.map(|key| key.public()),
        witness: read_witnesses(&arguments.witness)?,
        progress: Box::new(move |bytes| moved.inc(bytes)),
    };
    let examined = examine(arguments, state.as_deref().map_err(Clone::clone), &verifier, &bar);
    bar.finish_and_clear();
    let found = examined?;
    if found.audit.state() != State::Broken {
        require_something(&found.audit, arguments)?;
    }
    if arguments.json {
        print(report::as_json(&found, &verifier))?;
    } else {
        report::tell(&found, &verifier, arguments)?;
    }
    Ok(match found.audit.state() {
        State::Broken => 1,
        State::Unsealed => 3,
        State::Intact | State::Pruned => 0,
    }
    .into())
}

fn read_witnesses(logs: &[PathBuf]) -> anyhow::Result<Option<Witness>> {
    let mut witness = Witness::default();
    for log in logs {
        let read = File::open(log).and_then(|file| witness.read(BufReader::new(file)));
        if read.map_err(unreadable(log))? == 0 {
            bail!(
                "{} holds no checkpoint\n    hint: give the witness's log as plain text, as `journalctl -t doorward` prints it",
                log.display()
            );
        }
    }
    Ok((!logs.is_empty()).then_some(witness))
}

/// To have checked nothing is no success.
fn require_something(audit: &Audit, arguments: &Arguments) -> anyhow::Result<()> {
    match &audit.runs[..] {
        [] if arguments.is_about_the_index() => {
            bail!("the index holds no such run\n    hint: `doorward log index` brings it up to date")
        }
        [] => Err(FindError::NoRuns.into()),
        [Verified { run, pruned: Some((time, was)), .. }] if arguments.target.is_some() => {
            bail!("run {run} was pruned at {time}, and was {was} then")
        }
        runs if !arguments.witness.is_empty() && runs.iter().all(|run| run.witnessed.is_none()) => {
            bail!(
                "the witness has no checkpoint of what was verified\n    hint: give the part of its log from the time of the run"
            )
        }
        _ => Ok(()),
    }
}
