//! `doorward log` with a filter. It only reads a server, and follows the files with no lock that others need.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use record::{FindError, Run, Runs};
use store::index::{Filter, Index, Progress};

use super::printer::{Format, Printer};
use crate::database::{DatabaseFlag, open_for_search};
use crate::output::say;

pub(super) fn search(
    database: &DatabaseFlag,
    wanted: Option<&str>,
    follow: bool,
    state: &Path,
    filter: Filter,
    format: Format,
) -> anyhow::Result<()> {
    let runs = Runs::new(state);
    // With only the variable set, a run that is wholly here is read from its file, as it is without a filter.
    let local = wanted.filter(|_| database.is_server() && !database.is_given()).and_then(|it| runs.find(it).ok());
    let local = local.filter(|run| run.part_of().is_none());
    let is_server = database.is_server() && local.is_none();
    let mut index = match local {
        Some(run) => private_index(&[run])?,
        None if is_server => database.open(state)?,
        None => open_for_search(state)?.map_or_else(|| private_index(&runs.all()?), Ok)?,
    };
    let chains = wanted.map(|wanted| database.find(&runs, &mut index, wanted)).transpose()?;
    let filter = Filter { runs: chains.unwrap_or_default(), ..filter };
    if is_server && let outdated @ 1.. = index.outdated(&searched(&runs, &filter)?)? {
        say(format_args!(
            "the database lacks lines of {outdated} of this machine's runs\n    \
             hint: if they belong there, `doorward log index` uploads them"
        ));
    }
    // Made before the first search, so that no line falls between the two.
    let mut continuation = (follow && !is_server).then(|| index.continuation()).transpose()?;
    let (mut printer, mut progress) = (Printer::new(format, filter.runs.is_empty())?, Progress::default());
    let mut may_be_more = follow;
    loop {
        index.search(&filter, &mut progress, |line| printer.line(line)).context("cannot search the index")?;
        printer.flush()?;
        if !may_be_more {
            return Ok(());
        }
        index = continuation.take().unwrap_or(index);
        // Asked before the pause, so that the lines written just before the end are not missed.
        may_be_more = filter.runs.is_empty() || searched(&runs, &filter)?.iter().any(Run::is_live);
        std::thread::sleep(Duration::from_millis(250));
        if !is_server {
            index.advance(&searched(&runs, &filter)?).context("cannot read the records")?;
        }
    }
}

fn private_index(runs: &[Run]) -> anyhow::Result<Index> {
    Index::private().and_then(|mut index| index.advance(runs).map(|()| index)).context("cannot read the records")
}

fn searched(runs: &Runs, filter: &Filter) -> Result<Vec<Run>, FindError> {
    if filter.runs.is_empty() { runs.all() } else { Ok(filter.runs.iter().map(|id| runs.run(id.clone())).collect()) }
}
