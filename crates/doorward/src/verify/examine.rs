//! Finds what `verify` was asked about, and has it verified.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use record::archive::Archive;
use record::{Audit, FindError, PublicKey, Verifier};

use crate::database::DatabaseFlag;
use crate::output::unreadable;

/// The flags of `doorward verify`.
#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 intact and sealed, 1 broken, 3 intact but never sealed.")]
pub(crate) struct Arguments {
    /// A run, an evidence archive or a record's file; without it, every run
    #[arg(value_name = "RUN|FILE")]
    pub(super) target: Option<String>,
    /// Accept only this public key; give it again for each further one
    #[arg(long, value_name = "HEX")]
    pub(super) key: Vec<PublicKey>,
    /// Hold the record against the checkpoints in a witness's log
    #[arg(long, value_name = "FILE")]
    pub(super) witness: Vec<PathBuf>,
    /// Verify the copies in the index, and not the files
    #[arg(long)]
    index: bool,
    #[command(flatten)]
    pub(super) database: DatabaseFlag,
    /// Print the findings as JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Arguments {
    pub(super) fn is_about_the_index(&self) -> bool {
        self.index || self.database.is_given()
    }
}

pub(super) struct Examined {
    pub audit: Audit,
    /// Only an archive has a sealer.
    pub sealed_by: Option<PublicKey>,
    /// The required evidence that an archive lacks.
    pub missing: Vec<String>,
}

impl From<Audit> for Examined {
    fn from(audit: Audit) -> Self {
        Self { audit, sealed_by: None, missing: Vec::new() }
    }
}

impl From<Archive> for Examined {
    fn from(archive: Archive) -> Self {
        let audit = Audit { runs: [archive.chains, vec![archive.record]].concat(), ledger: None };
        Self { audit, sealed_by: archive.sealed_by, missing: archive.missing }
    }
}

pub(super) fn examine(
    arguments: &Arguments,
    places: Result<&config::Places, policy::UserError>,
    verifier: &Verifier,
    bar: &ProgressBar,
) -> anyhow::Result<Examined> {
    let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let (runs, target) = (places.clone().map(config::Places::runs), arguments.target.as_deref());
    if arguments.is_about_the_index() {
        let (runs, mut index) = (runs?, arguments.database.open(&places?.state)?);
        let chains = target.map(|wanted| arguments.database.find(&runs, &mut index, wanted)).transpose()?;
        show_progress(bar, None);
        return Ok(index.verify(verifier, chains.as_deref())?.into());
    }
    let Some(target) = target else {
        let runs = runs?;
        show_progress(bar, Some(runs.all()?.iter().map(|run| size(&run.record())).sum()));
        return Ok(verifier.all(&runs)?.into());
    };
    // A run goes before a file, since a run can make a file named `last`.
    let is_file = Path::new(target).exists() && target != "last";
    match runs.as_ref().map(|runs| (runs.find_listed(target), runs)) {
        Ok((Ok(run), runs)) => {
            show_progress(bar, Some(size(&run.record())));
            return Ok(verifier.whole(runs, &run)?.into());
        }
        _ if is_file => {}
        Ok((Err(FindError::Unknown(_)), _)) if target.contains(['/', '.']) => {
            bail!(
                "there is no file {target}, and no such run\n    hint: check the path; `doorward verify` alone takes every run"
            )
        }
        Ok((Err(error), _)) => return Err(error.into()),
        Err(error) => return Err(error.clone().into()),
    }
    let unreadable = unreadable(target.as_ref());
    let (mut file, mut start) = (File::open(target).map_err(&unreadable)?, Vec::new());
    (&file).take(1).read_to_end(&mut start).map_err(&unreadable)?;
    if start == b"{" && !target.ends_with(".zip") || target.ends_with(".jsonl") {
        show_progress(bar, Some(size(target.as_ref())));
        let found = verifier.records(BufReader::with_capacity(256 << 10, start.chain(file))).map_err(&unreadable)?;
        let held =
            found.into_iter().map(|found| if let Ok(runs) = &runs { verifier.copy(runs, found) } else { Ok(found) });
        let mut audit = Audit { runs: held.collect::<Result<_, _>>()?, ledger: None };
        audit.hold_against_seals();
        return Ok(audit.into());
    }
    file.rewind().with_context(|| format!("cannot read {target} as an archive, which must be a regular file"))?;
    show_progress(bar, record::archive::size_of_record(&file));
    Ok(verifier.archive(&file).into())
}

/// The bar draws itself only on a terminal.
fn show_progress(bar: &ProgressBar, total: Option<u64>) {
    let template = if total.is_some() { "verifying {wide_bar} {bytes} of {total_bytes}" } else { "verifying {bytes}" };
    ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
    total.inspect(|total| bar.set_length(*total));
}
