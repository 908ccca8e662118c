//! `doorward kill`, `stop` and `heartbeat`

use std::path::Path;
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use config::Places;
use control::{Peer, PeerError, Request, Response};
use supervisor::ask_supervisor;

use crate::context::{VIA, is_inside_a_run, only_outside};
use crate::output::{inert, print, say};

/// A live run, or a child run in it.
struct Target {
    supervisor: Peer,
    child: Option<String>,
}

impl Target {
    fn find(wanted: &str) -> anyhow::Result<Self> {
        only_outside("a run can only ask for its own end", "`doorward stop`, with no run named")?;
        let places = Places::find()?;
        let (supervisor, child) = match Peer::find(&places, wanted) {
            Ok(found) => (found.map_err(|ended| ended.0), None),
            Err(error) => {
                let parent = parent_of(wanted, &places.state).ok_or(error)?;
                (Peer::of(&places.state, &parent).ok_or(parent), Some(wanted.to_owned()))
            }
        };
        let has_ended = |run| anyhow!("run {run} has ended\n    hint: `doorward ps` lists the live runs");
        Ok(Self { supervisor: supervisor.map_err(has_ended)?, child })
    }

    /// Returns the run's name. `ask` is given the child run, if one is meant.
    fn send(self, ask: impl FnOnce(Option<String>) -> Request) -> anyhow::Result<String> {
        let run = self.child.clone().unwrap_or_else(|| self.supervisor.run.clone());
        self.supervisor.ask(&ask(self.child)).map_err(|why| anyhow!("run {run}: {why}"))?;
        Ok(inert(&run))
    }
}

/// The live run that has a child run with this id or name.
fn parent_of(wanted: &str, state: &Path) -> Option<String> {
    let has_it = |response: &Response| response.status.children.iter().any(|child| child.is_called(wanted));
    let mut statuses = Peer::ask_all(state, &Request::Status).into_iter();
    let unasked = |run: &str, why: &PeerError| say(format_args!("cannot look among the children of run {run}: {why}"));
    statuses
        .find(|(run, status)| status.as_ref().inspect_err(|why| unasked(run, why)).is_ok_and(has_it))
        .map(|(run, _)| run)
}

pub(crate) fn kill(wanted: &str) -> anyhow::Result<ExitCode> {
    let run = match Target::find(wanted)? {
        Target { supervisor, child: None } => {
            supervisor.kill(VIA).map_err(|why| anyhow!("run {}: {why}", supervisor.run))?;
            supervisor.run
        }
        target => target.send(|child| Request::Kill { child, via: VIA.into() })?,
    };
    print(format_args!("killed run {run}")).map(|()| ExitCode::SUCCESS)
}

pub(crate) fn stop(wanted: Option<&str>) -> anyhow::Result<ExitCode> {
    match wanted.map(Target::find).transpose()? {
        Some(target) => print(format_args!("asked run {} to end", target.send(|child| Request::Stop { child })?))?,
        None if is_inside_a_run() => ask_supervisor(&supervisor::Request::Stop)?,
        None => bail!("say which run to stop\n    hint: `doorward ps` lists the live runs"),
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn heartbeat(wanted: &str) -> anyhow::Result<ExitCode> {
    Target::find(wanted)?.send(|_| Request::Heartbeat).map(|_| ExitCode::SUCCESS)
}
