//! What a record says, in sum: its report, its decisions, and the evidence that it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use policy::{Evidence, Reason, Verdict, WriteHost};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::reader::each_line;
use crate::report::{Gatherer, Report};
use crate::text::shortened;
use crate::{Event, FirstLine, Line, ParsedLine, Ruling, RunEnd, RunStart, RunState, Totals};

/// The record has whatever lies beyond these.
const MAX_TARGETS: usize = 2000;
const MAX_GENERATIONS: usize = 200;

#[derive(Default)]
pub struct RecordSummary {
    pub(crate) first: Option<FirstLine>,
    /// With its time.
    pub(crate) end: Option<(String, RunEnd)>,
    pub(crate) totals: Totals,
    pub(crate) generations: Vec<Generation>,
    pub(crate) decisions: BTreeMap<DecisionRow, u64>,
    /// Counts every decision, also those for which `decisions` had no room.
    pub(crate) outcomes: BTreeMap<Outcome, u64>,
    pub report: Report,
    is_halted: bool,
    posture: Posture,
    /// What any of the run's policies required.
    pub(crate) required: BTreeSet<Evidence>,
    present: BTreeSet<Evidence>,
}

/// A `policy` line, without its document.
pub(crate) struct Generation {
    pub time: String,
    pub child: Option<String>,
    pub write_hosts: Vec<String>,
}

/// How the run itself stood at its last line: an archive's `posture.json`.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Posture {
    state: Option<RunState>,
    stopped_by: Option<String>,
    ended: Option<String>,
    status: Option<i32>,
    policy: Option<String>,
    generation: Option<u64>,
    write_hosts: Option<BTreeSet<WriteHost>>,
    bundles: Option<BTreeSet<String>>,
    revoked: Option<BTreeSet<String>>,
    live_grants: Option<Vec<String>>,
    untrusted_content_from: Option<String>,
    /// The last `posture` line, as it is stored.
    signals: Option<Map<String, Value>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DecisionRow {
    pub outcome: Outcome,
    pub target: String,
    pub grounds: Grounds,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grounds {
    Reason(Reason),
    Approval(String),
    Rule(String),
    None,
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
        Self::of_chains([(record, bytes)])
    }

    /// The same for all the chains of a run.
    pub fn of_chains<P: AsRef<Path>>(chains: impl IntoIterator<Item = (P, u64)>) -> io::Result<Self> {
        let (mut summary, mut gatherer) = (Self::default(), Gatherer::default());
        for (record, bytes) in chains {
            each_line(record.as_ref(), bytes, |stored| {
                stored
                    .parse()
                    .inspect(|line| gatherer.add(line))
                    .into_iter()
                    .for_each(|line| summary.add(line, stored));
                Ok(())
            })?;
        }
        Ok(Self { report: gatherer.finish(), ..summary })
    }

    fn add(&mut self, line: ParsedLine, stored: &Line) {
        line.event.add_to(&mut self.totals, line.count);
        if let Some(ruling) = line.event.ruling() {
            self.count(&ruling, &line);
        }
        self.note_evidence(&line);
        if line.child.is_none() {
            self.update_posture(&line, stored);
        }
        match line.event {
            Event::RunStart(start) => self.first = Some(FirstLine { run: line.run, time: line.time, start }),
            Event::RunEnd(end) => self.end = Some((line.time, end)),
            Event::Policy { document, write_hosts, .. } => {
                let wanted = document["record"]["require"].as_array().into_iter().flatten();
                self.required.extend(wanted.filter_map(|word| Evidence::deserialize(word).ok()));
                let write_hosts = write_hosts.into_iter().map(|writable| writable.host).collect();
                let generation = Generation { time: line.time, child: line.child, write_hosts };
                self.generations.extend((self.generations.len() < MAX_GENERATIONS).then_some(generation));
            }
            _ => {}
        }
    }

    fn note_evidence(&mut self, line: &ParsedLine) {
        match &line.event {
            Event::Request { .. } => self.found(Evidence::Requests, true),
            Event::Tool { .. } => self.found(Evidence::Tools, true),
            Event::Checkpoint { seal } => self.found(Evidence::Seal, *seal),
            Event::RunStart(start) => self.found(Evidence::Controls, start.planned == start.achieved),
            Event::Anchor(delivery) => self.found(Evidence::Anchor, delivery.error.is_none()),
            Event::Delivery(delivery) if delivery.what == "telemetry" => {
                self.found(Evidence::Telemetry, delivery.error.is_none())
            }
            // The archive holds these lines as they are stored, so their fields do not matter.
            _ if line.kind == "posture" => self.found(Evidence::Posture, true),
            _ if is_plan(&line.kind) => self.found(Evidence::Plans, true),
            _ => {}
        }
    }

    fn update_posture(&mut self, line: &ParsedLine, stored: &Line) {
        let posture = &mut self.posture;
        match &line.event {
            Event::Policy { policy, generation, write_hosts, .. } => {
                (posture.policy, posture.generation) = (Some(policy.clone()), Some(*generation));
                posture.write_hosts = Some(write_hosts.clone());
            }
            Event::Grants { bundles, revoked, live, .. } => {
                (posture.bundles, posture.revoked) = (Some(bundles.clone()), Some(revoked.clone()));
                posture.live_grants = Some(live.clone());
            }
            Event::Halt { halted, .. } => self.is_halted = *halted,
            Event::Untrusted { host, .. } => posture.untrusted_content_from = Some(host.clone()),
            _ if line.kind == "posture" => posture.signals = Some(stored.fields()),
            _ => {}
        }
    }

    /// The last line decides: a witness that failed in the end does not hold the whole record.
    fn found(&mut self, evidence: Evidence, is_there: bool) {
        let _ = if is_there { self.present.insert(evidence) } else { self.present.remove(&evidence) };
    }

    fn count(&mut self, ruling: &Ruling<'_>, line: &ParsedLine) {
        let outcome = match ruling.verdict {
            _ if !ruling.enforced => Outcome::LetThrough,
            Verdict::Allow => Outcome::Allowed,
            Verdict::Ask => Outcome::Asked,
            Verdict::Deny => Outcome::Refused,
        };
        let grounds = match (ruling.approval.filter(|_| outcome == Outcome::Allowed), ruling.reason, ruling.rule) {
            (Some(approval), ..) => Grounds::Approval(shortened(approval)),
            (_, Some(reason), _) => Grounds::Reason(reason),
            (.., rule) => rule.map(shortened).map_or(Grounds::None, Grounds::Rule),
        };
        let decision = DecisionRow { outcome, target: shortened(&line.event.target()), grounds };
        let (count, add) = (line.count, |sum: &mut u64, more| *sum = sum.saturating_add(more));
        add(self.outcomes.entry(outcome).or_default(), count);
        // Refusals have room of their own, so that a busy run's allowed requests do not crowd them out.
        let room = if outcome == Outcome::Allowed { MAX_TARGETS / 2 } else { MAX_TARGETS };
        if self.decisions.len() < room || self.decisions.contains_key(&decision) {
            add(self.decisions.entry(decision).or_default(), count);
        }
        self.found(Evidence::Verdicts, true);
    }

    pub(crate) fn start(&self) -> Option<&RunStart> {
        self.first.as_ref().map(|first| &first.start)
    }

    /// The run's name, or else its id.
    pub(crate) fn title(&self) -> &str {
        self.first.as_ref().map_or("", |first| first.start.name.as_ref().unwrap_or(&first.run))
    }

    pub fn missing(&self) -> Vec<Evidence> {
        self.required.difference(&self.present).copied().collect()
    }

    pub(crate) fn posture(&self) -> Posture {
        let state = if self.is_halted { Some(RunState::Halted) } else { self.start().map(|start| start.state) };
        let (ended, status) = self.end.as_ref().map(|(time, end)| (time.clone(), end.status)).unzip();
        Posture { state, ended, status, stopped_by: self.report.stopped_by.clone(), ..self.posture.clone() }
    }

    /// The most frequent first.
    pub(crate) fn decisions_with(&self, outcome: Outcome) -> Vec<(&DecisionRow, u64)> {
        let with = self.decisions.iter().filter(|(decision, _)| decision.outcome == outcome);
        let mut found = Vec::from_iter(with.map(|(decision, count)| (decision, *count)));
        found.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        found
    }
}

pub(crate) fn is_plan(kind: &str) -> bool {
    kind == "plan" || kind.starts_with("plan.")
}
