//! A process that a trial talks to, one line at a time: the probe, or the guard of an MCP server.

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, bail};

use super::action::AgentAction;
use crate::programs::answer::Answer;

/// It ends with the lab.
pub(crate) struct Agent {
    /// How it was started, for the description.
    pub setting: String,
    /// Its end is then an answer too, and no fault of the trial.
    pub may_be_gone: bool,
    child: Child,
    output: BufReader<ChildStdout>,
    errors: PathBuf,
}

impl Agent {
    pub(super) fn start(mut command: Command, setting: String, errors: PathBuf) -> anyhow::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(std::fs::File::create(&errors)?);
        let mut child = command.spawn().context("cannot start doorward")?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self { setting, may_be_gone: false, child, output, errors })
    }

    pub(crate) fn id(&self) -> i32 {
        self.child.id().cast_signed()
    }

    pub(crate) fn send(&mut self, line: &str) {
        // If it has ended, waiting for the answer says so.
        let _ = self.child.stdin.as_mut().map(|input| input.write_all(line.as_bytes()));
    }

    pub(crate) fn next_line(&mut self) -> anyhow::Result<String> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        if !line.ends_with('\n') {
            bail!("the process ended: {}", std::fs::read_to_string(&self.errors)?.trim());
        }
        Ok(line)
    }

    pub(crate) fn wait_until_ready<A: AgentAction>(mut self) -> anyhow::Result<Self> {
        self.send(&A::handshake());
        self.next_line().map(|_| self)
    }

    pub(crate) fn receive<A: AgentAction>(&mut self) -> anyhow::Result<Answer> {
        match self.next_line() {
            Err(_) if self.may_be_gone => Ok(Answer::failure("nowhere, since the process is gone")),
            line => Ok(A::read(&line?)?),
        }
    }

    pub(crate) fn ask<A: AgentAction>(&mut self, action: &A) -> anyhow::Result<Answer> {
        self.send(&action.line());
        self.receive::<A>()
    }

    /// Closes its input, and waits for its end.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.child.wait().map(drop)
    }

    /// Kills the first process alone, and keeps the streams open for any other.
    pub(crate) fn kill(&mut self) -> io::Result<()> {
        self.child.kill()?;
        let input = self.child.stdin.take();
        self.child.wait()?;
        (self.child.stdin, self.may_be_gone) = (input, true);
        Ok(())
    }
}
