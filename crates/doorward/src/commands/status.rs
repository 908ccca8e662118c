//! `doorward ps` and `doorward status`

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use config::Places;
use control::remote::child_named;
use control::{LiveStatus, Peer, PeerError, Request};
use enforce::Status;
use export::DeliveryState;
use record::Runs;
use serde_json::json;

use crate::output::{inert, plain, print, say, times};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn ps(json: bool) -> anyhow::Result<ExitCode> {
    let (state, mut live, mut silent) = (Places::find()?.state, Vec::new(), Vec::new());
    for (run, answer) in Peer::ask_all(&state, &Request::Status) {
        match answer {
            Ok(response) => live.push(response.status),
            Err(error) => {
                say(format_args!("run {run}: {error}"));
                silent.push((run, if matches!(error, PeerError::Suspended) { "suspended" } else { "unknown" }));
            }
        }
    }
    live.sort_by(|one, other| one.own.started.cmp(&other.own.started));
    if json {
        // Programs count on a whole status, so the silent runs are left out.
        print(json!(live))?;
        return Ok(ExitCode::SUCCESS);
    }
    let row = |cells: [&str; 6]| {
        let [run, name, state, generation, started, command] = cells.map(inert);
        print(format_args!("{run:<12}  {name:<12}  {state:<9}  {generation:>3}  {started:<19.19}  {command:.60}"))
    };
    row(["RUN", "NAME", "STATE", "GEN", "STARTED (UTC)", "COMMAND"])?;
    for (run, word) in silent {
        row([&run, &Runs::new(&state).run(run.clone()).name().unwrap_or_default(), word, "", "", ""])?;
    }
    for status in live.iter().flat_map(LiveStatus::family) {
        let (name, command) = (status.name.as_deref().unwrap_or_default(), plain(&json!(status.command)));
        row([&status.run, name, status.state.word(), &status.generation.to_string(), &status.started, &command])?;
        status.problem.iter().for_each(|problem| say(format_args!("run {}: {problem}", status.run)));
    }
    Ok(ExitCode::SUCCESS)
}

/// A child run, and a run that asks about itself, have only the run's own part.
#[derive(serde::Serialize)]
#[serde(untagged)]
enum Found {
    Whole(LiveStatus),
    Own(Status),
}

fn status_of(wanted: &str) -> anyhow::Result<Found> {
    if let Some(folder) = sandbox::folder_of_this_run() {
        let own: Status = serde_json::from_slice(&std::fs::read(folder.join("STATUS.json"))?)?;
        if wanted != "last" && !own.is_called(wanted) && !own.run.starts_with(wanted) {
            bail!("a run can see only its own status, and it is not `{wanted}`\n    hint: leave the name out");
        }
        return Ok(Found::Own(own));
    }
    let places = Places::find()?;
    let run = match Runs::new(&places.state).find(wanted) {
        Ok(run) => run.id,
        Err(error) => return Ok(Found::Own(child_named(wanted, &places).ok_or(error)?)),
    };
    let peer = Peer::of(&places.state, &run).with_context(|| {
        format!(
            "run {run} has ended\n    hint: `doorward log {run}` shows what it did, and `doorward ps` the live runs"
        )
    })?;
    Ok(Found::Whole(peer.ask(&Request::Status).map_err(|why| anyhow!("run {run}: {why}"))?.status))
}

fn joined<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(items.into_iter().map(String::as_str)).join(", ")
}

pub(crate) fn status(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let found = status_of(&arguments.run)?;
    if arguments.json {
        print(json!(found))?;
        return Ok(ExitCode::SUCCESS);
    }
    let (Found::Whole(LiveStatus { own: status, .. }) | Found::Own(status)) = found;
    for (key, value) in [
        ("run", status.run),
        ("parent", joined(&status.parent)),
        ("name", joined(&status.name)),
        ("command", plain(&json!(status.command))),
        ("rung", status.rung),
        ("state", status.state.word().into()),
        ("halted_by", joined(&status.halted_by)),
        ("policy", status.policy),
        ("generation", status.generation.to_string()),
        ("bundles", joined(&status.bundles)),
        ("revoked", joined(&status.revoked)),
        ("ceilings", joined(&status.ceilings)),
        ("allow", joined(&status.rules.allow)),
        ("ask", joined(&status.rules.ask)),
        ("deny", joined(&status.rules.deny)),
        ("unlisted", status.unlisted.map(|verdict| verdict.to_string()).unwrap_or_default()),
        ("waiting_for_approval", joined(&status.waiting_for_approval)),
        ("endpoint", joined(&status.endpoint)),
        ("notice", joined(&status.notice)),
    ] {
        if !value.is_empty() {
            print(format_args!("{key:<11} {}", inert(&value)))?;
        }
    }
    for delivery in status.deliveries {
        let state = match delivery.state {
            DeliveryState::Pending => "pending",
            DeliveryState::Working => "working",
            DeliveryState::Failed => "failed",
        };
        let error = delivery.last.error.map(|error| format!(": {error}")).unwrap_or_default();
        print(inert(&format!("{:<11} {state}, to {}{error}", delivery.last.what, delivery.last.to)))?;
    }
    for counted in status.refusals {
        let (target, reason) = (inert(&counted.refusal.target), counted.refusal.reason);
        print(format_args!("{:<11} {target} ({reason}){}", "refused", times(counted.count)))?;
    }
    status.problem.iter().for_each(say);
    Ok(ExitCode::SUCCESS)
}
