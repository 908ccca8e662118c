//! A run's summary on the page of its GitHub Actions job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use config::{RunScope, text_variable};
use record::Delivery;

use crate::shared_state::SharedState;

const VARIABLE: &str = "GITHUB_STEP_SUMMARY";

/// Opened before the command starts, so that the run cannot put a link in its place.
pub(crate) struct JobPage(File);

impl JobPage {
    pub(crate) fn open(shared: &SharedState, run_scope: &RunScope) -> Option<Self> {
        let path = run_scope.places.working.join(text_variable(VARIABLE)?);
        shared.expect("summary", VARIABLE);
        open(&path, run_scope).map(Self).map_err(|error| report(shared, Err(error))).ok()
    }

    pub(crate) fn write(mut self, shared: &SharedState, markdown: io::Result<String>) {
        report(shared, markdown.and_then(|markdown| self.0.write_all(markdown.as_bytes())));
    }
}

fn report(shared: &SharedState, outcome: io::Result<()>) {
    shared.report(Delivery::new("summary", VARIABLE, outcome.err().map(|error| error.to_string())));
}

fn open(path: &Path, run_scope: &RunScope) -> io::Result<File> {
    let refused = || Err(io::Error::other("it is not a regular file, or is reached by a link that a run can write"));
    // An earlier run may have left a link there, or on the way there.
    let is_planted =
        |place: &Path| place.is_symlink() && place.parent().is_some_and(|folder| run_scope.can_write(folder));
    if path.ancestors().any(is_planted) || path.metadata().is_ok_and(|there| !there.is_file()) {
        return refused();
    }
    let file = File::options().append(true).create(true).open(path)?;
    let (opened, there) = (file.metadata()?, path.symlink_metadata()?);
    if !run_scope.can_write(path) || (opened.dev(), opened.ino()) == (there.dev(), there.ino()) {
        Ok(file)
    } else {
        refused()
    }
}
