//! `doorward mcp journey`: a run whose client is a file.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use config::Places;
use mcp::{Guard, GuardMode, Journey, JourneyRunner, Server};
use record::{RecordSummary, Runs};
use sandbox::Exit;
use supervisor::guard::{self, Declared, streams};
use supervisor::{Options, RunContext, Work};
use workspace::View;

use super::guard::without_a_project;
use crate::context::only_outside;
use crate::flags::PolicyFlags;
use crate::output::{WRONG_INPUT, inert, say, unprinted};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A journey, in TOML or JSON
    file: PathBuf,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub(super) fn journey(Arguments { file, mut policy }: Arguments) -> anyhow::Result<ExitCode> {
    only_outside("a journey starts servers of its own, which a run may not", "start it outside")?;
    let (journey, places) = (Journey::read(&file)?, Places::find()?);
    policy.policy = policy.policy.or_else(|| journey.policy.clone());
    let mut layer = without_a_project(&places);
    layer.add(&journey.layer()?);
    let shown = ["doorward".as_ref(), "mcp".as_ref(), "journey".as_ref(), file.as_os_str()].map(Into::into).into();
    // Refusals are what a journey expects, so their summary would only be noise.
    let options =
        Options { name: Some("journey".into()), command: shown, is_idle: true, quiet: true, ..Options::default() };

    let (client, socket) = streams::take()?;
    // The run's id and record, once it has begun, and whether every step held.
    let (begun, held) = (OnceLock::new(), Arc::new(OnceLock::new()));
    let output_error = Arc::new(OnceLock::new());
    let companion = |run_context: RunContext| -> anyhow::Result<Work> {
        let (errors, mut runners, mut servers) = (streams::own_errors()?, Vec::new(), Vec::new());
        for name in journey.servers() {
            let (declared, socket) = Declared::start(&run_context, &name, &errors, false)?;
            let (server, view) =
                (Server::local(socket, guard::remarks(&run_context, errors.clone()))?, View::of(&run_context.walls));
            let guard = Guard::new(&name, server, run_context.enforcer.clone(), view, GuardMode::Unattended, true)?;
            runners.push(JourneyRunner::new(guard));
            servers.push(declared);
        }
        let id = &run_context.enforcer.log.run;
        let record = Runs::new(&places.state).find(id)?.record();
        begun.get_or_init(|| (id.clone(), record.clone()));
        let (held, output_error) = (held.clone(), output_error.clone());
        Ok(Box::pin(async move {
            // It goes on without a reader, so that its run is sealed.
            let report = |line: String| {
                _ = writeln!(&client.output, "{}", inert(&line)).map_err(|error| output_error.set(error))
            };
            let outcome = tokio::select! {
                outcome = journey.run(&mut runners, &record, report) => outcome.inspect_err(|error| say(error)).ok(),
                () = run_context.ended() => None,
            };
            for (runner, server) in runners.into_iter().zip(servers) {
                runner.finish().await;
                server.end().await;
            }
            let _ = socket.shutdown(std::net::Shutdown::Write);
            outcome.map(|all_hold| Exit::Status((!*held.get_or_init(|| all_hold)).into()))
        }))
    };
    supervisor::supervise(
        &options,
        |places, user| policy.for_run(&options, &layer, places, user),
        Some(Box::new(companion)),
    )?;
    let Some((id, record)) = begun.get() else { return Ok(WRONG_INPUT.into()) };
    let missing = RecordSummary::read(record, u64::MAX).context("cannot read the journey's record")?.missing();
    missing.iter().for_each(|evidence| say(format_args!("the journey's run lacks the evidence `{evidence}`")));
    let holds = held.get() == Some(&true) && missing.is_empty();
    say(format_args!(
        "the journey {}; `doorward verify {id}` checks its record",
        if holds { "holds" } else { "FAILED" }
    ));
    if let Some(error) = output_error.get().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        return Err(unprinted(error).into());
    }
    Ok(if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
