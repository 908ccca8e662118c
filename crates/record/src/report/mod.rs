//! What a run did, from its record alone: `doorward report`, a job's page, and an archive's first page.

mod gather;
mod outline;
mod render;
mod sentences;

use std::collections::BTreeMap;

use policy::{Reason, Verdict};
use serde::Serialize;

pub(crate) use self::gather::Gatherer;
pub use self::outline::{Outline, Phrase, Section, Topic};
pub use self::sentences::sentence;
use crate::{Caller, Changes, RunState, Spent};

/// As `report --json` prints it. Each list is bounded, and the record has the rest.
#[derive(Default, Serialize)]
pub struct Report {
    pub run: String,
    pub name: Option<String>,
    pub command: Vec<String>,
    pub state: RunState,
    pub started: String,
    /// `None` while it is live, or if its supervisor died.
    pub status: Option<i32>,
    pub signal: Option<i32>,
    /// Why doorward stopped it.
    pub stopped_by: Option<String>,
    /// Up to its last line.
    pub duration_ms: u64,
    pub cpu_ms: Option<u64>,
    pub peak_memory: Option<u64>,
    pub findings: Vec<Counted<Finding>>,
    /// The paths of held changes.
    pub held: Vec<String>,
    pub refusals: Vec<Counted<Refusal>>,
    /// With those for which the list had no room, and what a dry run let through.
    pub refused: u64,
    pub pushes: Vec<Counted<Push>>,
    /// Limits that were reached, answers of people, and whatever else a reader should know.
    pub events: Vec<Counted<Remark>>,
    pub changes: Option<Changes>,
    pub commands: Commands,
    pub hosts: Vec<Host>,
    pub tools: Vec<Tool>,
    pub usage: Spent,
    pub models: BTreeMap<String, Spent>,
}

#[derive(Serialize)]
pub struct Counted<T> {
    #[serde(flatten)]
    pub what: T,
    pub count: u64,
    /// Each program has an entry of its own. The command is its first.
    #[serde(flatten)]
    pub caller: Caller,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub detector: String,
    pub place: String,
    pub action: String,
    pub to: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Refusal {
    pub target: String,
    pub host: Option<String>,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// False for what a dry run let through.
    pub enforced: bool,
    /// Of a refused connection: the method and path of the first request that was seen on it.
    pub request: Option<String>,
    /// There were others with another method or path.
    pub other_requests: bool,
    /// Of the bodies that stated one, in sum.
    pub size: Option<u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Push {
    pub repo: String,
    pub refs: Vec<String>,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Remark {
    pub kind: String,
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct Commands {
    /// Every program that was started.
    pub total: u64,
    /// Those of them that have no line of their own.
    pub folded: u64,
    /// How many commands have a line. `list` may lack the last.
    pub count: u64,
    /// What the agent ran, in order.
    pub list: Vec<Counted<Command>>,
    /// How often each program was started.
    pub programs: BTreeMap<String, u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Command {
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct Host {
    pub host: String,
    pub connections: u64,
    /// Those that the door could see.
    pub requests: u64,
    /// Requests that were answered with 400 or more, and connections that ended in an error.
    pub failed: u64,
    pub sent: u64,
    pub received: u64,
    /// A person let some of it through.
    pub approved: bool,
    /// Connections without an end, whose last bytes may be missing.
    pub unclosed: u64,
}

#[derive(Default, Serialize)]
pub struct Tool {
    pub tool: String,
    pub calls: u64,
    pub failed: u64,
}
