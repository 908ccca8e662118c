//! What the tests and the benchmark share.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use record::{Event, Key, Run, Runs, Writer};

/// A run with only its first line.
pub(crate) fn begin(state: &Path) -> Result<(Runs, Run, Writer), Box<dyn Error>> {
    let start = Event::RunStart {
        format: record::FORMAT,
        doorward: env!("CARGO_PKG_VERSION"),
        name: None,
        command: &[],
        folder: "/",
        rung: "none",
        state: "unenforced",
        planned: &BTreeMap::new(),
        achieved: &BTreeMap::new(),
        labels: &BTreeMap::new(),
    };
    let runs = Runs::new(state);
    let (run, writer) = runs.begin(Arc::new(Key::find_or_make(state)?), false, &start)?;
    Ok((runs, run, writer))
}
