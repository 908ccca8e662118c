//! What a trial has an agent do: an action of the probe's, or a call to a tool.

use std::fmt;

use serde_json::{Value, json};

use crate::programs::answer::Answer;
use crate::programs::http_client::Call;
use crate::programs::probe::Action;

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
