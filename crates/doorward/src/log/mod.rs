//! `doorward log`

mod filters;
mod printer;
mod prune;
mod retention;
mod timeline;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use config::Places;
use record::{Entry, FindError, Reader, Run, Runs};
use store::index::{Filter, Index, Progress};

use self::filters::Filters;

pub(crate) use self::printer::csv_row;
use self::printer::{Format, Printer};
pub(crate) use self::retention::prune_when_due;
use crate::context::records_are_outside;
use crate::database::{DatabaseFlag, open_for_search};
use crate::output::{print, say};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// An id, the start of one, a name, or `last`; without it the last run, or with a filter all runs
    run: Option<String>,
    /// Search all runs, even with no filter
    #[arg(long, conflicts_with = "run")]
    all: bool,
    /// Print the record's own lines
    #[arg(long)]
    json: bool,
    /// Print a table for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print a row for each line of the record, as a search does, and not the timeline
    #[arg(long, conflicts_with_all = ["json", "csv"])]
    table: bool,
    /// Print only the last N lines, or with --follow begin with them
    #[arg(long, short = 'n', value_name = "N")]
    lines: Option<usize>,
    /// Go on until the run ends; across runs, until interrupted
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    database: DatabaseFlag,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Remove old runs, and leave a signed note of each
    Prune(prune::Arguments),
    /// Bring the index up to date with the records
    Index {
        /// Read every record again
        #[arg(long)]
        rebuild: bool,
        #[command(flatten)]
        database: DatabaseFlag,
    },
}

pub(crate) fn log(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    records_are_outside()?;
    let places = Places::find()?;
    let (state, runs, filter) = (&places.state, places.runs(), arguments.filters.filter());
    let format = match (arguments.json, arguments.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Table,
    };
    match &arguments.command {
        Some(Command::Prune(arguments)) => return prune::prune(arguments, &places),
        Some(Command::Index { rebuild, database }) => {
            let lines = database.update(state, *rebuild)?;
            print(format_args!("the index is up to date; {lines} lines were read"))?;
        }
        None if filter == Filter::default() && !arguments.all && !arguments.database.is_given() => {
            let run = runs.find(arguments.run.as_deref().unwrap_or("last"))?;
            let is_timeline = format == Format::Table && !arguments.table && arguments.lines.is_none();
            let mut printer =
                Printer::new(if is_timeline { Format::Timeline } else { format }, false, arguments.lines)?;
            for chain in runs.chains_of(&run)? {
                show(&chain, arguments.follow, &mut printer)?;
                report_late_failures(&runs, &chain);
            }
            printer.catch_up()?;
        }
        None => {
            let Arguments { database, run, follow, lines, .. } = arguments;
            search(database, run.as_deref(), *follow, &places, filter, (format, *lines))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// One whole record, straight from its file.
fn show(run: &Run, follow: bool, printer: &mut Printer) -> anyhow::Result<()> {
    let unreadable = || format!("cannot read {}", run.record().display());
    let mut reader = Reader::open(&run.record()).with_context(unreadable)?;
    loop {
        // Asked first, so that the lines written just before the end are not missed.
        let more_may_come = follow && reader.is_live();
        while let Some(line) = reader.next_line().with_context(unreadable)? {
            printer.line(&line.bytes)?;
        }
        if !more_may_come {
            return Ok(printer.flush()?);
        }
        printer.catch_up()?;
        std::thread::sleep(printer.pause());
    }
}

/// What failed after the seal is in the ledger. If that cannot be read, `verify` says so.
fn report_late_failures(runs: &Runs, run: &Run) {
    let (listing, _) = runs.listing(|signed| signed.run == run.id).unwrap_or_default();
    for signed in listing.about(&run.id) {
        if let Entry::Delivery(delivery @ record::Delivery { error: Some(_), .. }) = &signed.entry {
            say(format_args!("after the record's last line, {delivery}"));
        }
    }
}

/// With a filter. It only reads a server, and follows the files with no lock that others need.
fn search(
    database: &DatabaseFlag,
    wanted: Option<&str>,
    follow: bool,
    places: &Places,
    filter: Filter,
    (format, last_lines): (Format, Option<usize>),
) -> anyhow::Result<()> {
    let (state, runs) = (&places.state, places.runs());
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
    let (mut printer, mut progress) = (Printer::new(format, filter.runs.is_empty(), last_lines)?, Progress::default());
    let mut may_be_more = follow;
    loop {
        if format == Format::Table && filter.runs.is_empty() {
            printer.names.extend(index.names().context("cannot search the index")?);
        }
        index.search(&filter, &mut progress, |line| printer.line(line)).context("cannot search the index")?;
        printer.catch_up()?;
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
