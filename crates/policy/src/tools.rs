//! `[tools]`: which calls may reach an MCP server, and with what.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::choice::{Choice, choice};
use crate::section::{Join, section};
use crate::when::label_matches;
use crate::{Constraint, Document, Layer, Period, Policy, Reason, Requirement, Signal, UserError, Verdict};

choice!(Annotation { Destructive "@destructive", OpenWorld "@open-world", ReadOnly "@read-only" });
choice!(
    /// How much of a call's arguments the record holds.
    Recorded { Digest "digest", Arguments "arguments" }
);

section!(Tools {
    allow: Listed,
    ask: BTreeSet<ToolPattern>,
    deny: BTreeSet<ToolPattern>,
    plan: BTreeSet<ToolPattern>,
    constraint: BTreeSet<Constraint>,
    rate: BTreeSet<Rate>,
    posture: BTreeSet<NeededSignals>,
    record: Option<Recorded>,
    recheck: Option<Period>,
});

/// A list that means everything while no layer gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Listed(pub Option<BTreeSet<ToolPattern>>);

impl Join for Listed {
    fn join(&mut self, later: &Self) {
        later.0.iter().for_each(|later| self.0.get_or_insert_default().join(later));
    }
}

/// `SERVER/NAME`, with `*` for any text, or an annotation in place of the name or of both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolPattern {
    server: String,
    name: String,
    annotation: Option<Annotation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    pub read_only: bool,
    pub destructive: bool,
    pub open_world: bool,
}

/// A call, as the rules see it.
pub struct ToolUse<'a> {
    pub server: &'a str,
    /// A tool's name, or `prompt:NAME`, `resource:URI` or `method:METHOD`.
    pub name: &'a str,
    pub traits: Traits,
    pub is_tool: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolDecision {
    pub verdict: Verdict,
    /// Set for every `Deny`.
    pub reason: Option<Reason>,
    /// In words, with the ceiling that holds it.
    pub rule: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Rate {
    pub tool: ToolPattern,
    pub max: u32,
    pub per: Period,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NeededSignals {
    pub tool: ToolPattern,
    pub signals: BTreeSet<Signal>,
}

impl Traits {
    pub const RISKIEST: Self = Self { read_only: false, destructive: true, open_world: true };
    /// Of a prompt or a resource.
    pub const READING: Self = Self { read_only: true, destructive: false, open_world: false };

    pub fn words(self) -> Vec<Annotation> {
        let each = Annotation::VALUES.iter().zip([self.destructive, self.open_world, self.read_only]);
        each.filter_map(|(annotation, has_it)| has_it.then_some(*annotation)).collect()
    }
}

impl ToolPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, UserError> {
        let text = text.trim();
        let (server, name) = match text.split_once('/') {
            None if text.starts_with('@') => ("*", text),
            Some((server, name)) if !name.trim().is_empty() && !name.contains(char::is_control) => {
                (server, name.trim())
            }
            _ => {
                let hint = format!(
                    "write `SERVER/TOOL`, such as `*/{}`, or an annotation such as `@destructive`",
                    text.trim_matches('/')
                );
                return Err(UserError::new(format!("`{text}` does not name both a server and a tool"), hint));
            }
        };
        crate::server_name(&server.replace('*', "x"))?;
        let server = server.trim().to_lowercase();
        if !name.starts_with('@') {
            return Ok(Self { server, name: name.into(), annotation: None });
        }
        Ok(Self { server, name: "*".into(), annotation: Some(Annotation::parse("annotation", name)?) })
    }

    pub fn matches(&self, call: &ToolUse<'_>) -> bool {
        // A tool cannot come under a rule for prompts or resources by its choice of name.
        let is_of_its_kind = !(call.is_tool && self.is_about_another_kind());
        is_of_its_kind
            && label_matches(&self.server, call.server)
            && label_matches(&self.name, call.name)
            && self.annotation.is_none_or(|annotation| call.traits.words().contains(&annotation))
    }

    /// A constraint on `files/*` is about tools. A prompt would lack their arguments.
    pub fn constrains(&self, call: &ToolUse<'_>) -> bool {
        self.matches(call) && (call.is_tool || self.is_about_another_kind())
    }

    fn is_about_another_kind(&self) -> bool {
        ["prompt:", "resource:", "method:"].iter().any(|kind| self.name.starts_with(kind))
    }

    /// Whether it surely matches all that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        // Only a `*` of this one can match a `*` of the other.
        label_matches(&self.server, &other.server)
            && label_matches(&self.name, &other.name)
            && self.annotation.is_none_or(|annotation| other.annotation == Some(annotation))
    }

    pub(crate) fn everything() -> Self {
        Self { server: "*".into(), name: "*".into(), annotation: None }
    }
}

impl fmt::Display for ToolPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.annotation {
            Some(annotation) if self.server == "*" => annotation.fmt(f),
            Some(annotation) => write!(f, "{}/{annotation}", self.server),
            None => write!(f, "{}/{}", self.server, self.name),
        }
    }
}

impl Serialize for ToolPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {} calls of `{}` in {}", self.max, self.tool, self.per)
    }
}

impl Default for ToolDecision {
    fn default() -> Self {
        Self { verdict: Verdict::Deny, reason: Some(Reason::NotListed), rule: None }
    }
}

impl Tools {
    fn judge(&self, call: &ToolUse<'_>) -> ToolDecision {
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

impl Document {
    /// A layer that has the signals read which only some tools need. Their failure closes nothing else.
    pub(crate) fn signals_for_tools(&self) -> Result<Option<Layer>, UserError> {
        let mut document = Self::default();
        for &signal in self.tools.posture.iter().flat_map(|needed| &needed.signals) {
            match signal {
                _ if self.posture.require.iter().any(|required| required.signal == signal) => {}
                Signal::User | Signal::MachineId | Signal::Hours | Signal::Command | Signal::Url => {
                    let what =
                        format!("`tools.posture` needs the signal `{signal}`, and nothing says what that must be");
                    return Err(UserError::new(what, "add it to `posture.require`, with `on_failure = \"warn\"`"));
                }
                _ => drop(document.posture.require.insert(Requirement::of(signal))),
            }
        }
        Ok((!document.posture.require.is_empty()).then(|| Layer { name: "`tools.posture`".into(), document }))
    }
}

impl Policy {
    /// Its own, then each ceiling's. A call must satisfy them all.
    pub fn tool_rules(&self) -> impl Iterator<Item = &Tools> {
        std::iter::once(self).chain(self.ceilings().iter().map(|it| &it.policy)).map(|policy| &policy.document().tools)
    }

    pub fn judge_tool(&self, call: &ToolUse<'_>) -> ToolDecision {
        self.ceilings().iter().fold(self.document().tools.judge(call), |own, ceiling| {
            let ToolDecision { verdict, reason, rule } = ceiling.policy.document().tools.judge(call);
            if verdict <= own.verdict {
                return own;
            }
            let rule = format!("{} of the ceiling {}", rule.as_deref().unwrap_or("`tools.allow`"), ceiling.name);
            ToolDecision { verdict, reason: reason.map(|_| Reason::Denied), rule: Some(rule) }
        })
    }

    /// How old the guard's knowledge of a server's lists may grow.
    pub fn recheck_tools_every(&self) -> Period {
        let own = self.document().tools.recheck.unwrap_or(Period(std::time::Duration::from_secs(60)));
        self.tool_rules().filter_map(|rules| rules.recheck).fold(own, Period::min)
    }
}
