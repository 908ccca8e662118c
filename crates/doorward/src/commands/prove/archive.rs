//! Signs a manifest into an evidence archive.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use config::Places;
use record::protection::Manifest;
use record::{Event, Key, Run, RunEnd, RunStart, RunState, Runs, archive};

use crate::commands::evidence::check_output;
use crate::context::is_inside_a_run;
use crate::output::say;

/// Made before the trials, so that an error in the flags costs no wait.
pub(super) struct Sealer<'a> {
    output: &'a Path,
    key: Arc<Key>,
    run: Option<(Runs, Run)>,
}

impl<'a> Sealer<'a> {
    pub(super) fn new(output: &'a Path, run: Option<&str>) -> anyhow::Result<Self> {
        if is_inside_a_run() {
            bail!("a run has no key to sign with\n    hint: do this outside");
        }
        check_output(output)?;
        let state = Places::find()?.state;
        let runs = Runs::new(&state);
        let run = run.map(|wanted| runs.find_listed(wanted)).transpose()?.map(|run| (runs, run));
        Ok(Self { output, key: Key::find_or_make(&state)?.into(), run })
    }

    pub(super) fn seal(self, manifest: &Manifest) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let (runs, run) = self.run.map_or_else(|| own_run(scratch.path(), &self.key, manifest), Ok)?;
        let (_, sha256) = archive::seal_with(&runs, &run, &self.key, self.output, Some(manifest))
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
