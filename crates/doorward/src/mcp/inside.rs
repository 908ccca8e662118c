//! `doorward mcp` inside a run is only a pipe. The guard is in the supervisor.

use std::process::ExitCode;

use anyhow::bail;
use supervisor::guard::streams;
use supervisor::{Ended, Options, Request, ServerRequest, ask_supervisor};

use crate::output::say;

pub(super) fn pipe(arguments: super::Arguments) -> anyhow::Result<ExitCode> {
    if arguments.listen.is_some() || arguments.for_run.is_some() {
        bail!("inside a run the guard speaks only on the standard streams\n    hint: leave `--listen` out");
    }
    let super::Arguments { name, command, rung, allow_degraded, url, policy, .. } = arguments;
    let child =
        policy.child_request(&Options { name: name.clone(), command, rung, allow_degraded, ..Options::default() })?;
    let request = Request::Server(ServerRequest { name: name.unwrap_or_default(), url, child });
    let (client, socket) = streams::take()?;
    streams::feed(client.input, socket.try_clone()?)?;
    let writer = streams::drain(socket, client.output)?;
    let (exit, message): Ended = ask_supervisor(&request)?;
    // A panic on that thread has been printed already.
    let _ = writer.join();
    message.iter().for_each(say);
    exit.pass_on()
}
