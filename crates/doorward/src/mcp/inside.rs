//! `doorward mcp` inside a run is only a pipe. The guard is in the supervisor, and judges by the
//! run's policy under whatever the pipe's own flags take away, as for any child run.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::bail;
use confine::Line;
use serde::{Deserialize, Serialize};
use tools::{Address, Duty};

use super::session::{self, Front, Target};
use super::streams::{self, Client};
use crate::output::say;
use crate::run::{self, Ended, Household, Request, ask_supervisor};

/// It comes from the run, so it is checked.
#[derive(Serialize, Deserialize)]
pub(crate) struct Wanted {
    name: String,
    url: Option<String>,
    child: run::Wanted,
}

pub(super) fn pipe(arguments: super::Arguments) -> anyhow::Result<ExitCode> {
    if arguments.listen.is_some() || arguments.for_run.is_some() {
        bail!("inside a run the guard speaks only on the standard streams\n    hint: leave `--listen` out");
    }
    let name = arguments.name.unwrap_or_default();
    let mut child = run::Arguments::of_server(&name, arguments.command, arguments.policy, Default::default());
    (child.rung, child.allow_degraded) = (arguments.rung, arguments.allow_degraded);
    let request = Request::Server(Wanted { name, url: arguments.url, child: run::Wanted::of(&child)? });
    let (client, socket) = streams::take()?;
    streams::feed(client.input, socket.try_clone()?)?;
    let writer = streams::drain(socket, client.output)?;
    let (exit, message): Ended = ask_supervisor(&request)?;
    // A panic on that thread has been printed already.
    let _ = writer.join();
    message.iter().for_each(say);
    exit.pass_on()
}

pub(crate) fn serve(
    household: &Household,
    wanted: Wanted,
    streams: Vec<OwnedFd>,
    caller: &Line,
) -> anyhow::Result<Ended> {
    let (Wanted { name, url, mut child }, Ok([input, output, errors])) = (wanted, <[OwnedFd; 3]>::try_from(streams))
    else {
        bail!("a server needs three standard streams");
    };
    let (name, errors) = (policy::server_name(&name)?, Arc::new(File::from(errors)));
    let client = Client { input: input.into(), output: output.into() };
    let is_declared = household.member.warden.generation().policy.document().servers.contains_key(&name);
    let has_a_command = !child.launch.command.is_empty();
    if is_declared && (has_a_command || url.is_some()) {
        let note = format!("doorward: the policy declares the server {name}, so that one is started\n");
        (&*errors).write_all(note.as_bytes())?;
    }
    let target = match url.filter(|_| !is_declared) {
        Some(url) => Target::Url(Address::parse(&url)?),
        None if is_declared || !has_a_command => Target::Declared,
        None => Target::Command,
    };
    if !matches!(target, Target::Command) {
        child.launch.command = vec![run::IDLE.into()];
    }
    let (socket, theirs) = UnixStream::pair()?;
    let streams = vec![theirs.try_clone()?.into(), theirs.into(), errors.try_clone()?.into()];
    let attendant =
        |scene| session::attend(scene, &name, (target, socket), Front::Streams(client), Duty::Enforce, errors);
    household.run_child(child, streams, caller, Some(Box::new(attendant)))
}
