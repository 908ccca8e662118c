//! The narrow socket that a run can reach. It answers questions and starts child runs, and can
//! change nothing about the run itself but that it ends.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use anyhow::{Context, bail};
use control::ThreadPerClient;
use mcp::{Address, GuardMode};
use policy::{Case, Checked};
use sandbox::RunSocket;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::child::ChildSpawner;
use crate::guard::streams::Client;
use crate::guard::{self, Front, Target};
use crate::supervisor_error::SupervisorError;
use crate::{Binding, ChildRequest, Ended, IDLE};

const MAX_CLIENTS: usize = 256;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with a `Checked`.
    Check { case: String, resolved: Option<IpAddr>, binding: Binding },
    /// Answered with the text.
    Show { json: bool, binding: Binding },
    /// Asks the run to end. Answered with nothing.
    Stop,
    /// With the caller's standard streams. Answered when the child has ended.
    Child(ChildRequest),
    /// The same, with the tool guard on the streams.
    Server(ServerRequest),
}

/// It comes from the run, so it is checked.
#[derive(Serialize, Deserialize)]
pub struct ServerRequest {
    pub name: String,
    pub url: Option<String>,
    pub headers: Vec<(String, String)>,
    pub child: ChildRequest,
}

pub fn ask_supervisor<T: DeserializeOwned>(request: &Request) -> anyhow::Result<T> {
    let line =
        RunSocket::to_supervisor().context("this is not inside a run")?.context("cannot reach the run's supervisor")?;
    if matches!(request, Request::Child(_)) {
        crate::descriptors::notes_for_child().for_each(crate::say);
    }
    let reply: io::Result<Result<T, SupervisorError>> = match request {
        Request::Child(_) | Request::Server(_) => line.follow(request),
        _ => line.send(request).and_then(|()| Ok(line.receive()?.0)),
    };
    Ok(reply.context("the run's supervisor did not answer")??)
}

/// Answers until the returned task is dropped. Most runs never call, so only a client gets a thread.
pub(crate) fn serve(listener: UnixListener, spawner: ChildSpawner) -> io::Result<JoinSet<()>> {
    let (runtime, mut task) = (spawner.runtime.clone(), JoinSet::new());
    let _entered = runtime.enter();
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let threads = ThreadPerClient::new(MAX_CLIENTS, move |line| answer(&spawner, &line));
    task.spawn(async move {
        loop {
            let client = listener.accept().await.and_then(|(client, _)| client.into_std());
            let line = client.and_then(|client| client.set_nonblocking(false).map(|()| RunSocket::from(client)));
            if let Some(pause) = threads.take(line) {
                tokio::time::sleep(pause).await;
            }
        }
    });
    Ok(task)
}

fn answer(spawner: &ChildSpawner, line: &RunSocket) {
    match line.receive() {
        Ok((Request::Check { case, resolved, binding }, _)) => reply(line, check(spawner, &case, resolved, &binding)),
        Ok((Request::Show { json, binding }, _)) => reply(line, show(spawner, json, &binding)),
        Ok((Request::Child(wanted), streams)) => reply(line, spawner.run_child(wanted, streams, line, None, serve)),
        Ok((Request::Server(wanted), streams)) => reply(line, serve_guard(spawner, wanted, streams, line)),
        Ok((Request::Stop, _)) => {
            // First, since the caller is among those that are asked to end.
            reply(line, Ok(()));
            spawner.run.controller.enforcer.ask_to_stop("the run itself asked to end");
        }
        Err(error) => reply::<()>(line, Err(error.into())),
    }
}

fn reply<T: Serialize>(line: &RunSocket, answer: anyhow::Result<T>) {
    // If the caller has gone, there is nobody to tell.
    let _ = line.send(&answer.map_err(SupervisorError::from));
}

fn show(spawner: &ChildSpawner, json: bool, binding: &Binding) -> anyhow::Result<String> {
    let (generation, narrowed) = (spawner.run.controller.enforcer.generation(), spawner.policy_under(binding)?);
    Ok(narrowed.as_ref().unwrap_or(&generation.policy).shown(json))
}

fn check(spawner: &ChildSpawner, case: &str, resolved: Option<IpAddr>, binding: &Binding) -> anyhow::Result<Checked> {
    let (case, enforcer) = (Case::parse(case, resolved)?, &spawner.run.controller.enforcer);
    let (generation, narrowed) = (enforcer.generation(), spawner.policy_under(binding)?);
    let policy = narrowed.as_ref().unwrap_or(&generation.policy);
    let decision = enforcer
        .blanket_refusal(&generation)
        .map_or_else(|| enforce::this_machines_floor().map(|floor| case.judge(policy, &floor)), Ok)?;
    Ok(Checked::new(&case, &decision, policy))
}

/// For `doorward mcp` inside a run, which is only a pipe. The guard is here, and judges by the run's policy under
/// whatever the pipe's own flags take away, as for any child run.
fn serve_guard(
    spawner: &ChildSpawner,
    request: ServerRequest,
    streams: Vec<OwnedFd>,
    caller: &RunSocket,
) -> anyhow::Result<Ended> {
    let (ServerRequest { name, url, headers, mut child }, Ok([input, output, errors])) =
        (request, <[OwnedFd; 3]>::try_from(streams))
    else {
        bail!("a server needs three standard streams");
    };
    let (name, errors) = (policy::server_name(&name)?, Arc::new(File::from(errors)));
    let client = Client { input: input.into(), output: output.into() };
    let is_declared = spawner.run.controller.enforcer.generation().policy.document().servers.contains_key(&name);
    let has_a_command = !child.launch.command.is_empty();
    if is_declared && (has_a_command || url.is_some()) {
        let note = format!("doorward: the policy declares the server {name}, so that one is started\n");
        (&*errors).write_all(note.as_bytes())?;
    }
    let target = match url.filter(|_| !is_declared) {
        Some(url) => Target::Url(Address::parse(&url)?.with_headers(&headers)?, mcp::NamedBy::Run),
        None if is_declared || !has_a_command => Target::Declared,
        None => Target::Command,
    };
    if !matches!(target, Target::Command) {
        child.launch.command = vec![IDLE.into()];
    }
    // Many clients hand on only a few variables.
    let given = &mut child.launch.environment;
    let missing = spawner.own_variables.iter().filter(|(name, _)| !given.iter().any(|(other, _)| other == name));
    given.extend(Vec::from_iter(missing.cloned()));
    let (socket, theirs) = UnixStream::pair()?;
    let streams = vec![theirs.try_clone()?.into(), theirs.into(), errors.try_clone()?.into()];
    let companion = |run_context| {
        guard::start(run_context, &name, (target, socket), Front::Streams(client), GuardMode::Enforce, errors)
    };
    spawner.run_child(child, streams, caller, Some(Box::new(companion)), serve)
}
