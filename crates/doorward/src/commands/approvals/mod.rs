//! `doorward approvals`, `approve` and `reject`

mod follow;
mod question;

use std::io::IsTerminal;
use std::process::ExitCode;

use control::remote::{self, Reply};
use policy::Period;

use crate::context::{VIA, places_outside};
use crate::output::{inert, print, say};

#[derive(clap::Args)]
pub(crate) struct Approve {
    /// As `doorward approvals` shows it, or its start
    id: String,
    /// Also let the like of it through for this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = Period::parse)]
    lasts: Option<Period>,
    /// Also allow it in the run's policy
    #[arg(long, conflicts_with = "lasts")]
    always: bool,
}

pub(crate) fn approve(Approve { id, lasts, always }: &Approve) -> anyhow::Result<ExitCode> {
    answer(id, lasts.map_or(if *always { Reply::Always } else { Reply::Once }, |lasts| Reply::For(lasts.0)))
}

pub(crate) fn answer(id: &str, reply: Reply) -> anyhow::Result<ExitCode> {
    print(inert(&remote::answer(&places_outside()?, id, reply, VIA)?))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn approvals(json: bool) -> anyhow::Result<ExitCode> {
    let places = places_outside()?;
    if !json && std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        return follow::follow(&places).map(|()| ExitCode::SUCCESS);
    }
    let pending = remote::pending(&places.state);
    match &pending[..] {
        _ if json => print(serde_json::json!(pending))?,
        [] => say("nothing waits for an answer"),
        _ => pending.iter().flat_map(question::lines_of).try_for_each(print)?,
    }
    Ok(ExitCode::SUCCESS)
}
