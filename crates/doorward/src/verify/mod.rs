//! `doorward verify`

mod examine;
mod report;

pub(crate) use examine::Arguments;

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use config::Places;
use indicatif::ProgressBar;
use record::{Audit, FindError, Key, State, Verified, Verifier, Witness};

use self::examine::examine;
use crate::output::{print, say, unreadable};

pub(crate) fn verify(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let bar = ProgressBar::no_length();
    let (places, moved) = (Places::find(), bar.clone());
    let own = places.iter().filter(|_| arguments.key.is_empty()).find_map(|it| Key::own(&it.state).map_err(say).ok());
    let verifier = Verifier {
        given: arguments.key.clone(),
        own: own.unwrap_or_default(),
        witness: read_witnesses(&arguments.witness)?,
        progress: Box::new(move |bytes| moved.inc(bytes)),
    };
    let examined = examine(arguments, places.as_ref().map_err(Clone::clone), &verifier, &bar);
    bar.finish_and_clear();
    let found = examined?;
    if found.audit.state() != State::Broken {
        require_something(&found.audit, arguments)?;
    }
    if arguments.json {
        print(report::as_json(&found, &verifier))?;
    } else {
        report::print_findings(&found, &verifier, arguments)?;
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
