//! `doorward log`

mod filters;
mod printer;
mod prune;
mod search;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use config::Places;
use record::{Entry, Reader, Run, Runs};
use store::index::Filter;

use self::filters::Filters;
use self::printer::{Format, Printer};
use crate::database::DatabaseFlag;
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
    let state = Places::find()?.state;
    let (runs, filter) = (Runs::new(&state), arguments.filters.filter());
    let format = match (arguments.json, arguments.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Table,
    };
    match &arguments.command {
        Some(Command::Prune(arguments)) => return prune::prune(arguments, &state),
        Some(Command::Index { rebuild, database }) => {
            let lines = database.update(&state, *rebuild)?;
            print(format_args!("the index is up to date; {lines} lines were read"))?;
        }
        None if filter == Filter::default() && !arguments.all && !arguments.database.is_given() => {
            let run = runs.find(arguments.run.as_deref().unwrap_or("last"))?;
            let mut printer = Printer::new(format, false)?;
            for chain in runs.chains_of(&run)? {
                show(&chain, arguments.follow, &mut printer)?;
                report_late_failures(&runs, &chain);
            }
        }
        None => {
            search::search(&arguments.database, arguments.run.as_deref(), arguments.follow, &state, filter, format)?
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
        printer.flush()?;
        if !more_may_come {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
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
