//! What a line of the record can say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use policy::{Digest, Reason, Verdict, WriteHost};
use serde::{Deserialize, Serialize};

use crate::Totals;

/// The version of the record's format.
pub const FORMAT: u32 = 1;

/// The exit status of a run that doorward stopped.
pub const STOPPED: u8 = 124;
/// Of one that doorward refused or failed. A run passes its command's status on, and commands rarely use these two.
pub const FAILED: u8 = 125;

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

#[derive(Debug, Serialize)]
#[serde(tag = "kind")]
pub enum Event<'a> {
    #[serde(rename = "run.start")]
    RunStart {
        format: u32,
        doorward: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        command: &'a [String],
        folder: &'a str,
        rung: &'a str,
        state: &'a str,
        /// From each control to its level.
        planned: &'a BTreeMap<&'static str, &'static str>,
        achieved: &'a BTreeMap<&'static str, &'static str>,
        labels: &'a BTreeMap<String, String>,
    },
    /// The start of one chain of the record of a daemon's client.
    #[serde(rename = "run.start")]
    ChainStart {
        format: u32,
        doorward: &'a str,
        name: &'a str,
        /// The run's id, which is also that of its first chain.
        #[serde(skip_serializing_if = "Option::is_none")]
        part_of: Option<&'a str>,
        node: &'a str,
        command: &'a [&'a str],
        rung: &'a str,
        state: &'a str,
        planned: serde_json::Value,
        achieved: serde_json::Value,
        labels: &'a BTreeMap<String, String>,
    },
    #[serde(rename = "run.end")]
    ChainEnd {
        status: i32,
        cause: String,
        /// It ends only this chain, and is not the run's seal.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        goes_on: bool,
        /// In the chain that seals the run: all its others.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        chains: Vec<crate::ChainHead>,
        #[serde(flatten)]
        totals: Totals,
    },
    /// A push changed the run's labels.
    #[serde(rename = "labels")]
    Labels { labels: &'a BTreeMap<String, String> },
    #[serde(rename = "policy")]
    Policy {
        policy: &'a Digest,
        generation: u64,
        reason: &'a str,
        document: &'a serde_json::Value,
        write_hosts: &'a BTreeSet<WriteHost>,
    },
    #[serde(rename = "connect")]
    Connect {
        #[serde(flatten)]
        decided: Decided<'a>,
        /// The other answers that passed. They are tried if `address` is slow or dead.
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        fallbacks: &'a [IpAddr],
        /// The company proxy that is asked to connect.
        #[serde(skip_serializing_if = "Option::is_none")]
        via: Option<&'a str>,
    },
    #[serde(rename = "request")]
    Request {
        #[serde(flatten)]
        decided: Decided<'a>,
        method: &'a str,
        path: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        credential: Option<&'a str>,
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
        error: Option<&'a str>,
    },
    /// A secret in a request. Its value is never here.
    #[serde(rename = "finding")]
    Finding { of: u64, detector: &'a str, place: &'a str, action: &'a str },
    /// A part of a request that the scanner could not read.
    #[serde(rename = "unscanned")]
    Unscanned { of: u64, place: &'a str, why: &'a str },
    /// The first content that no trusted bundle vouches for.
    #[serde(rename = "untrusted")]
    Untrusted { of: u64, host: &'a str },
    /// Something happened to a protected path.
    #[serde(rename = "file")]
    File {
        path: &'a str,
        event: &'a str,
        /// At most how long it stood unprotected.
        #[serde(skip_serializing_if = "Option::is_none")]
        gap_ms: Option<u64>,
    },
    /// What is granted beside the files' own rules. There is a line whenever that changes.
    #[serde(rename = "grants")]
    Grants { bundles: &'a BTreeSet<String>, revoked: &'a BTreeSet<&'a str>, live: &'a [String], halted: bool },
    #[serde(rename = "halt")]
    Halt { halted: bool, cause: Option<&'a str> },
    /// Something that the person is told, such as an edit that was held back.
    #[serde(rename = "notice")]
    Notice { text: &'a str },
    /// A question for a person was put, or has found its end.
    #[serde(rename = "approval")]
    Approval {
        id: &'a str,
        /// `asked`, `approved`, `rejected`, `unanswered` or `withdrawn`.
        event: &'a str,
        /// What it is about, in the fields of a `connect`, `request` or `tool` line.
        #[serde(flatten)]
        about: &'a serde_json::Value,
    },
    /// One of the limits on upload and time was reached.
    #[serde(rename = "limit")]
    Limit { limit: &'a str, value: &'a str, reason: Reason },
    #[serde(rename = "trigger")]
    Trigger { trigger: &'a str, armed: bool, detail: &'a str },
    /// A step of the kill switch, or the request to end that comes before it in a graceful stop.
    #[serde(rename = "kill")]
    Kill {
        cause: &'a str,
        step: &'a str,
        /// `done`, `skipped` or `failed`.
        outcome: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        detail: Option<&'a str>,
    },
    /// Every required signal, at the start and whenever an outcome changes.
    #[serde(rename = "posture")]
    Posture { signals: &'a [serde_json::Value] },
    /// A call to an MCP server, before it is sent or refused. One that a person is asked about has two.
    #[serde(rename = "tool")]
    Tool {
        server: &'a str,
        tool: &'a str,
        /// The protocol's method.
        call: &'a str,
        verdict: Verdict,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
        #[serde(skip_serializing_if = "Option::is_none")]
        detail: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        rule: Option<&'a str>,
        /// Their digest.
        arguments: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        values: Option<serde_json::Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        plan: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<&'a str>,
        policy: &'a Digest,
        generation: u64,
    },
    /// A server offers something that is not as it was pinned.
    #[serde(rename = "tool.changed")]
    ToolChanged { server: &'a str, what: &'a str, digest: &'a str },
    /// A message or a client was turned away before it was known to be a call.
    #[serde(rename = "message.refused")]
    MessageRefused { server: &'a str, verdict: Verdict, reason: Reason, detail: &'a str },
    /// A declared server was started, as a run whose label `for-run` names this one.
    #[serde(rename = "server.start")]
    ServerStart { server: &'a str },
    #[serde(rename = "plan")]
    Plan {
        id: &'a str,
        server: &'a str,
        /// `accepted`, `refused`, `applied` or `stopped`.
        event: &'a str,
        steps: &'a [serde_json::Value],
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<&'a str>,
    },
    /// Whether a step of a journey went as expected.
    #[serde(rename = "journey")]
    Journey { step: u64, tool: &'a str, holds: bool, detail: &'a str },
    #[serde(rename = "child.start")]
    ChildStart { parent: &'a str, name: Option<&'a str>, command: &'a [String], labels: &'a BTreeMap<String, String> },
    #[serde(rename = "child.refused")]
    ChildRefused { command: &'a [String], verdict: Verdict, reason: Reason, detail: &'a str },
    #[serde(rename = "child.end")]
    ChildEnd { status: i32 },
    /// So many lines could not be written here. An action that waited for one of them was refused.
    #[serde(rename = "gap")]
    Gap { lines: u64, error: &'a str },
    /// A witness began to take checkpoints, or stopped.
    #[serde(rename = "anchor")]
    Anchor(&'a Delivery),
    /// The same for whatever else is made of the record.
    #[serde(rename = "delivery")]
    Delivery(&'a Delivery),
    /// Only the writer makes these, and adds `key` and `signature`.
    #[serde(rename = "checkpoint")]
    Checkpoint {
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        seal: bool,
    },
    #[serde(rename = "run.end")]
    RunEnd {
        /// As a shell would report it: 128 and the signal's number for a death by signal.
        status: i32,
        #[serde(skip_serializing_if = "Option::is_none")]
        signal: Option<i32>,
        #[serde(flatten)]
        totals: Totals,
    },
}

impl Event<'_> {
    pub(crate) fn is_refusal(&self) -> bool {
        match self {
            Self::Connect { decided, .. } | Self::Request { decided, .. } => {
                decided.verdict == Verdict::Deny && decided.enforced
            }
            // Each request that is refused for a secret has one of these too.
            Self::Finding { action, .. } => *action == "refused",
            Self::Tool { verdict, .. } => *verdict == Verdict::Deny,
            Self::ChildRefused { .. } | Self::MessageRefused { .. } => true,
            _ => false,
        }
    }
}

/// How it went with something that is made of the record, or sent from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// `anchor`, `telemetry`, `summary`, `seal`, `export` or `sync`.
    pub what: String,
    /// A host, `syslog` or a file. Never a whole URL, which may be a secret.
    pub to: String,
    /// Absent if it worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Of the archive that was sealed or exported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl Delivery {
    pub fn new(what: &str, to: &str, error: Option<String>) -> Self {
        Self { what: what.into(), to: to.into(), error, sha256: None }
    }
}

impl std::fmt::Display for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{} to {} failed: {error}", self.what, self.to),
            None => write!(f, "{} to {} worked", self.what, self.to),
        }
    }
}

/// What `connect` and `request` lines share.
#[derive(Debug, Serialize)]
pub struct Decided<'a> {
    /// The `connect` line of the connection on which this happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    pub host: &'a str,
    pub port: u16,
    pub verdict: Verdict,
    pub enforced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The approval that let it through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<&'a str>,
    pub policy: &'a Digest,
    pub generation: u64,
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
