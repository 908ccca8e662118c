//! A run's summary on the page of its GitHub Actions job.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use record::Delivery;
use settings::Reach;

use super::{Desk, variable};

const VARIABLE: &str = "GITHUB_STEP_SUMMARY";

/// Opened before the command starts, so that the run cannot put a link in its place.
pub(super) struct JobPage(File);

impl JobPage {
    pub(super) fn open(desk: &Desk, reach: &Reach) -> Option<Self> {
        let path = reach.places.working.join(variable(VARIABLE)?);
        desk.expect("summary", VARIABLE);
        open(&path, reach).map(Self).map_err(|error| report(desk, Err(error))).ok()
    }

    pub(super) fn write(mut self, desk: &Desk, markdown: io::Result<String>) {
        report(desk, markdown.and_then(|markdown| self.0.write_all(markdown.as_bytes())));
    }
}

fn report(desk: &Desk, outcome: io::Result<()>) {
    desk.report(Delivery::new("summary", VARIABLE, outcome.err().map(|error| error.to_string())));
}

fn open(path: &Path, reach: &Reach) -> io::Result<File> {
    let refused = || Err(io::Error::other("it is not a regular file, or is reached by a link that a run can write"));
    // An earlier run may have left a link there, or on the way there.
    let is_planted = |place: &Path| place.is_symlink() && place.parent().is_some_and(|folder| reach.can_write(folder));
    if path.ancestors().any(is_planted) || path.metadata().is_ok_and(|there| !there.is_file()) {
        return refused();
    }
    let file = File::options().append(true).create(true).open(path)?;
    let (opened, there) = (file.metadata()?, path.symlink_metadata()?);
    if !reach.can_write(path) || (opened.dev(), opened.ino()) == (there.dev(), there.ino()) {
        Ok(file)
    } else {
        refused()
    }
}
