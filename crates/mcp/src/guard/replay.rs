//! Judges calls by their names and annotations alone, with no server: for `policy replay`, `policy suggest`
//! and `policy test`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use config::Places;
use policy::{Policy, Reason, ToolDecision, ToolPattern, Traits, UserError, Verdict};
use record::{Event, ParsedLine, Reader};
use serde_json::{Value, json};

use super::judge::JUDGED_BY;
use super::own_tools::OWN_TOOL_NAMES;
use crate::call::{Call, traits_of};
use crate::pins::Pins;

/// A call without its arguments.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{server}/{name}")]
pub struct NamedCall {
    server: String,
    name: String,
    method: String,
    is_planned: bool,
    /// `None` where they are not known, which counts as the riskiest.
    hints: Option<[bool; 3]>,
}

impl NamedCall {
    /// `SERVER/NAME`, and then the tool's annotations, as `@read-only`.
    pub fn parse(text: &str) -> Result<Self, UserError> {
        const WORDS: [&str; 3] = ["@read-only", "@destructive", "@open-world"];
        let mut words = text.split_whitespace();
        let target = words.next().and_then(|target| target.split_once('/')).filter(|(_, name)| !name.is_empty());
        let (server, name) = target.ok_or_else(|| {
            UserError::new("it does not name both a server and a tool", "write it like `files/read_file @read-only`")
        })?;
        let mut hints = None;
        for word in words {
            let place = WORDS.iter().position(|known| known.eq_ignore_ascii_case(word));
            hints.get_or_insert([false; 3])[place.ok_or_else(|| UserError::unknown("annotation", word, &WORDS))?] =
                true;
        }
        let method = match name.split_once(':') {
            Some(("prompt", _)) => "prompts/get",
            Some(("resource", _)) => "resources/read",
            Some(("method", method)) => method,
            _ => "tools/call",
        };
        Ok(Self {
            server: policy::server_name(server)?,
            name: name.into(),
            method: method.into(),
            is_planned: false,
            hints,
        })
    }

    fn call(&self) -> Call {
        let mut call = Call::new(&self.method, self.name.clone(), &Value::Null.into());
        call.definition = self.hints.map(|[reads, destroys, is_open]| {
            json!({ "annotations": { "readOnlyHint": reads, "destructiveHint": destroys, "openWorldHint": is_open } }).into()
        });
        call
    }

    /// What `allow`, `ask`, `deny` and `plan` say.
    pub fn judge(&self, policy: &Policy) -> ToolDecision {
        let call = self.call();
        let listed = call.judge_by_lists(&self.server, policy);
        match call.plan_rule(&self.server, policy).filter(|_| !self.is_planned && listed.reason.is_none()) {
            Some(rule) => ToolDecision { verdict: Verdict::Deny, reason: Some(Reason::PlanRequired), rule: Some(rule) },
            None => listed,
        }
    }

    /// Whether a constraint, a rate or a posture signal has a say too, which only a live call can show.
    pub fn has_conditions(&self, policy: &Policy) -> bool {
        let call = self.call();
        call.spellings().iter().map(|name| call.use_as(&self.server, name)).any(|it| {
            policy.tool_rules().any(|rules| {
                rules.constraint.iter().any(|constraint| constraint.tool.constrains(&it))
                    || rules.rate.iter().any(|rate| rate.tool.matches(&it))
                    || rules.posture.iter().any(|needed| needed.tool.matches(&it))
            })
        })
    }

    pub fn lacks_annotations(&self) -> bool {
        self.hints.is_none() && self.call().is_tool()
    }

    /// The rules that allow this and nothing else. `None` if its name would read as a pattern.
    pub fn rules(&self) -> Option<BTreeSet<ToolPattern>> {
        let rules = Vec::from_iter(self.call().spellings().iter().map(|name| format!("{}/{name}", self.server)));
        let text = json!({ "tools": { "allow": rules } }).to_string();
        let is_literal = !text.contains('*') && !self.name.trim_start().starts_with('@');
        policy::load("the record", text.as_bytes()).ok().filter(|_| is_literal)?.document.tools.allow.0
    }
}

/// The calls of some runs.
#[derive(Default)]
pub struct PastCalls {
    /// With what the lists of rules said of each, and how often.
    pub decided: BTreeMap<(NamedCall, Verdict, Option<Reason>), u64>,
    /// How many something else refused, or another run judged.
    pub others: u64,
}

impl PastCalls {
    /// A record has no annotations, so each tool's come from its pin.
    pub fn add(&mut self, record: &Path, places: &Places) -> Result<(), UserError> {
        let unreadable = |error| UserError::new(format!("cannot read {}: {error}", record.display()), "verify the run");
        let (mut reader, mut pins) = (Reader::open(record).map_err(unreadable)?, BTreeMap::new());
        while let Some(line) = reader.next_line().map_err(unreadable)? {
            let Some(ParsedLine { event, count, .. }) = line.parse().filter(|line| line.kind == "tool") else {
                continue;
            };
            let Event::Tool { server, tool: name, call: method, verdict, reason, detail, rule, plan, approval, .. } =
                event
            else {
                // A later version wrote it.
                self.others = self.others.saturating_add(count);
                continue;
            };
            let (server, is_planned) = (policy::server_name(&server)?, plan.is_some());
            let mut named = NamedCall { server, name, method, is_planned, hints: None };
            let (call, rule, detail) = (named.call(), rule.unwrap_or_default(), detail.unwrap_or_default());
            if call.is_follow_up() || (call.is_tool() && OWN_TOOL_NAMES.contains(&named.name.as_str())) {
                continue;
            }
            let asks = |text: &str| text.contains("`tools.ask`");
            // A call that a person was asked about has two lines, but a step of a plan only one.
            let was = match (verdict, reason) {
                (Verdict::Ask, _) if asks(&detail) && !is_planned => Verdict::Ask,
                (Verdict::Allow, _) if asks(&rule) && (is_planned || approval.is_none()) => Verdict::Ask,
                (Verdict::Ask, _) | (_, Some(Reason::ApprovalRejected | Reason::ApprovalTimeout)) => continue,
                (Verdict::Allow, _) if asks(&rule) => continue,
                (Verdict::Allow, _) if !rule.starts_with(JUDGED_BY) => Verdict::Allow,
                (_, Some(Reason::Denied | Reason::NotListed | Reason::PlanRequired)) => Verdict::Deny,
                _ => {
                    self.others = self.others.saturating_add(count);
                    continue;
                }
            };
            if !pins.contains_key(&named.server) {
                pins.insert(named.server.clone(), Pins::open(places, &named.server)?);
            }
            let pinned = pins.get(&named.server).and_then(|pins| pins.tool(&named.name)).filter(|_| call.is_tool());
            named.hints = pinned.map(traits_of).map(|it: Traits| [it.read_only, it.destructive, it.open_world]);
            let times = self.decided.entry((named, was, reason)).or_default();
            *times = times.saturating_add(count);
        }
        Ok(())
    }
}
