//! `doorward kill`, `stop` and `heartbeat`

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use record::Runs;
use settings::Places;
use warden::{Ask, Peer, remote};

use crate::change::VIA;
use crate::output::{plain, print};
use crate::run::{Request, ask_supervisor};

/// The live run that `wanted` names, and the child run in it if that is what is meant.
fn find(wanted: &str) -> anyhow::Result<(Places, Peer, Option<String>)> {
    if crate::is_inside_a_run() {
        bail!("a run can only ask for its own end\n    hint: `doorward stop`, with no run named");
    }
    let places = Places::find()?;
    let (run, child) = match Runs::new(&places.state).find(wanted) {
        Ok(run) => (run.id, None),
        Err(error) => {
            let has_it = |status: &serde_json::Value| {
                status["children"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|child| child["run"] == wanted || child["name"] == wanted)
            };
            let parent = Peer::ask_all(&places.state, &Ask::Status)
                .into_iter()
                .find(|(_, status)| status.as_ref().is_ok_and(has_it));
            (parent.ok_or(error)?.0, Some(wanted.to_owned()))
        }
    };
    let peer = Peer::of(&places.state, &run)
        .with_context(|| format!("run {run} has ended\n    hint: `doorward ps` lists the live runs"))?;
    Ok((places, peer, child))
}

fn tell(wanted: &str, ask: impl FnOnce(Option<String>) -> Ask) -> anyhow::Result<String> {
    let (_, peer, child) = find(wanted)?;
    let run = child.clone().unwrap_or_else(|| peer.run.clone());
    peer.ask(&ask(child)).map_err(|why| anyhow!("run {run}: {why}"))?;
    Ok(plain(&run.into()))
}

pub(crate) fn kill(wanted: &str) -> anyhow::Result<ExitCode> {
    let run = match find(wanted)? {
        (places, Peer { run, .. }, None) => {
            remote::kill(&places.state, &run, VIA).map(|()| run.clone()).map_err(|why| anyhow!("run {run}: {why}"))?
        }
        _ => tell(wanted, |child| Ask::Kill { child, via: VIA.into() })?,
    };
    print(format_args!("killed run {run}")).map(|()| ExitCode::SUCCESS)
}

pub(crate) fn stop(wanted: Option<&str>) -> anyhow::Result<ExitCode> {
    match wanted {
        Some(wanted) => print(format_args!("asked run {} to end", tell(wanted, |child| Ask::Stop { child })?))?,
        None if crate::is_inside_a_run() => ask_supervisor(&Request::Stop)?,
        None => bail!("say which run to stop\n    hint: `doorward ps` lists the live runs"),
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn heartbeat(wanted: &str) -> anyhow::Result<ExitCode> {
    tell(wanted, |_| Ask::Heartbeat).map(|_| ExitCode::SUCCESS)
}
