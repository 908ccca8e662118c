//! `doorward ps` and `doorward status`

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use config::Places;
use control::remote::child_named;
use control::{LiveGrant, LiveStatus, Peer, PeerError, Request};
use enforce::Status;
use export::DeliveryState;
use serde_json::json;

use super::ended::EndedRun;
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

/// What the daemons here answer, by id.
fn served_runs(places: &Places, request: &Request) -> BTreeMap<String, Status> {
    let ask = |daemon: Peer| daemon.ask(request).map_err(|why| say(format_args!("the daemon: {why}"))).ok();
    let answers = Peer::daemons(&places.state).into_iter().filter_map(ask);
    answers.flat_map(|response| response.runs).map(|own| (own.run.clone(), own)).collect()
}

pub(crate) fn ps(all: bool, json: bool) -> anyhow::Result<ExitCode> {
    let (places, mut live, mut silent) = (Places::find()?, Vec::new(), Vec::new());
    for (run, answer) in Peer::ask_all(&places.state, &Request::Status) {
        match answer {
            Ok(response) => live.push(response.status),
            Err(error) => {
                say(format_args!("run {run}: {error}"));
                silent.push((run, if matches!(error, PeerError::Suspended) { "suspended" } else { "unknown" }));
            }
        }
    }
    // A daemon's run is shown once and whole, and not by its chains here. A chain outlives its run until it is sealed.
    let served = served_runs(&places, &Request::Runs);
    let is_unlisted = |status: &LiveStatus| status.own.part_of.as_ref().is_some_and(|run| !served.contains_key(run));
    let mut elsewhere =
        if all || live.iter().any(is_unlisted) { served_runs(&places, &Request::EndedRuns) } else { BTreeMap::new() };
    let is_listed = |run: &String| served.contains_key(run) || elsewhere.contains_key(run);
    live.retain(|status| !status.own.part_of.as_ref().is_some_and(is_listed));
    live.extend(served.into_values().map(|own| LiveStatus { own, ..LiveStatus::default() }));
    let mut ended = if all { EndedRun::all(&places.runs())? } else { Vec::new() };
    // Those that had their chains on other nodes.

    for own in ended.iter().map(|run| &run.own).chain(live.iter().map(|status| &status.own)) {
        elsewhere.remove(&own.run);
    }
    live.extend(elsewhere.into_values().filter(|_| all).map(|own| LiveStatus { own, ..LiveStatus::default() }));
    live.sort_by(|one, other| one.own.started.cmp(&other.own.started));
    // One may have ended since it answered.
    let ids = BTreeSet::from_iter(live.iter().map(|status| &status.own.run));
    ended.retain(|run| !ids.contains(&run.own.run));
    if json {
        // Programs count on a whole status, so the silent runs are left out.
        print(json!(Vec::from_iter(ended.iter().map(EndedRun::to_json).chain(live.iter().map(|it| json!(it))))))?;
        return Ok(ExitCode::SUCCESS);
    }
    let project = |status: &Status| {
        let path = Path::new(status.project.as_deref().unwrap_or_default());
        let in_home = places.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        in_home.map_or_else(|| path.display().to_string(), |below| format!("~/{}", below.display()))
    };
    let projects = ended.iter().map(|run| &run.own).chain(live.iter().map(|status| &status.own)).map(project);
    let width = projects.map(|project| project.chars().count()).max().unwrap_or(0).clamp("PROJECT".len(), 40);
    let row = |cells: [&str; 8]| {
        let [run, name, state, generation, cost, started, project, command] = cells.map(inert);
        let project = if all { format!("{project:<width$}  ") } else { String::new() };
        print(format_args!(
            "{run:<12}  {name:<12}  {state:<9}  {generation:>3}  {cost:>8}  {started:<19.19}  {project}{command:.60}"
        ))
    };
    let run_row = |status: &Status, state: &str, generation: &str| {
        let (name, command) = (status.name.as_deref().unwrap_or_default(), plain(&json!(status.command)));
        let cost = if status.spent.is_nothing() { String::new() } else { status.spent.cost() };
        row([&status.run, name, state, generation, &cost, &status.started, &project(status), &command])
    };
    row(["RUN", "NAME", "STATE", "GEN", "COST", "STARTED (UTC)", "PROJECT", "COMMAND"])?;
    for EndedRun { own, end } in &ended {
        run_row(own, &end.as_ref().map_or("unsealed".into(), |(_, status)| format!("exit {status}")), "")?;
    }
    for (run, word) in silent {
        row([&run, &places.runs().run(run.clone()).name().unwrap_or_default(), word, "", "", "", "", ""])?;
    }
    for status in live.iter().flat_map(LiveStatus::family) {
        run_row(status, status.state.word(), &status.generation.to_string())?;
        if let Some((first, more)) = status.waiting_for_approval.split_first() {
            let more = if more.is_empty() { String::new() } else { format!(", and {} more", more.len()) };
            print(format_args!("    waiting for an answer in `doorward approvals`: {}{more}", inert(first)))?;
        }
        status.problem.iter().for_each(|problem| say(format_args!("run {}: {problem}", status.run)));
    }
    Ok(ExitCode::SUCCESS)
}

/// A child run, and a run that asks about itself, have only the run's own part.
enum Found {
    Whole(LiveStatus),
    Own(Status),
    Ended(EndedRun),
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
    if let Some((_, status)) = Peer::served(&places, wanted) {
        return Ok(Found::Whole(status));
    }
    let run = match places.runs().find(wanted) {
        Ok(run) => run,
        Err(error) => {
            let elsewhere = || {
                let ended = served_runs(&places, &Request::EndedRuns).into_values();
                ended.filter(|own| own.is_called(wanted)).max_by(|one, other| one.started.cmp(&other.started))
            };
            return Ok(Found::Own(child_named(wanted, &places).or_else(elsewhere).ok_or(error)?));
        }
    };
    match Peer::of(&places.state, &run.id).ok_or(PeerError::Ended).and_then(|peer| peer.ask(&Request::Status)) {
        Ok(response) => Ok(Found::Whole(response.status)),
        Err(PeerError::Ended) if run.is_live() => {
            bail!("run {} is just starting or ending\n    hint: ask again", run.id)
        }
        Err(PeerError::Ended) => EndedRun::read(&run).map(Found::Ended),
        Err(why) => Err(anyhow!("run {}: {why}", run.id)),
    }
}

fn joined<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(items.into_iter().map(String::as_str)).join(", ")
}

pub(crate) fn status(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let found = status_of(&arguments.run)?;
    if arguments.json {
        print(match &found {
            Found::Whole(status) => json!(status),
            Found::Own(status) => json!(status),
            Found::Ended(run) => run.to_json(),
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let grants = if let Found::Whole(status) = &found { status.grants.clone() } else { Vec::new() };
    let (state, status) = match found {
        Found::Whole(LiveStatus { own, .. }) | Found::Own(own) => (own.state.word().into(), own),
        Found::Ended(EndedRun { own, end: Some((time, status)) }) => {
            (format!("ended with status {status}, at {time}"), own)
        }
        Found::Ended(EndedRun { own, end: None }) => ("ended unsealed, since its supervisor died".into(), own),
    };
    for (key, value) in [
        ("run", status.run),
        ("parent", joined(&status.parent)),
        ("name", joined(&status.name)),
        ("command", plain(&json!(status.command))),
        ("rung", status.rung),
        ("project", joined(&status.project)),
        ("state", state),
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
        ("spent", if status.spent.is_nothing() { String::new() } else { status.spent.to_string() }),
        ("budget", status.budget.to_string()),
        ("waiting_for_approval", joined(&status.waiting_for_approval)),
        ("endpoint", joined(&status.endpoint)),
        ("notice", joined(&status.notice)),
    ] {
        if !value.is_empty() {
            print(format_args!("{key:<11} {}", inert(&value)))?;
        }
    }
    for LiveGrant { list, what, until, .. } in grants {
        let until = until.map(|until| format!(", until {until}")).unwrap_or_default();
        print(inert(&format!("{:<11} {list} {what}{until}", "granted")))?;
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
