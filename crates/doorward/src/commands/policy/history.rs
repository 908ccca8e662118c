//! What `policy suggest` and `policy replay` read from the records.

use anyhow::Context;
use config::Places;
use mcp::PastCalls;
use record::{History, Runs};

pub(super) fn read_history(runs: &[String], places: &Places) -> anyhow::Result<(History, PastCalls)> {
    let (mut history, mut calls) = (History::default(), PastCalls::default());
    let stored = Runs::new(&places.state);
    for wanted in runs {
        // A run that a daemon served has a chain for each time that it was taken up.
        for chain in stored.chains_of(&stored.find(wanted)?)? {
            let record = chain.record();
            history.add(&record, u64::MAX).with_context(|| format!("cannot read {}", record.display()))?;
            calls.add(&record, places)?;
        }
    }
    Ok((history, calls))
}

pub(super) fn other_calls(calls: &PastCalls) -> String {
    format!("{} of the tool calls, which another guard refused or another run judged", calls.others)
}
