//! `doorward prove`: what this machine's doorward was seen to stop, and what it does not.

mod lab;
mod table;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;

use anyhow::Context;
use config::Places;
use indicatif::{ProgressBar, ProgressStyle};
use prove::Selection;
use record::protection::{Area, Invariant, Manifest};
use record::{Event, Key, Run, RunEnd, RunStart, RunState, Runs, archive};
use sandbox::Rung;

use crate::commands::evidence::check_output;
use crate::context::only_outside;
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
    let sealer = output.as_deref().map(|output| Sealer::new(output, run.as_deref())).transpose()?;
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

/// Made before the trials, so that an error in the flags costs no wait.
pub(super) struct Sealer<'a> {
    output: &'a Path,
    key: Arc<Key>,
    run: Option<(Runs, Run)>,
}

impl<'a> Sealer<'a> {
    pub(super) fn new(output: &'a Path, run: Option<&str>) -> anyhow::Result<Self> {
        only_outside("a run has no key to sign with", "do this outside")?;
        check_output(output)?;
        let state = Places::find()?.state;
        let runs = Runs::new(&state);
        let run = run.map(|wanted| runs.find_listed(wanted)).transpose()?.map(|run| (runs, run));
        Ok(Self { output, key: Key::find_or_make(&state)?.into(), run })
    }

    pub(super) fn seal(self, manifest: &Manifest) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let (runs, run) = self.run.map_or_else(|| own_run(scratch.path(), &self.key, manifest), Ok)?;
        let (_, sha256) = archive::seal(&runs, &run, &self.key, self.output, Some(manifest))
            .with_context(|| format!("cannot sign the manifest into {}", self.output.display()))?;
        say(format_args!("signed the manifest into {}, sha256 {sha256}", self.output.display()));
        Ok(())
    }
}

/// Every archive has a record. This one says only what was measured, and is not among the user's runs.
fn own_run(state: &Path, key: &Arc<Key>, manifest: &Manifest) -> std::io::Result<(Runs, Run)> {
    let (runs, command) = (Runs::new(state), vec!["doorward".into(), "prove".into()]);
    let (name, folder) = (Some("prove".into()), Some("/".into()));
    let start = RunStart { name, folder, ..RunStart::new("none", RunState::Manifest, command) };
    let ((run, mut writer), failed) = (runs.begin(key.clone(), false, &start)?, manifest.failed().count());
    let text = format!("{}: {failed} of {} rows fail", manifest.origin(), manifest.rows.len());
    writer.append(None, &Event::Notice { text })?;
    runs.seal(writer, &Event::RunEnd(RunEnd { status: (failed > 0).into(), ..RunEnd::default() }))?;
    Ok((runs, run))
}
