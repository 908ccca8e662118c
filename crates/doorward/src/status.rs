//! `doorward ps` and `doorward status`

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use record::Runs;
use serde_json::{Value, json};
use settings::Places;
use warden::changes::{child_named, with_children};
use warden::{Ask, Peer, PeerError};

use crate::output::{plain, print, say, times};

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
    let (state, mut live) = (Places::find()?.state, Vec::new());
    for (run, answer) in Peer::ask_all(&state, &Ask::Status) {
        match answer {
            Ok(status) => live.push(status),
            Err(error) => {
                say(format_args!("run {run}: {error}"));
                let name = Runs::new(&state).run(run.clone()).name();
                let state = if matches!(error, PeerError::Suspended) { "suspended" } else { "unknown" };
                // Programs count on a whole status.
                live.extend((!json).then(|| json!({ "run": run, "name": name, "state": state })));
            }
        }
    }
    live.sort_by_key(|status| plain(&status["started"]));
    if json {
        print(Value::Array(live))?;
        return Ok(ExitCode::SUCCESS);
    }
    let row = |[run, name, state, generation, started, command]: [&str; 6]| {
        print(format_args!("{run:<12}  {name:<12}  {state:<9}  {generation:>3}  {started:<19.19}  {command:.60}"))
    };
    row(["RUN", "NAME", "STATE", "GEN", "STARTED (UTC)", "COMMAND"])?;
    for status in &with_children(live) {
        row(["run", "name", "state", "generation", "started", "command"]
            .map(|key| plain(&status[key]))
            .each_ref()
            .map(String::as_str))?;
        if let Some(problem) = status["problem"].as_str() {
            say(format_args!("run {}: {problem}", plain(&status["run"])));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn status_of(wanted: &str) -> anyhow::Result<Value> {
    if let Some(folder) = confine::folder_of_this_run() {
        let own: Value = serde_json::from_slice(&std::fs::read(folder.join("STATUS.json"))?)?;
        if wanted != "last" && own["name"] != wanted && !plain(&own["run"]).starts_with(wanted) {
            bail!("a run can see only its own status, and it is not `{wanted}`\n    hint: leave the name out");
        }
        return Ok(own);
    }
    let places = Places::find()?;
    let run = match Runs::new(&places.state).find(wanted) {
        Ok(run) => run.id,
        Err(error) => return Ok(child_named(wanted, &places).ok_or(error)?),
    };
    let peer = Peer::of(&places.state, &run).with_context(|| {
        format!(
            "run {run} has ended\n    hint: `doorward log {run}` shows what it did, and `doorward ps` the live runs"
        )
    })?;
    peer.ask(&Ask::Status).map_err(|why| anyhow!("run {run}: {why}"))
}

pub(crate) fn status(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let status = status_of(&arguments.run)?;
    if arguments.json {
        print(&status)?;
        return Ok(ExitCode::SUCCESS);
    }
    for key in [
        "run",
        "parent",
        "name",
        "command",
        "rung",
        "state",
        "halted_by",
        "policy",
        "generation",
        "bundles",
        "revoked",
        "ceilings",
        "allow",
        "ask",
        "deny",
        "unlisted",
        "waiting_for_approval",
        "endpoint",
        "notice",
    ] {
        let items = status[key]
            .as_array()
            .filter(|_| key != "command")
            .map_or_else(|| plain(&status[key]), |items| Vec::from_iter(items.iter().map(plain)).join(", "));
        if !items.is_empty() {
            print(format_args!("{key:<11} {items}"))?;
        }
    }
    for delivery in status["deliveries"].as_array().into_iter().flatten() {
        let [what, to, state, error] = ["what", "to", "state", "error"].map(|key| plain(&delivery[key]));
        print(format!("{what:<11} {state}, to {to}: {error}").trim_end_matches(": "))?;
    }
    for refusal in status["refusals"].as_array().into_iter().flatten() {
        let count = times(refusal["count"].as_u64().unwrap_or(1));
        print(format_args!("{:<11} {} ({}){count}", "refused", plain(&refusal["target"]), plain(&refusal["reason"])))?;
    }
    status["problem"].as_str().into_iter().for_each(say);
    Ok(ExitCode::SUCCESS)
}
