//! What a line of the record can say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use policy::{Reason, Verdict, WriteHost};
use serde::{Deserialize, Serialize};
use strum::VariantNames;

use crate::fields::{
    Approval, Changes, Decided, Delivery, Operator, Push, RunEnd, RunStart, SignalReading, StepOutcome,
};
use crate::model_call::ModelCall;
use crate::program::{Caller, Exec};

/// It is written and read back as this type. The lines that scripts rely on are in `docs/record.md`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, VariantNames)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    #[serde(rename = "run.start")]
    RunStart(RunStart),
    #[serde(rename = "run.end")]
    RunEnd(RunEnd),
    /// A push changed the run's labels.
    Labels {
        labels: BTreeMap<String, String>,
    },
    Policy {
        policy: String,
        generation: u64,
        reason: String,
        document: serde_json::Value,
        write_hosts: BTreeSet<WriteHost>,
    },
    /// The machine's resolver is asked for an allowed name's SRV or TXT records.
    Lookup {
        host: String,
        #[serde(rename = "type")]
        record_type: String,
    },
    Connect {
        #[serde(flatten)]
        decided: Decided,
        /// The other answers that passed. They are tried if `address` is slow or dead.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        fallbacks: Vec<IpAddr>,
        /// The company proxy that is asked to connect.
        via: Option<String>,
    },
    Request {
        #[serde(flatten)]
        decided: Decided,
        method: String,
        path: String,
        credential: Option<String>,
        /// Of a refused one's body, if its head says.
        size: Option<u64>,
    },
    /// The first request on a connection that was refused.
    Unsent {
        of: u64,
        method: String,
        path: String,
        size: Option<u64>,
    },
    /// The bytes so far of a connection that stays open.
    Traffic {
        of: u64,
        sent: u64,
        received: u64,
    },
    /// The end of a connection and its last request. An earlier request has one with itself as `of`, and no bytes.
    Close {
        of: u64,
        sent: u64,
        received: u64,
        /// The address that answered, if it was one of the fallbacks.
        address: Option<IpAddr>,
        error: Option<String>,
        /// The line of the request that was answered with `status`.
        request: Option<u64>,
        status: Option<u16>,
    },
    Exec(Exec),
    Model(Box<ModelCall>),
    /// A git push, once it is refused or all of it has been scanned.
    Push(Box<Push>),
    /// A secret in a request. Its value is never here.
    Finding {
        /// 0 in a line that counts a flood, which is stored without it.
        #[serde(default)]
        of: u64,
        detector: String,
        place: String,
        action: String,
        /// The host that it was on its way to.
        to: Option<String>,
        #[serde(flatten)]
        caller: Caller,
    },
    /// A part of a request that the scanner could not read.
    Unscanned {
        of: u64,
        place: String,
        why: String,
    },
    /// The first content that no trusted bundle vouches for.
    Untrusted {
        of: u64,
        host: String,
    },
    /// Something happened to a protected path.
    File {
        path: String,
        event: String,
        /// At most how long it stood unprotected.
        gap_ms: Option<u64>,
    },
    Changes(Changes),
    /// What is granted beside the files' own rules. There is a line whenever that changes.
    Grants {
        bundles: BTreeSet<String>,
        revoked: BTreeSet<String>,
        live: Vec<String>,
        halted: bool,
    },
    Halt {
        halted: bool,
        #[serialize_always]
        cause: Option<String>,
    },
    /// Something that the person is told, such as an edit that was held back.
    Notice {
        text: String,
    },
    /// A question for a person was put, or was settled.
    Approval(Box<Approval>),
    /// One of the limits on upload, time, spending and resources was reached.
    Limit {
        limit: String,
        value: String,
        reason: Reason,
    },
    Trigger {
        trigger: String,
        armed: bool,
        detail: String,
    },
    /// A step of the kill switch, or the request to end that comes before it in a graceful stop.
    Kill {
        cause: String,
        step: String,
        outcome: StepOutcome,
        detail: Option<String>,
    },
    /// Every required signal, at the start and whenever an outcome changes.
    Posture {
        signals: Vec<SignalReading>,
    },
    /// A call to an MCP server, before it is sent or refused. One that a person is asked about has two.
    Tool {
        server: String,
        tool: String,
        /// The protocol's method.
        call: String,
        verdict: Verdict,
        reason: Option<Reason>,
        detail: Option<String>,
        rule: Option<String>,
        /// Their digest.
        arguments: String,
        values: Option<serde_json::Value>,
        plan: Option<String>,
        approval: Option<String>,
        policy: String,
        generation: u64,
    },
    /// The server's answer to the call in the line `of`.
    #[serde(rename = "tool.result")]
    ToolResult {
        of: u64,
        is_error: bool,
    },
    /// A server offers something that is not as it was pinned.
    #[serde(rename = "tool.changed")]
    ToolChanged {
        server: String,
        what: String,
        digest: String,
    },
    /// A message or a client was turned away before it was known to be a call.
    #[serde(rename = "message.refused")]
    MessageRefused {
        server: String,
        verdict: Verdict,
        reason: Reason,
        detail: String,
    },
    /// A declared server was started, as a run whose label `for-run` names this one.
    #[serde(rename = "server.start")]
    ServerStart {
        server: String,
    },
    Plan {
        id: String,
        server: String,
        /// `accepted`, `refused`, `applied` or `stopped`.
        event: String,
        steps: Vec<serde_json::Value>,
        approval: Option<String>,
    },
    /// Whether a step of a journey went as expected.
    Journey {
        step: u64,
        tool: String,
        holds: bool,
        detail: String,
    },
    #[serde(rename = "child.start")]
    ChildStart {
        parent: String,
        #[serialize_always]
        name: Option<String>,
        command: Vec<String>,
        labels: BTreeMap<String, String>,
    },
    #[serde(rename = "child.refused")]
    ChildRefused {
        command: Vec<String>,
        verdict: Verdict,
        reason: Reason,
        detail: String,
    },
    #[serde(rename = "child.end")]
    ChildEnd {
        status: i32,
    },
    /// A person started one more command, with `doorward exec`.
    #[serde(rename = "exec.start")]
    ExecStart {
        command: Vec<String>,
        by: String,
    },
    #[serde(rename = "exec.end")]
    ExecEnd {
        of: u64,
        status: i32,
    },
    /// Somebody changed something through a daemon, or was refused. It is in the node's own chain.
    Operator(Operator),
    /// So many lines could not be written here. An action that waited for one of them was refused.
    Gap {
        lines: u64,
        error: String,
    },
    /// A witness began to take checkpoints, or stopped.
    Anchor(Delivery),
    /// The same for whatever else is made of the record.
    Delivery(Delivery),
    /// Only the writer makes these, and adds `key` and `signature`.
    Checkpoint {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        seal: bool,
    },
    /// A kind that a later version wrote, or a line whose fields do not fit its kind.
    #[serde(other, skip_serializing)]
    Unknown,
}

impl Event {
    /// Every `kind` that this version writes: the words of a variant's name, joined by dots.
    pub fn kinds() -> Vec<String> {
        Self::VARIANTS.iter().filter(|name| **name != "unknown").map(|name| name.replace('_', ".")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_kinds_is_that_of_the_events() {
        let is_unknown =
            |kind| matches!(serde_json::from_value(serde_json::json!({ "kind": kind })), Ok(Event::Unknown));
        assert_eq!(
            Event::kinds().into_iter().chain(["run".into()]).find(|kind| is_unknown(kind.clone())).unwrap(),
            "run"
        );
    }
}
