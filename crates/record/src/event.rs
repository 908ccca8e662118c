//! What a line of the record can say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use policy::{Reason, Verdict, WriteHost};
use serde::{Deserialize, Serialize};

use crate::fields::{Approval, Decided, Delivery, RunEnd, RunStart, SignalReading, StepOutcome};

/// Every `kind` that this version writes.
pub const KINDS: &[&str] = &[
    "run.start",
    "run.end",
    "labels",
    "policy",
    "connect",
    "request",
    "close",
    "finding",
    "unscanned",
    "untrusted",
    "file",
    "grants",
    "halt",
    "notice",
    "approval",
    "limit",
    "trigger",
    "kill",
    "posture",
    "tool",
    "tool.changed",
    "message.refused",
    "server.start",
    "plan",
    "journey",
    "child.start",
    "child.refused",
    "child.end",
    "gap",
    "anchor",
    "delivery",
    "checkpoint",
];

/// It is written and read back as this type. The lines that scripts rely on are in `docs/record.md`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Event {
    #[serde(rename = "run.start")]
    RunStart(RunStart),
    /// A push changed the run's labels.
    #[serde(rename = "labels")]
    Labels { labels: BTreeMap<String, String> },
    #[serde(rename = "policy")]
    Policy {
        policy: String,
        generation: u64,
        reason: String,
        document: serde_json::Value,
        write_hosts: BTreeSet<WriteHost>,
    },
    #[serde(rename = "connect")]
    Connect {
        #[serde(flatten)]
        decided: Decided,
        /// The other answers that passed. They are tried if `address` is slow or dead.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        fallbacks: Vec<IpAddr>,
        /// The company proxy that is asked to connect.
        #[serde(skip_serializing_if = "Option::is_none")]
        via: Option<String>,
    },
    #[serde(rename = "request")]
    Request {
        #[serde(flatten)]
        decided: Decided,
        method: String,
        path: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        credential: Option<String>,
    },
    #[serde(rename = "close")]
    Close {
        of: u64,
        sent: u64,
        received: u64,
        /// The address that answered, if it was one of the fallbacks.
        #[serde(skip_serializing_if = "Option::is_none")]
        address: Option<IpAddr>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// A secret in a request. Its value is never here.
    #[serde(rename = "finding")]
    Finding {
        /// 0 in a line that counts a flood, which is stored without it.
        #[serde(default)]
        of: u64,
        detector: String,
        place: String,
        action: String,
    },
    /// A part of a request that the scanner could not read.
    #[serde(rename = "unscanned")]
    Unscanned { of: u64, place: String, why: String },
    /// The first content that no trusted bundle vouches for.
    #[serde(rename = "untrusted")]
    Untrusted { of: u64, host: String },
    /// Something happened to a protected path.
    #[serde(rename = "file")]
    File {
        path: String,
        event: String,
        /// At most how long it stood unprotected.
        #[serde(skip_serializing_if = "Option::is_none")]
        gap_ms: Option<u64>,
    },
    /// What is granted beside the files' own rules. There is a line whenever that changes.
    #[serde(rename = "grants")]
    Grants { bundles: BTreeSet<String>, revoked: BTreeSet<String>, live: Vec<String>, halted: bool },
    #[serde(rename = "halt")]
    Halt { halted: bool, cause: Option<String> },
    /// Something that the person is told, such as an edit that was held back.
    #[serde(rename = "notice")]
    Notice { text: String },
    /// A question for a person was put, or was settled.
    #[serde(rename = "approval")]
    Approval(Box<Approval>),
    /// One of the limits on upload and time was reached.
    #[serde(rename = "limit")]
    Limit { limit: String, value: String, reason: Reason },
    #[serde(rename = "trigger")]
    Trigger { trigger: String, armed: bool, detail: String },
    /// A step of the kill switch, or the request to end that comes before it in a graceful stop.
    #[serde(rename = "kill")]
    Kill {
        cause: String,
        step: String,
        outcome: StepOutcome,
        #[serde(skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
    },
    /// Every required signal, at the start and whenever an outcome changes.
    #[serde(rename = "posture")]
    Posture { signals: Vec<SignalReading> },
    /// A call to an MCP server, before it is sent or refused. One that a person is asked about has two.
    #[serde(rename = "tool")]
    Tool {
        server: String,
        tool: String,
        /// The protocol's method.
        call: String,
        verdict: Verdict,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
        #[serde(skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<String>,
        /// Their digest.
        arguments: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        values: Option<serde_json::Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        plan: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<String>,
        policy: String,
        generation: u64,
    },
    /// A server offers something that is not as it was pinned.
    #[serde(rename = "tool.changed")]
    ToolChanged { server: String, what: String, digest: String },
    /// A message or a client was turned away before it was known to be a call.
    #[serde(rename = "message.refused")]
    MessageRefused { server: String, verdict: Verdict, reason: Reason, detail: String },
    /// A declared server was started, as a run whose label `for-run` names this one.
    #[serde(rename = "server.start")]
    ServerStart { server: String },
    #[serde(rename = "plan")]
    Plan {
        id: String,
        server: String,
        /// `accepted`, `refused`, `applied` or `stopped`.
        event: String,
        steps: Vec<serde_json::Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<String>,
    },
    /// Whether a step of a journey went as expected.
    #[serde(rename = "journey")]
    Journey { step: u64, tool: String, holds: bool, detail: String },
    #[serde(rename = "child.start")]
    ChildStart { parent: String, name: Option<String>, command: Vec<String>, labels: BTreeMap<String, String> },
    #[serde(rename = "child.refused")]
    ChildRefused { command: Vec<String>, verdict: Verdict, reason: Reason, detail: String },
    #[serde(rename = "child.end")]
    ChildEnd { status: i32 },
    /// So many lines could not be written here. An action that waited for one of them was refused.
    #[serde(rename = "gap")]
    Gap { lines: u64, error: String },
    /// A witness began to take checkpoints, or stopped.
    #[serde(rename = "anchor")]
    Anchor(Delivery),
    /// The same for whatever else is made of the record.
    #[serde(rename = "delivery")]
    Delivery(Delivery),
    /// Only the writer makes these, and adds `key` and `signature`.
    #[serde(rename = "checkpoint")]
    Checkpoint {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        seal: bool,
    },
    #[serde(rename = "run.end")]
    RunEnd(RunEnd),
    /// A kind that a later version wrote, or a line whose fields do not fit its kind.
    #[serde(other, skip_serializing)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_kinds_is_that_of_the_events() {
        let named = include_str!("event.rs").lines().filter_map(|line| line.strip_prefix("    #[serde(rename = \""));
        let named = BTreeSet::from_iter(named.filter_map(|rest| rest.split('"').next()));
        assert_eq!(named, BTreeSet::from_iter(KINDS.iter().copied()));
    }
}
