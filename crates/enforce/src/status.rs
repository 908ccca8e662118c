//! A run's status, as `STATUS.json`, the commands, the console and the daemon's routes show it.

use std::collections::{BTreeMap, BTreeSet};

use export::DeliveryStatus;
use policy::{List, Policy, SpendLimit, Verdict};
use record::{RunStart, RunState, SignalReading, Spent};
use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;

const MAX_RULES: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub run: String,
    /// Of a child run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// Of one chain of a daemon's run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
    pub name: Option<String>,
    pub started: String,
    pub command: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub rung: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The file of its `--policy`.
    pub policy_file: Option<String>,
    pub state: RunState,
    /// Why its door is blocked.
    pub halted_by: Option<String>,
    /// The digest of the policy in force.
    pub policy: String,
    pub generation: u64,
    /// Its policy does not load, so nothing passes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub policy_invalid: bool,
    #[serde(flatten)]
    pub rules: Rules,
    pub unlisted: Option<Verdict>,
    pub bundles: BTreeSet<String>,
    pub revoked: BTreeSet<String>,
    pub ceilings: Vec<String>,
    /// What the policy's files ask for and is not in force.
    pub problem: Option<String>,
    /// The latest thing that the person should know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// On models, with its child runs.
    #[serde(skip_serializing_if = "Spent::is_nothing")]
    pub spent: Spent,
    /// `limits.cost` and `limits.tokens`.
    #[serde(skip_serializing_if = "SpendLimit::is_none")]
    pub budget: SpendLimit,
    /// The latest last.
    pub refusals: Vec<CountedRefusal>,
    pub waiting_for_approval: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<DeliveryStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub posture: Vec<SignalReading>,
    /// The URL of `kill.listen`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
}

/// The network rules that the ceilings leave room for, up to 1,000 of each list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CountedRefusal {
    #[serde(flatten)]
    pub refusal: Refusal,
    /// False for what a dry run let through.
    pub enforced: bool,
    pub count: u64,
    pub why: String,
    pub hint: Option<String>,
}

impl Status {
    pub const MAX_REFUSALS: usize = 20;

    /// With what never changes.
    pub fn at_start(run: &str, start: &RunStart) -> Self {
        let RunStart { name, part_of, command, labels, rung, .. } = start.clone();
        Self { run: run.into(), part_of, name, started: record::now(), command, labels, rung, ..Self::default() }
    }

    pub fn is_called(&self, id_or_name: &str) -> bool {
        self.run == id_or_name || self.name.as_deref() == Some(id_or_name)
    }
}

impl Rules {
    pub fn of(policy: &Policy) -> Self {
        let rules = |lists: &[List]| {
            let entries = policy.rules().iter().filter(|entry| lists.contains(&entry.list));
            entries
                .filter(|entry| policy.leaves_room_for(entry))
                .take(MAX_RULES)
                .map(|entry| entry.rule.to_string())
                .collect()
        };
        Self { allow: rules(&[List::Allow, List::AllowPrivate]), ask: rules(&[List::Ask]), deny: rules(&[List::Deny]) }
    }
}
