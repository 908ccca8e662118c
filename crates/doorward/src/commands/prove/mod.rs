//! `doorward prove`: what this machine's doorward was seen to stop, and what it does not.

mod archive;
mod lab;
mod table;

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use indicatif::{ProgressBar, ProgressStyle};
use prove::Selection;
use record::protection::{Area, Invariant, Manifest};
use sandbox::Rung;

use crate::flags::parse_rung;
use crate::output::{print, say};

pub(crate) use lab::{LabArguments, lab};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 no planned claim fails, 1 one does.")]
pub(crate) struct Arguments {
    /// Only this area: network, sdk, degraded_mode, mcp, devtool_launch, host_action, identity, credentials or platform
    #[arg(long, value_delimiter = ',')]
    area: Vec<Area>,
    /// Try everything on this rung, and leave the others' rows out: netns, seccomp or seatbelt
    #[arg(long, value_parser = parse_rung)]
    rung: Option<Rung>,
    /// Only the rows of this invariant, from I1 to I10
    #[arg(long, value_delimiter = ',')]
    invariant: Vec<Invariant>,
    /// Only this row, with all that its trial and its control observed
    #[arg(long, value_name = "ID")]
    row: Vec<String>,
    /// Print the manifest as JSON
    #[arg(long)]
    json: bool,
    /// Print the manifest as a page of Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Also sign the manifest into this evidence archive, with your key
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// With --output: put this run's evidence in the archive too
    #[arg(long, requires = "output")]
    run: Option<String>,
}

pub(crate) fn prove(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { area, rung, invariant, row, json, markdown, output, run } = arguments;
    let sealer = output.as_deref().map(|output| archive::Sealer::new(output, run.as_deref())).transpose()?;
    let selection = Selection { areas: area.clone(), invariants: invariant.clone(), rows: row.clone(), rung: *rung };
    let manifest = measure(&selection, false)?;
    print(match (json, markdown) {
        (true, _) => serde_json::to_string(&manifest)?,
        (_, true) => manifest.markdown().trim_end().into(),
        _ => table::of(&manifest, !row.is_empty()),
    })?;
    if *json || *markdown {
        table::failures(&manifest).iter().for_each(say);
    }
    sealer.map_or(Ok(()), |sealer| sealer.seal(&manifest))?;
    Ok(u8::from(manifest.failed().next().is_some()).into())
}

/// Progress is a bar on a terminal, and elsewhere a line for each quarter, unless it is to be `terse`.
pub(crate) fn measure(selection: &Selection, terse: bool) -> anyhow::Result<Manifest> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("trying {wide_bar} {pos} of {len}")?);
    let manifest = prove::measure(selection, commit(), |done, all| {
        bar.set_length(all as u64);
        bar.inc(done.min(1) as u64);
        if bar.is_hidden() && !terse && (done == 0 || 4 * done / all > 4 * (done - 1) / all) {
            say(format_args!("{done} of {all} rows are done"));
        }
    });
    bar.finish_and_clear();
    manifest
}

/// A release build is told its commit. A debug build asks its checkout, so that no commit has it linked anew.
fn commit() -> String {
    let of_checkout = || {
        let mut git = Command::new("git");
        let done = git.args(["rev-parse", "--verify", "HEAD"]).current_dir(option_env!("DOORWARD_CHECKOUT")?);
        let done =
            done.env_remove("GIT_DIR").stdin(Stdio::null()).output().ok().filter(|done| done.status.success())?;
        Some(String::from_utf8_lossy(&done.stdout).trim().to_owned())
    };
    option_env!("DOORWARD_COMMIT").map(str::to_owned).or_else(of_checkout).unwrap_or_else(|| "unknown".into())
}
