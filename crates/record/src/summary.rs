//! What a record says, in sum: for the report, the job's page and the list of missing evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use policy::Evidence;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Totals;
use crate::reader::each_line;
use crate::text::{inert, plain, shortened, target_of};

/// The record has whatever lies beyond these.
const MAX_TARGETS: usize = 2000;
const MAX_REMARKS: usize = 200;

#[derive(Default)]
pub struct RecordSummary {
    pub(crate) start: Value,
    pub(crate) end: Value,
    pub(crate) totals: Totals,
    /// The `policy` lines, without their documents.
    pub(crate) generations: Vec<Value>,
    pub(crate) decisions: BTreeMap<Decision, u64>,
    /// Counts every decision, also those for which `decisions` had no room.
    pub(crate) outcomes: BTreeMap<Outcome, u64>,
    /// Lines that a reader should know of, such as findings and failures.
    pub(crate) remarks: Vec<Value>,
    /// The last line of some kinds.
    last: BTreeMap<String, Value>,
    required: BTreeSet<Evidence>,
    present: BTreeSet<Evidence>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Decision {
    pub outcome: Outcome,
    pub target: String,
    /// The refusal's reason, or the rule that allowed it.
    pub grounds: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Refused,
    LetThrough,
    Asked,
    Allowed,
}

impl Outcome {
    pub(crate) fn words(self) -> &'static str {
        ["refused", "let through by a dry run", "put to a person", "allowed"][self as usize]
    }
}

impl RecordSummary {
    /// Reads the first `bytes` of a record.
    pub fn read(record: &Path, bytes: u64) -> io::Result<Self> {
        let mut contents = Self::default();
        each_line(record, bytes, |line, facts| {
            contents.add(&facts.kind, serde_json::from_slice(line).unwrap_or_default());
            Ok(())
        })?;
        Ok(contents)
    }

    fn add(&mut self, kind: &str, mut line: Value) {
        self.totals.add(kind, &line);
        if line["verdict"].is_string() {
            self.count(&line);
        }
        let (worked, is_own) = (line["error"].is_null(), line["child"].is_null());
        match kind {
            "request" => self.found(Evidence::Requests, true),
            "tool" => self.found(Evidence::Tools, true),
            "checkpoint" => self.found(Evidence::Seal, line["seal"] == true),
            "run.start" => self.found(Evidence::Controls, line["planned"] == line["achieved"]),
            "anchor" => self.found(Evidence::Anchor, worked),
            "delivery" if line["what"] == "telemetry" => self.found(Evidence::Telemetry, worked),
            "posture" => self.found(Evidence::Posture, true),
            _ if is_plan(kind) => self.found(Evidence::Plans, true),
            _ => {}
        }
        // The other steps leave the command alive.
        let ends_the_run = matches!(line["step"].as_str(), Some("ask" | "kill"));
        if is_own && kind == "kill" && ends_the_run && line["outcome"] == "done" {
            self.last.entry(kind.into()).or_insert_with(|| line.clone());
        }
        if is_own && ["policy", "grants", "halt", "untrusted", "posture"].contains(&kind) {
            self.last.insert(kind.into(), line.clone());
        }
        match kind {
            "run.start" => self.start = line,
            "run.end" => self.end = line,
            "policy" => {
                let wanted = line["document"]["record"]["require"].as_array().into_iter().flatten();
                self.required.extend(wanted.filter_map(|word| Evidence::deserialize(word).ok()));
                line["document"].take();
                self.generations.extend((self.generations.len() < MAX_REMARKS).then_some(line));
            }
            "anchor" | "delivery" if worked => {}
            "trigger" | "kill" | "limit" | "posture" | "approval" | "tool.changed" | "finding" | "halt" | "notice"
            | "file" | "gap" | "anchor" | "delivery" => {
                self.remarks.extend((self.remarks.len() < MAX_REMARKS).then_some(line))
            }
            _ => {}
        }
    }

    /// The last word counts: a witness that failed in the end does not hold the whole record.
    fn found(&mut self, evidence: Evidence, is_there: bool) {
        let _ = if is_there { self.present.insert(evidence) } else { self.present.remove(&evidence) };
    }

    fn count(&mut self, line: &Value) {
        let outcome = match line["verdict"].as_str() {
            _ if line["enforced"] == false => Outcome::LetThrough,
            Some("allow") => Outcome::Allowed,
            Some("ask") => Outcome::Asked,
            _ => Outcome::Refused,
        };
        let grounds = plain(["reason", "rule", "detail"].iter().find_map(|key| line.get(key)).unwrap_or(&Value::Null));
        let decision = Decision { outcome, target: shortened(&target_of(line)), grounds: shortened(&grounds) };
        let (count, add) = (line["count"].as_u64().unwrap_or(1), |sum: &mut u64, more| *sum = sum.saturating_add(more));
        add(self.outcomes.entry(outcome).or_default(), count);
        // Refusals have room of their own, so that a busy run's allowed requests do not crowd them out.
        let room = if outcome == Outcome::Allowed { MAX_TARGETS / 2 } else { MAX_TARGETS };
        if self.decisions.len() < room || self.decisions.contains_key(&decision) {
            add(self.decisions.entry(decision).or_default(), count);
        }
        self.found(Evidence::Verdicts, true);
    }

    /// What any of the run's policies required.
    pub(crate) fn required(&self) -> &BTreeSet<Evidence> {
        &self.required
    }

    pub fn missing(&self) -> Vec<Evidence> {
        self.required.difference(&self.present).copied().collect()
    }

    /// How the run stood at its last line.
    pub(crate) fn posture(&self) -> Value {
        let last = |kind: &str| self.last.get(kind).unwrap_or(&Value::Null);
        json!({
            "state": if last("halt")["halted"] == true { Some("halted") } else { self.start["state"].as_str() },
            "stopped_by": last("kill")["cause"],
            "ended": self.end["time"],
            "status": self.end["status"],
            "policy": last("policy")["policy"],
            "generation": last("policy")["generation"],
            "write_hosts": last("policy")["write_hosts"],
            "bundles": last("grants")["bundles"],
            "revoked": last("grants")["revoked"],
            "live_grants": last("grants")["live"],
            "untrusted_content_from": last("untrusted")["host"],
            "signals": last("posture"),
        })
    }

    /// The most frequent first.
    pub(crate) fn decisions_with(&self, outcome: Outcome) -> Vec<(&Decision, u64)> {
        let with = self.decisions.iter().filter(|(decision, _)| decision.outcome == outcome);
        let mut found = Vec::from_iter(with.map(|(decision, count)| (decision, *count)));
        found.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        found
    }

    /// One sentence on how the run ended and what it was let do.
    pub(crate) fn headline(&self) -> String {
        let ending = match (self.end["status"].as_i64(), self.end["signal"].as_i64()) {
            (_, Some(signal)) => format!("The command was ended by signal {signal}."),
            (Some(status), _) => format!("The command ended with status {status}."),
            _ => "The record has no end: the run was still going, or its supervisor died.".into(),
        };
        let ending =
            if self.last.contains_key("kill") { format!("doorward stopped the run. {ending}") } else { ending };
        let counts =
            Vec::from_iter(self.outcomes.iter().rev().map(|(outcome, count)| format!("{count} {}", outcome.words())));
        match counts.is_empty() {
            true => format!("{ending} It tried to reach nothing."),
            false => format!("{ending} Of its attempts to reach something: {}.", counts.join(", ")),
        }
    }

    /// For a CI job's page. `notes` are doorward's own words.
    pub fn markdown(&self, notes: &[String]) -> String {
        const MAX_ROWS: usize = 25;
        // Within a code span nothing is markup, but a bar still ends a cell.
        let code = |text: &str| format!("` {} `", shortened(&inert(text)).replace('`', "'").replace('|', "¦"));
        let text = |key: &str| code(&plain(&self.start[key]));
        let mut page = format!(
            "\n### doorward run {}\n\n{} ran in the state {}. {}\n\n",
            text(if self.start["name"].is_string() { "name" } else { "run" }),
            text("command"),
            text("state"),
            self.headline()
        );
        if !self.outcomes.is_empty() {
            page.push_str("| decision | target | reason or rule | times |\n|---|---|---|--:|\n");
        }
        for (&outcome, &total) in &self.outcomes {
            let (words, mut rest) = (outcome.words(), total);
            for (Decision { target, grounds, .. }, count) in self.decisions_with(outcome).into_iter().take(MAX_ROWS) {
                page.push_str(&format!("| {words} | {} | {} | {count} |\n", code(target), code(grounds)));
                rest = rest.saturating_sub(count);
            }
            page.extend((rest > 0).then(|| format!("| {words} | others | | {rest} |\n")));
        }
        page.push_str(&format!("\n- Run {}\n", text("run")));
        page.extend(notes.iter().map(|note| format!("- {}\n", code(note))));
        page
    }
}

pub(crate) fn is_plan(kind: &str) -> bool {
    kind == "plan" || kind.starts_with("plan.")
}
