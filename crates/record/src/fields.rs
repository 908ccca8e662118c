//! The parts of lines that several kinds of line, or a line and a run's status, have in common.

use std::collections::BTreeMap;
use std::net::IpAddr;

use policy::{OnFailure, Reason, Verdict};
use serde::{Deserialize, Serialize};

use crate::Totals;

/// The version of the record's format.
pub const FORMAT: u32 = 1;

/// The exit status of a run that doorward stopped.
pub const STOPPED: u8 = 124;
/// Of one that doorward refused or failed. A run passes its command's status on, and commands rarely use these two.
pub const FAILED: u8 = 125;

/// The first line of a run's record, or of one chain of a daemon's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStart {
    pub format: u32,
    pub doorward: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Of a daemon's run: its id, which is also that of its first chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    pub rung: String,
    pub state: RunState,
    /// From each control to its level.
    pub planned: BTreeMap<String, String>,
    pub achieved: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}

impl RunStart {
    pub fn new(rung: &str, state: RunState, command: Vec<String>) -> Self {
        let (name, part_of, node, folder, planned, achieved, labels) = Default::default();
        let (doorward, rung) = (env!("CARGO_PKG_VERSION").into(), rung.into());
        Self { format: FORMAT, doorward, name, part_of, node, command, folder, rung, state, planned, achieved, labels }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    /// As a shell would report it: 128 and the signal's number for a death by signal.
    pub status: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// Why a daemon ended the chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// It ends only this chain, and is not the run's seal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub goes_on: bool,
    /// In the chain that seals a daemon's run: all its others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chains: Vec<ChainHead>,
    #[serde(flatten)]
    pub totals: Totals,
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

/// How a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    #[default]
    Enforced,
    DryRun,
    /// Its rung gives less than was planned.
    Degraded,
    Unenforced,
    Halted,
    PolicyInvalid,
    Killed,
    Expired,
    Deleted,
    /// Of the record in an archive of `prove`, which ran no command.
    Manifest,
}

impl RunState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Enforced => "enforced",
            Self::DryRun => "dry-run",
            Self::Degraded => "degraded",
            Self::Unenforced => "unenforced",
            Self::Halted => "halted",
            Self::PolicyInvalid => "policy-invalid",
            Self::Killed => "killed",
            Self::Expired => "expired",
            Self::Deleted => "deleted",
            Self::Manifest => "manifest",
        }
    }

    /// A weak rung is worse news than a dry run, and so is the one to show.
    pub fn in_mode(self, mode: policy::Mode) -> Self {
        if self == Self::Enforced && mode == policy::Mode::DryRun { Self::DryRun } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepOutcome {
    Done,
    Skipped,
    Failed,
}

impl StepOutcome {
    pub fn word(self) -> &'static str {
        ["done", "skipped", "failed"][self as usize]
    }
}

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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: String,
    pub event: ApprovalEvent,
    #[serde(flatten)]
    pub about: ApprovalTarget,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Who answered, and how.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// `once`, `always` or a duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lasts: Option<String>,
    /// Of an approval that another chain recorded first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalEvent {
    #[default]
    Asked,
    Approved,
    Rejected,
    Unanswered,
    Withdrawn,
}

impl ApprovalEvent {
    pub fn word(self) -> &'static str {
        ["asked", "approved", "rejected", "unanswered", "withdrawn"][self as usize]
    }
}

/// What a question is about, in the fields of a `connect`, `request` or `tool` line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApprovalTarget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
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
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{} to {} failed: {error}", self.what, self.to),
            None => write!(f, "{} to {} worked", self.what, self.to),
        }
    }
}

/// What `connect` and `request` lines share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    /// The `connect` line of the connection on which this happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    pub host: String,
    pub port: u16,
    pub verdict: Verdict,
    pub enforced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The approval that let it through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    pub policy: String,
    pub generation: u64,
}
