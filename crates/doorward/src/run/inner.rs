//! The narrow socket that a run can reach. It answers questions and starts child runs, and can
//! change nothing about the run itself but that it ends.

use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixListener;

use anyhow::Context;
use confine::Line;
use policy::Case;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use warden::Clerks;

use super::{Binding, Household, Wanted};
use crate::check::Checked;

const MOST_CLIENTS: usize = 256;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with a `Checked`.
    Check { case: String, resolved: Option<IpAddr>, binding: Binding },
    /// Answered with the text.
    Show { json: bool, binding: Binding },
    /// Asks the run to end. Answered with nothing.
    Stop,
    /// With the caller's standard streams. Answered when the child has ended.
    Child(Wanted),
    /// The same, with the tool guard on the streams.
    Server(crate::mcp::Wanted),
}

pub(crate) fn ask_supervisor<T: DeserializeOwned>(request: &Request) -> anyhow::Result<T> {
    let line =
        Line::to_supervisor().context("this is not inside a run")?.context("cannot reach the run's supervisor")?;
    let reply: io::Result<Result<T, String>> = match request {
        Request::Child(_) | Request::Server(_) => line.follow(request),
        _ => line.send(request, false).and_then(|()| Ok(line.receive()?.0)),
    };
    reply.context("the run's supervisor did not answer")?.map_err(anyhow::Error::msg)
}

/// Answers until the returned task is dropped. Most runs never call, so only a client gets a thread.
pub(super) fn serve(listener: UnixListener, household: Household) -> io::Result<JoinSet<()>> {
    let (runtime, mut task) = (household.runtime.clone(), JoinSet::new());
    let _entered = runtime.enter();
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let clerks = Clerks::new(MOST_CLIENTS, move |line| answer(&household, &line));
    task.spawn(async move {
        loop {
            let client = listener.accept().await.and_then(|(client, _)| client.into_std());
            let line = client.and_then(|client| client.set_nonblocking(false).map(|()| Line::from(client)));
            if let Some(pause) = clerks.take(line) {
                tokio::time::sleep(pause).await;
            }
        }
    });
    Ok(task)
}

fn answer(household: &Household, line: &Line) {
    match line.receive() {
        Ok((Request::Check { case, resolved, binding }, _)) => reply(line, check(household, &case, resolved, &binding)),
        Ok((Request::Show { json, binding }, _)) => reply(line, show(household, json, &binding)),
        Ok((Request::Child(wanted), streams)) => reply(line, household.run_child(wanted, streams, line, None)),
        Ok((Request::Server(wanted), streams)) => reply(line, crate::mcp::serve(household, wanted, streams, line)),
        Ok((Request::Stop, _)) => {
            // First, since the caller is among those that are asked to end.
            reply(line, Ok(()));
            household.member.warden.ask_to_stop("the run itself asked to end");
        }
        Err(error) => reply::<()>(line, Err(error.into())),
    }
}

fn reply<T: Serialize>(line: &Line, answer: anyhow::Result<T>) {
    // If the caller has gone, there is nobody to tell.
    let _ = line.send(&answer.map_err(|error| format!("{error:#}")), false);
}

fn show(household: &Household, json: bool, binding: &Binding) -> anyhow::Result<String> {
    let (generation, narrowed) = (household.member.warden.generation(), household.policy_under(binding)?);
    Ok(crate::policy_commands::shown(narrowed.as_ref().unwrap_or(&generation.policy), json))
}

fn check(household: &Household, case: &str, resolved: Option<IpAddr>, binding: &Binding) -> anyhow::Result<Checked> {
    let (case, warden) = (Case::parse(case, resolved)?, &household.member.warden);
    let (generation, narrowed) = (warden.generation(), household.policy_under(binding)?);
    let policy = narrowed.as_ref().unwrap_or(&generation.policy);
    let decision = warden
        .closure(&generation)
        .map_or_else(|| warden::this_machines_floor().map(|floor| case.judge(policy, &floor)), Ok)?;
    Ok(Checked::new(&case, &decision, narrowed.as_ref().map_or(generation.digest(), |policy| policy.digest())))
}
