//! `doorward exec`: one more command within a live run's walls, with its environment and behind its door.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use anyhow::{Context, bail};
use control::Controller;
use record::Event;
use sandbox::{Launch, RunSocket, SandboxHandle, User};
use serde::{Deserialize, Serialize};
use workspace::Walls;

use crate::supervisor_error::SupervisorError;
use crate::{Ended, exit};

/// They describe the caller's terminal, which need not be the run's.
const TERMINAL_VARIABLES: [&str; 2] = ["TERM", "COLORTERM"];

const RUN_ENDED: &str = "the run has ended, and the command with it";

#[derive(Serialize, Deserialize)]
struct ExecRequest {
    command: Vec<OsString>,
    terminal: Vec<(OsString, OsString)>,
}

/// Returns once the command has ended. `line` is a control socket that has agreed to take one.
pub fn exec_in_run(line: UnixStream, command: Vec<OsString>) -> anyhow::Result<Ended> {
    let terminal = TERMINAL_VARIABLES.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect();
    match RunSocket::from(line)
        .follow_from_outside::<Result<Ended, SupervisorError>>(&ExecRequest { command, terminal })
    {
        Ok(answer) => Ok(answer?),
        Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            Ok(exit::stopped(RUN_ENDED.into()))
        }
        Err(error) => Err(error.into()),
    }
}

/// How the run's own command was started.
pub(crate) struct ExecServer {
    run: Weak<Controller>,
    inside: Arc<SandboxHandle>,
    walls: Walls,
    launch: Launch,
}

impl ExecServer {
    pub(crate) fn new(run: &Arc<Controller>, inside: &Arc<SandboxHandle>, walls: &Walls, launch: Launch) -> Self {
        Self { run: Arc::downgrade(run), inside: inside.clone(), walls: walls.clone(), launch }
    }

    pub(crate) fn serve(&self, caller: &RunSocket) -> io::Result<()> {
        let (request, streams) = caller.receive()?;
        caller.send(&self.run_command(request, streams, caller).map_err(SupervisorError::from))
    }

    fn run_command(&self, wanted: ExecRequest, streams: Vec<OwnedFd>, caller: &RunSocket) -> anyhow::Result<Ended> {
        let enforcer = self.run.upgrade().context("the run has just ended")?.enforcer.clone();
        let (log, scanner) = (&enforcer.log, enforcer.generation().scanner());
        let mut sandbox = match self.inside.open_exec(&streams) {
            Err(sandbox::Error::Frozen) => bail!("the run is frozen\n    hint: `doorward kill {}` ends it", log.run),
            opened => opened?,
        };
        drop(streams);
        let command = enforce::masked_command(
            &scanner,
            &Vec::from_iter(wanted.command.iter().map(|word| word.to_string_lossy().into())),
        );
        let start = Event::ExecStart { command, by: User::current().name };
        let of = log.append(&start).context("cannot write the record")?.seq();

        let program = wanted.command.first().cloned().unwrap_or_default();
        let mut launch = Launch { command: wanted.command, ..self.launch.clone() };
        launch.environment.extend(wanted.terminal);
        sandbox.build(self.walls.mount_plan());
        let (exit, message) = match sandbox
            .start(launch, crate::resources::observer(&enforcer, &self.inside, &self.walls))
        {
            // Its keeper goes only with the run.
            Ok(()) => sandbox.wait_for(caller, drop).map_or_else(|_| exit::stopped(RUN_ENDED.into()), |it| (it, None)),
            Err(error) => exit::failure(&error.into(), &program),
        };
        log.note(&Event::ExecEnd { of, status: exit.status() });
        Ok((exit, message))
    }
}
