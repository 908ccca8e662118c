//! A process that a trial talks to, one line at a time: the probe, or the guard of an MCP server.

use std::fmt;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::programs::answer::Answer;
use crate::programs::http_client::Call;
use crate::programs::probe::Action;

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

/// It is sent as one line, and answered with one.
pub(crate) trait AgentAction: fmt::Display {
    /// The command that confines or guards the agent.
    const SUBCOMMAND: &str = "run";
    /// The subcommand of `doorward lab` that does it.
    const PROGRAM: &str = "probe";

    fn line(&self) -> String;

    /// Once this is answered, the agent is up.
    fn handshake() -> String {
        Action::Nothing.line()
    }

    fn read(line: &str) -> serde_json::Result<Answer> {
        serde_json::from_str(line)
    }
}

impl AgentAction for Action {
    fn line(&self) -> String {
        format!("{}\n", json!(self))
    }
}

impl AgentAction for Call {
    fn line(&self) -> String {
        Action::Call(self.clone()).line()
    }
}

pub(crate) struct ToolCall {
    tool: &'static str,
    arguments: Value,
    in_a_batch: bool,
}

impl ToolCall {
    pub(crate) fn to(tool: &'static str) -> Self {
        Self { tool, arguments: json!({}), in_a_batch: false }
    }

    pub(crate) fn with(self, arguments: Value) -> Self {
        Self { arguments, ..self }
    }

    pub(crate) fn batched(self) -> Self {
        Self { in_a_batch: true, ..self }
    }
}

impl AgentAction for ToolCall {
    const SUBCOMMAND: &str = "mcp";
    const PROGRAM: &str = "tool-server";

    fn line(&self) -> String {
        let params = json!({ "name": self.tool, "arguments": self.arguments });
        let request = json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params });
        format!("{}\n", if self.in_a_batch { json!([request]) } else { request })
    }

    fn handshake() -> String {
        let params = json!({ "protocolVersion": "2025-11-25" });
        format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params }))
    }

    fn read(line: &str) -> serde_json::Result<Answer> {
        let Value::Object(mut message) = serde_json::from_str(line)? else { return Ok(Answer::failure("no answer")) };
        let result = message.remove("result").unwrap_or_default();
        let words = (result["_meta"]["doorward/refusal"].as_str())
            .or(result["content"][0]["text"].as_str())
            .or(message.get("error").and_then(|error| error["message"].as_str()));
        let succeeded = !result.is_null() && result["isError"] != true;
        Ok(Answer { succeeded, said: words.unwrap_or_default().into(), text: line.into() })
    }
}

impl fmt::Display for ToolCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "calling the tool `{}`{}", self.tool, if self.in_a_batch { " in a batch" } else { "" })?;
        serde_json::from_value::<Action>(self.arguments["action"].clone()).map_or(Ok(()), |it| write!(f, " for {it}"))
    }
}
