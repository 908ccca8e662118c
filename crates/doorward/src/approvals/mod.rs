//! `doorward approvals`, `approve` and `reject`

mod follow;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::SystemTime;

use control::remote::{self, Pending, Reply};
use policy::{Period, Verdict};

use crate::change::{VIA, places_outside};
use crate::output::{inert, painted, print, say};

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
        _ => pending.iter().flat_map(lines_of).try_for_each(print)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Its heading, then what else the person should know.
fn lines_of(pending: &Pending) -> Vec<String> {
    let left =
        humantime::parse_rfc3339(&pending.expires).ok().and_then(|end| end.duration_since(SystemTime::now()).ok());
    let held = if pending.waiting > 1 { format!(", {} waiting", pending.waiting) } else { String::new() };
    let run = pending.child.as_ref().map_or(pending.run.clone(), |child| format!("{child} in {}", pending.run));
    let details = [
        ("run", Some(format!("{run}, {} s left{held}", left.unwrap_or_default().as_secs()))),
        ("why", Some(pending.why.clone())),
        ("credential", pending.about.target.credential.clone()),
        ("query", pending.about.query.clone()),
        ("body", pending.about.body.clone()),
        ("arguments", pending.about.arguments.as_ref().map(ToString::to_string)),
    ];
    let details = details.into_iter().filter_map(|(name, text)| Some(format!("    {name:<10} {}", inert(&text?))));
    [format!("{}  {}", pending.id, painted(Verdict::Ask, inert(&pending.what)))].into_iter().chain(details).collect()
}
