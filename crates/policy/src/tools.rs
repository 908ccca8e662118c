//! `[tools]`: which calls may reach an MCP server, and with what.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use crate::choice::choice;
use crate::section::{Join, section};
use crate::{Constraint, Period, Reason, Signal, ToolPattern, ToolUse, Verdict};

choice!(
    /// How much of a call's arguments the record holds.
    ArgumentsKept { Digest "digest", Arguments "arguments" }
);

section!(Tools {
    /// What may be called. Every tool if not given.
    allow: ToolAllowlist,
    /// What a person must approve.
    ask: BTreeSet<ToolPattern>,
    /// What is refused, whatever allows it.
    deny: BTreeSet<ToolPattern>,
    /// What may be called only through an accepted plan.
    plan: BTreeSet<ToolPattern>,
    /// What an argument must be.
    constraint: BTreeSet<Constraint>,
    /// How often.
    rate: BTreeSet<Rate>,
    /// What must be true of the machine.
    posture: BTreeSet<ToolPosture>,
    /// How much of the arguments is recorded.
    record: Option<ArgumentsKept>,
    /// How often a server's lists are held against the pins.
    recheck: Option<Period>,
});

/// A list that means everything while no layer gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct ToolAllowlist(pub Option<BTreeSet<ToolPattern>>);

impl Join for ToolAllowlist {
    fn join(&mut self, later: &Self) {
        later.0.iter().for_each(|later| self.0.get_or_insert_default().join(later));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolDecision {
    pub verdict: Verdict,
    /// Set for every `Deny`.
    pub reason: Option<Reason>,
    /// In words, with the ceiling that holds it.
    pub rule: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, derive_more::Display)]
#[display("at most {max} calls of `{tool}` in {per}")]
pub struct Rate {
    /// `SERVER/TOOL`, or an annotation.
    pub tool: ToolPattern,
    /// So many calls.
    pub max: u32,
    /// In this time.
    pub per: Period,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct ToolPosture {
    /// `SERVER/TOOL`, or an annotation.
    pub tool: ToolPattern,
    /// All must pass.
    pub signals: BTreeSet<Signal>,
}

impl Default for ToolDecision {
    fn default() -> Self {
        Self { verdict: Verdict::Deny, reason: Some(Reason::NotListed), rule: None }
    }
}

impl Tools {
    pub(crate) fn judge(&self, call: &ToolUse<'_>) -> ToolDecision {
        let lists = [
            (Verdict::Deny, Some(&self.deny)),
            (Verdict::Ask, Some(&self.ask)),
            (Verdict::Allow, self.allow.0.as_ref()),
        ];
        let decide = |(verdict, list): (Verdict, Option<&BTreeSet<ToolPattern>>)| {
            let rule = match list {
                Some(list) => Some(format!("`{}` in `tools.{verdict}`", list.iter().find(|it| it.matches(call))?)),
                None => None,
            };
            Some(ToolDecision { verdict, reason: (verdict == Verdict::Deny).then_some(Reason::Denied), rule })
        };
        lists.into_iter().find_map(decide).unwrap_or_default()
    }
}
