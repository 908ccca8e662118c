//! `doorward report`

use std::process::ExitCode;

use anyhow::Context;
use config::Places;
use record::RecordSummary;

use crate::context::records_are_outside;
use crate::output::{print, print_json};

/// Where the output goes to no terminal.
const SCREEN: (u16, u16) = (100, 24);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Print it as JSON, with longer lists
    #[arg(long)]
    json: bool,
    /// Print it as Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub(crate) fn report(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    records_are_outside()?;
    let runs = Places::find()?.runs();
    let run = runs.find(&arguments.run)?;
    let chains = runs.chains_of(&run)?.into_iter().map(|chain| (chain.record(), u64::MAX));
    let report =
        RecordSummary::of_chains(chains).with_context(|| format!("cannot read {}", run.record().display()))?.report;
    if report.started.is_empty() {
        anyhow::bail!(
            "{} does not begin as a record does\n    hint: see `doorward verify {}`",
            run.record().display(),
            run.id
        );
    }
    if arguments.json {
        print_json(&serde_json::to_string(&report)?)?;
    } else if arguments.markdown {
        print(report.markdown(&[]).trim_end())?;
    } else {
        let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0);
        let (columns, lines) = size.map_or(SCREEN, |size| (size.ws_col, size.ws_row));
        // The prompt needs a line too.
        print(report.text(columns.into(), usize::from(lines).max(16) - 1))?;
    }
    Ok(ExitCode::SUCCESS)
}
