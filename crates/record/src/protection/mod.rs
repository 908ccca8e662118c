//! The manifest of protections: what `prove` observed, as archives, snapshots and the console hold it.

mod page;
mod vocabulary;

pub use vocabulary::{Area, Build, Claim, Invariant};

use policy::{Reason, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: String,
    pub commit: String,
    pub kernel: String,
    pub architecture: String,
    /// RFC 3339, UTC.
    pub date: String,
    /// The Landlock ABI that the environment capped the kernel's at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landlock_cap: Option<u32>,
    /// The flags that chose its rows, if it is only a part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// Empty if no lab could be built.
    pub rungs: Vec<RungReport>,
    pub rows: Vec<Row>,
}

/// What `doctor` said of one rung, in the lab.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RungReport {
    pub name: String,
    /// Why it does not work.
    pub why: Option<String>,
    pub controls: Vec<Level>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub name: String,
    pub(crate) planned: String,
    /// As `doctor` states it.
    pub achieved: String,
    /// What the kernel showed of that level in a run on the rung.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub area: Area,
    pub capability: String,
    /// What the evidence supports.
    pub claim: Claim,
    /// What the docs say.
    pub planned: Claim,
    pub build: Build,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invariant: Option<Invariant>,
    /// The refusal that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    pub default: String,
    /// What a trial saw when something failed, or else that this is unmeasured.
    pub fails: String,
    pub platform: String,
    /// The rung on which it was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rung: Option<String>,
    pub trial: String,
    pub control: String,
    pub bounds: String,
    /// Why its trial cannot run on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacking: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InvariantStatus {
    Holds,
    Fails,
    /// None of its trials ran, or some may have been left out.
    Unmeasured,
}

impl Row {
    /// Its trial ran, and did not show what was planned.
    pub fn has_failed(&self) -> bool {
        self.lacking.is_none() && self.claim != self.planned
    }

    /// Whose colour it takes: it stops something, it leaves something open, or it failed. One that only tells has none.
    pub fn tone(&self) -> Option<Verdict> {
        match self.claim {
            _ if self.has_failed() => Some(Verdict::Deny),
            Claim::Denied | Claim::Redacted | Claim::ApprovalRequired => Some(Verdict::Allow),
            Claim::Observed | Claim::Detected | Claim::Evaluated => None,
            _ => Some(Verdict::Ask),
        }
    }

    /// For a row that has failed.
    pub fn shortfall(&self) -> String {
        format!("{} is {}, and should be {}", self.id, self.claim, self.planned)
    }
}

impl Manifest {
    pub fn failed(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.has_failed())
    }

    pub fn count(&self, is_counted: impl Fn(&Row) -> bool) -> usize {
        self.rows.iter().filter(|row| is_counted(row)).count()
    }

    /// Each claim, and how many rows make it.
    pub fn claims(&self) -> impl Iterator<Item = (Claim, usize)> {
        Claim::ALL.iter().map(|&claim| (claim, self.count(|row| row.claim == claim)))
    }

    /// The areas that have rows, with those.
    pub fn areas(&self) -> Vec<(Area, Vec<&Row>)> {
        let rows_of = |&area: &Area| (area, Vec::from_iter(self.rows.iter().filter(|row| row.area == area)));
        Area::ALL.iter().map(rows_of).filter(|(_, rows)| !rows.is_empty()).collect()
    }

    pub fn standing(&self, invariant: Invariant) -> InvariantStatus {
        let tried = || self.rows.iter().filter(|row| row.invariant == Some(invariant) && row.lacking.is_none());
        match (tried().next(), tried().any(Row::has_failed)) {
            (None, _) => InvariantStatus::Unmeasured,
            (_, true) => InvariantStatus::Fails,
            (_, false) if self.selection.is_some() => InvariantStatus::Unmeasured,
            (_, false) => InvariantStatus::Holds,
        }
    }

    /// Such as "10/10 invariants hold".
    pub fn contract(&self) -> String {
        let held =
            Invariant::ALL.iter().filter(|&&invariant| self.standing(invariant) == InvariantStatus::Holds).count();
        format!("{held}/{} invariants hold", Invariant::ALL.len())
    }

    /// What was measured, where and when.
    pub fn origin(&self) -> String {
        let Self { version, commit, kernel, architecture, date, .. } = self;
        let cap = self.landlock_cap.map(|abi| format!(" with Landlock capped at ABI {abi}")).unwrap_or_default();
        let part = self.selection.as_ref().map(|flags| format!(", only `{flags}`")).unwrap_or_default();
        format!("doorward {version} (commit {commit:.12}) on {kernel}{cap}, {architecture}, {date:.10}{part}")
    }
}
