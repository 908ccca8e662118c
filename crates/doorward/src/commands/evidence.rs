//! `doorward evidence`

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::Places;
use export::Receipt;
use record::archive::{self, SealError};
use record::{Key, Runs, Verifier};

use crate::context::only_outside;
use crate::output::{inert, print, say, unreadable};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the public half of the key that signs your records
    Key,
    /// Write a run's record, policies and report into a signed zip
    #[command(after_help = "Exit status: 0 sealed, 1 the record is broken.")]
    Seal {
        /// An id, the start of one, a name, or `last`
        run: String,
        /// The zip to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Upload an archive to the signed URL in DOORWARD_EXPORT_URL, and print a receipt
    #[command(after_help = "Exit status: 0 uploaded, 1 the archive is broken or the upload failed.")]
    Export {
        /// An archive from `doorward evidence seal`
        file: PathBuf,
    },
}

impl Command {
    pub(crate) fn execute(&self) -> anyhow::Result<ExitCode> {
        only_outside("a run has neither the records nor the key", "do this outside")?;
        let places = Places::find()?;
        let state = &places.state;
        match self {
            Self::Key => print(Key::find_or_make(state)?.public()).map(|()| ExitCode::SUCCESS),
            Self::Seal { run, output } => seal(&places, run, output),
            Self::Export { file } => export(state, file),
        }
    }
}

fn seal(places: &Places, wanted: &str, output: &Path) -> anyhow::Result<ExitCode> {
    let (state, runs) = (&places.state, places.runs());
    let run = runs.find_listed(wanted)?;
    check_output(output)?;
    let (sealed, sha256) = match archive::seal(&runs, &run, &Key::find_or_make(state)?, output, None) {
        Err(error @ SealError::Broken(_)) => {
            say(format_args!("run {} is not sealed into evidence, since {error}", run.id));
            return Ok(ExitCode::FAILURE);
        }
        sealed => sealed.with_context(|| format!("cannot seal run {} into {}", run.id, output.display()))?,
    };
    if !sealed.record.sealed {
        say("the run is live or its supervisor died, so the archive holds the lines so far and verifies as unsealed");
    }
    if !sealed.missing.is_empty() {
        say(format_args!("required evidence is missing: {}", sealed.missing.join(", ")));
    }
    print(inert(&format!("{}: run {}, {} lines, sha256 {sha256}", output.display(), run.id, sealed.record.lines)))?;
    Ok(ExitCode::SUCCESS)
}

/// An earlier archive may be replaced. A mistyped name must not destroy any other file.
pub(crate) fn check_output(output: &Path) -> anyhow::Result<()> {
    if let Some(folder) = output.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        bail!("{} is not a folder\n    hint: make it, or give `--output` another place", folder.display());
    }
    if output.is_dir() {
        bail!("{} is a folder\n    hint: give `--output` a file's name, such as evidence.zip", output.display());
    }
    if output.symlink_metadata().is_ok_and(|there| there.is_file() && there.len() > 0)
        && archive::size_of_record(&File::open(output).map_err(unreadable(output))?).is_none()
    {
        bail!(
            "{} is there, and is no evidence archive\n    hint: remove it, or give `--output` another name",
            output.display()
        );
    }
    Ok(())
}

fn export(state: &Path, path: &Path) -> anyhow::Result<ExitCode> {
    let endpoint = export::export_endpoint()?;
    let file = File::open(path).map_err(unreadable(path))?;
    // The URL is good for one upload, which must not be spent on something else.
    let record = Verifier::default().archive(&file).record;
    if let Some(found) = &record.broken {
        say(format_args!("{} is not exported, since it is {found}", path.display()));
        return Ok(ExitCode::FAILURE);
    }
    let outcome = export::export(&file, &endpoint);
    let (delivery, runs) = (Receipt::delivery(&endpoint, &outcome), Runs::new(state));
    if runs.find_listed(&record.run).is_ok_and(|run| run.id == record.run) {
        let note = || anyhow::Ok(runs.note(&record.run, &delivery, &Key::find_or_make(state)?)?);
        note().unwrap_or_else(|error| say(format_args!("the ledger of runs could not be told of the export: {error}")));
    }
    let Ok(receipt) = outcome else {
        say(delivery);
        return Ok(ExitCode::FAILURE);
    };
    let mut receipt = serde_json::json!(receipt);
    receipt["run"] = record.run.into();
    print(receipt).map(|()| ExitCode::SUCCESS)
}
