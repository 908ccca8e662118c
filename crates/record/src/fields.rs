//! The parts of lines that several kinds of line, or a line and a run's status, have in common.

use std::collections::BTreeMap;
use std::net::IpAddr;

use policy::{OnFailure, Reason, RefUpdate, Verdict, words};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::program::Caller;

/// The version of the record's format.
pub const FORMAT: u32 = 1;

/// The exit status of a run that doorward stopped.
pub const STOPPED: u8 = 124;
/// Of one that doorward refused or failed. A run passes its command's status on, and commands rarely use these two.
pub const FAILED: u8 = 125;

/// The first line of a run's record, or of one chain of a daemon's run.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStart {
    pub format: u32,
    pub doorward: String,
    pub name: Option<String>,
    /// Of a daemon's run: its id, which is also that of its first chain.
    pub part_of: Option<String>,
    pub node: Option<String>,
    pub command: Vec<String>,
    pub folder: Option<String>,
    pub project: Option<String>,
    pub rung: String,
    pub state: RunState,
    /// From each control to its level.
    pub planned: BTreeMap<String, String>,
    pub achieved: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// Its `record.keep`, or `default`. A run that has neither began before runs were pruned by themselves.
    pub keep: Option<String>,
}

impl RunStart {
    pub fn new(rung: &str, state: RunState, command: Vec<String>) -> Self {
        let (name, part_of, node, folder, project, planned, achieved, labels) = Default::default();
        let (doorward, rung) = (env!("CARGO_PKG_VERSION").into(), rung.into());
        Self {
            format: FORMAT,
            doorward,
            name,
            part_of,
            node,
            command,
            folder,
            project,
            rung,
            state,
            planned,
            achieved,
            labels,
            keep: None,
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    /// As a shell would report it: 128 and the signal's number for a death by signal.
    pub status: i32,
    pub signal: Option<i32>,
    /// Why a daemon ended the chain.
    pub cause: Option<String>,
    /// It ends only this chain, and is not the run's seal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub goes_on: bool,
    /// In the chain that seals a daemon's run: all its others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chains: Vec<ChainHead>,
    /// Of all its processes.
    pub cpu_ms: Option<u64>,
    /// In bytes: of all its processes together if it had a cgroup, and else of the largest.
    pub peak_memory: Option<u64>,
    #[serde(flatten)]
    pub totals: Totals,
}

/// What the run did to its project. Without a snapshot, only the held changes are counted.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub added: Option<u64>,
    pub modified: Option<u64>,
    pub deleted: Option<u64>,
    pub held: u64,
    /// Of the list of paths and contents.
    pub digest: String,
    /// The first of those that are not held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<ChangedPath>,
    /// The branches and tags that moved, at most as many.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<String>,
    /// They are in a copy, and not in the project.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedPath {
    pub path: String,
    /// `added`, `modified` or `deleted`.
    pub change: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    /// The token's name, or for a command the user's.
    pub by: String,
    /// `routes`, `console` or `command line`.
    pub via: String,
    pub action: String,
    pub target: String,
    pub detail: Option<String>,
    /// The status of the answer, if it was not done.
    pub refused: Option<u16>,
}

/// Where one chain of a daemon's run ends, as the run's seal names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChainHead {
    pub run: String,
    pub node: String,
    pub lines: u64,
    /// The hash of the last of those lines.
    pub head: String,
    /// False if its node died, and so may have more of it.
    pub sealed: bool,
}

words!(
    /// How a run stands.
    #[derive(Default)]
    pub RunState {
        #[default]
        Enforced "enforced",
        DryRun "dry-run",
        /// Its rung gives less than was planned.
        Degraded "degraded",
        Unenforced "unenforced",
        Halted "halted",
        PolicyInvalid "policy-invalid",
        Killed "killed",
        Expired "expired",
        Deleted "deleted",
        /// Of the record in an archive of `prove`, which ran no command.
        Manifest "manifest",
    }
);

impl RunState {
    /// A weak rung is worse news than a dry run, and so is the one to show.
    pub fn in_mode(self, mode: policy::Mode) -> Self {
        if self == Self::Enforced && mode == policy::Mode::DryRun { Self::DryRun } else { self }
    }
}

words!(pub StepOutcome { Done "done", Skipped "skipped", Failed "failed" });

/// One of the signals that `[posture]` requires, as it was last read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignalReading {
    pub signal: String,
    /// `passed`, `failed` or `unknown`.
    pub outcome: String,
    pub detail: String,
    pub on_failure: OnFailure,
}

/// A question for a person was put, or was settled.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub event: ApprovalEvent,
    #[serde(flatten)]
    pub about: ApprovalTarget,
    pub verdict: Option<Verdict>,
    pub detail: Option<String>,
    /// Who answered, and how.
    pub by: Option<String>,
    pub via: Option<String>,
    /// `once`, `always` or a duration.
    pub lasts: Option<String>,
    /// Of an approval that another chain recorded first.
    pub until: Option<String>,
}

words!(#[derive(Default)] pub ApprovalEvent {
    #[default]
    Asked "asked", Approved "approved", Rejected "rejected", Unanswered "unanswered", Withdrawn "withdrawn"
});

/// What a question is about, in the fields of a `connect`, `request` or `tool` line.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApprovalTarget {
    pub host: Option<String>,
    pub port: Option<u16>,
    pub address: Option<IpAddr>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub credential: Option<String>,
    pub tool: Option<String>,
}

/// How it went with something that is made of the record, or sent from it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// `anchor`, `telemetry`, `summary`, `seal`, `export` or `sync`.
    pub what: String,
    /// A host, `syslog` or a file. Never a whole URL, which may be a secret.
    pub to: String,
    /// Absent if it worked.
    pub error: Option<String>,
    /// Of the archive that was sealed or exported.
    pub sha256: Option<String>,
}

impl Delivery {
    pub fn new(what: &str, to: &str, error: Option<String>) -> Self {
        Self { what: what.into(), to: to.into(), error, sha256: None }
    }
}

impl std::fmt::Display for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{} to {} failed: {error}", self.what, self.to),
            None => write!(f, "{} to {} worked", self.what, self.to),
        }
    }
}

/// What `connect` and `request` lines share.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    /// The `connect` line of the connection on which this happened.
    pub of: Option<u64>,
    pub host: String,
    pub port: u16,
    pub verdict: Verdict,
    pub enforced: bool,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub rule: Option<String>,
    pub address: Option<IpAddr>,
    /// The approval that let it through.
    pub approval: Option<String>,
    pub policy: String,
    pub generation: u64,
    #[serde(flatten)]
    pub caller: Caller,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Push {
    /// Its connection's line. A line that counts a flood is stored without it.
    #[serde(default)]
    pub of: u64,
    pub repo: String,
    pub refs: Vec<RefUpdate>,
    /// How many had no room in `refs`.
    pub more_refs: Option<usize>,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub approval: Option<String>,
    #[serde(flatten)]
    pub caller: Caller,
}

/// As `check` takes it.
impl std::fmt::Display for Push {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "push {}", self.repo)?;
        self.refs.iter().try_for_each(|update| write!(f, " {update}"))
    }
}

/// A record's traffic in sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
pub struct Totals {
    pub connections: u64,
    pub requests: u64,
    pub refusals: u64,
    /// Of the connections that have a `close` line.
    pub sent: u64,
    pub received: u64,
    /// How many have none, so that their bytes are unknown.
    pub unclosed: u64,
}

impl Serialize for Totals {
    /// A sum that lacks some connections is left out, so that nobody takes it for the whole.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("connections", &self.connections)?;
        map.serialize_entry("requests", &self.requests)?;
        map.serialize_entry("refusals", &self.refusals)?;
        if self.unclosed == 0 {
            map.serialize_entry("sent", &self.sent)?;
            map.serialize_entry("received", &self.received)?;
        } else {
            map.serialize_entry("unclosed", &self.unclosed)?;
        }
        map.end()
    }
}
