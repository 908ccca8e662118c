//! The manifest of protections: what `prove` observed, as archives, snapshots and the console hold it.

mod vocabulary;

use policy::{Reason, Verdict};
use serde::{Deserialize, Serialize};

pub use vocabulary::{Area, Build, Claim, Invariant};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: String,
    pub commit: String,
    pub kernel: String,
    pub architecture: String,
    /// RFC 3339, UTC.
    pub date: String,
    /// The Landlock ABI that the environment capped the kernel's at.
    pub landlock_cap: Option<u32>,
    /// The flags that chose its rows, if it is only a part.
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

#[serde_with::skip_serializing_none]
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
    pub invariant: Option<Invariant>,
    /// The refusal that it is about.
    pub reason: Option<Reason>,
    pub default: String,
    /// What a trial saw when something failed, or else that this is unmeasured.
    pub fails: String,
    pub platform: String,
    /// The rung on which it was tried.
    pub rung: Option<String>,
    pub trial: String,
    pub control: String,
    pub bounds: String,
    /// Why its trial cannot run on this machine.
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

    pub fn markdown(&self) -> String {
        let claims = self.claims().map(|(claim, count)| [claim.to_string(), count.to_string(), claim.meaning().into()]);
        let builds = Build::ALL.iter().map(|&build| {
            [build.to_string(), self.count(|row| row.build == build).to_string(), build.meaning().into()]
        });
        let extent = match self.selection {
            Some(_) => format!("This is only a part of the manifest: {} of its rows", self.rows.len()),
            None => format!("There are {} rows, and {}", self.rows.len(), self.contract()),
        };
        let mut page = format!(
            "# Protection\n\n{INTRODUCTION}\n\nMeasured with {}.\n\n## Counts\n\n{extent}.\n\n{}\n{}",
            self.origin(),
            table(["claim", "rows", "means that"], claims),
            table(["build", "rows", "means that"], builds),
        );
        for (area, rows) in self.areas() {
            let head = ["id", "capability", "claim", "build", "default", "fails", "platform", "bounds"];
            page += &format!("\n## `{area}`\n\nOn {}.\n\n{}", area.meaning(), table(head, rows.into_iter().map(cells)));
        }
        page
    }
}

const INTRODUCTION: &str = "\
This page is generated by `doorward prove --markdown`. Each claim is what a trial showed, beside a control in which
the same action succeeded. `doorward prove --json` has what both observed on your own machine.
The column `fails` has what a trial saw when doorward was killed or another fault was brought about.";

fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    format!("{}{}|\n{}", line(head.map(str::to_owned)), "|---".repeat(N), String::from_iter(rows.map(line)))
}

fn cells(row: &Row) -> [String; 8] {
    let invariant = row.invariant.map(|invariant| invariant.to_string());
    let about = Vec::from_iter(invariant.into_iter().chain(row.reason.map(|reason| format!("`{reason}`"))));
    let capability = match about.is_empty() {
        true => row.capability.clone(),
        false => format!("{} ({})", row.capability, about.join(", ")),
    };
    let claim = match &row.lacking {
        Some(why) => format!("{}: {why}", row.claim),
        None if row.has_failed() => format!("**{}**, and not the planned {}", row.claim, row.planned),
        None => row.claim.to_string(),
    };
    let Row { id, build, default, fails, platform, bounds, .. } = row.clone();
    [format!("`{id}`"), capability, claim, build.to_string(), default, fails, platform, bounds]
}
