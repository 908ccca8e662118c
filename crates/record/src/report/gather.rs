//! Makes a report of a record's lines, in one pass and in bounded memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use policy::Verdict;

use super::{Command, Counted, Finding, Host, Push, Refusal, Remark, Report, Tool, sentence};
use crate::text::shortened;
use crate::{Event, Exec, Flows, ParsedLine, Ruling, StepOutcome};

const MAX_ITEMS: usize = 2000;
/// How many lines are remembered for a later one that refers to them.
const MAX_RECENT: usize = 4096;

#[derive(Default)]
pub(crate) struct Gatherer {
    report: Report,
    findings: List<Finding>,
    refusals: List<Refusal>,
    pushes: List<Push>,
    events: List<Remark>,
    commands: List<Command>,
    hosts: BTreeMap<String, Host>,
    tools: BTreeMap<String, Tool>,
    flows: Flows<String>,
    /// By `seq`, in order.
    recent: VecDeque<(u64, Earlier)>,
    last_time: String,
}

enum Earlier {
    Refusal(usize),
    Request(String),
    Tool(String),
}

/// In the order of their first appearance.
struct List<T> {
    items: Vec<Counted<T>>,
    places: BTreeMap<(T, Option<String>), usize>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new(), places: BTreeMap::new() }
    }
}

impl<T: Clone + Ord> List<T> {
    /// Returns its place, if there is room for it.
    fn add(&mut self, what: T, line: &ParsedLine) -> Option<usize> {
        let caller = line.event.caller().cloned().unwrap_or_default();
        let key = (what, caller.program.clone());
        if self.items.len() < MAX_ITEMS && !self.places.contains_key(&key) {
            self.places.insert(key.clone(), self.items.len());
            self.items.push(Counted { what: key.0.clone(), count: 0, caller });
        }
        let place = *self.places.get(&key)?;
        add(&mut self.items[place].count, line.count);
        Some(place)
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Once there are too many names, further ones share an entry.
fn entry<'a, T: Default>(table: &'a mut BTreeMap<String, T>, name: &str) -> &'a mut T {
    let name = shortened(name);
    let has_room = table.len() < MAX_ITEMS || table.contains_key(&name);
    table.entry(if has_room { name } else { Exec::OTHERS.into() }).or_default()
}

impl Refusal {
    fn add_size(&mut self, size: Option<u64>) {
        size.inspect(|size| add(self.size.get_or_insert(0), *size));
    }
}

impl Gatherer {
    pub(crate) fn add(&mut self, line: &ParsedLine) {
        let report = &mut self.report;
        if line.time > self.last_time {
            self.last_time.clone_from(&line.time);
        }
        match &line.event {
            Event::RunStart(start) => {
                // Another chain of a daemon's run counts its lines anew.
                (self.flows, self.recent) = Default::default();
                if report.started.is_empty() || line.time < report.started {
                    report.run = start.part_of.clone().unwrap_or_else(|| line.run.clone());
                    (report.name, report.command) = (start.name.clone(), start.command.clone());
                    (report.state, report.started) = (start.state, line.time.clone());
                }
            }
            Event::RunEnd(end) if !end.goes_on => {
                (report.status, report.signal) = (Some(end.status), end.signal);
                (report.cpu_ms, report.peak_memory) = (end.cpu_ms, end.peak_memory);
            }
            // The other steps leave the command alive.
            Event::Kill { cause, step, outcome: StepOutcome::Done, .. }
                if line.child.is_none() && (step == "ask" || step == "kill") =>
            {
                report.stopped_by.get_or_insert_with(|| cause.clone());
            }
            Event::Exec(exec) => {
                let commands = &mut report.commands;
                // The first is the run's own command.
                if exec.is_command() && commands.total > 0 {
                    self.commands.add(Command { text: exec.command() }, line);
                    commands.count += 1;
                }
                add(&mut commands.total, line.count);
                add(&mut commands.folded, if exec.is_count() { line.count } else { 0 });
                add(entry(&mut commands.programs, exec.name()), line.count);
            }
            Event::Finding { detector, place, action, to, .. } => {
                let [detector, place, action] = [detector, place, action].map(|text| shortened(text));
                self.findings.add(Finding { detector, place, action, to: to.as_deref().map(shortened) }, line);
            }
            Event::Push(push) => {
                let refs = push.refs.iter().take(20).map(|update| shortened(&update.to_string())).collect();
                self.pushes
                    .add(Push { repo: shortened(&push.repo), refs, verdict: push.verdict, reason: push.reason }, line);
            }
            Event::File { path, event, .. } if event == "held" => {
                report.held.extend((report.held.len() < MAX_ITEMS).then(|| shortened(path)))
            }
            Event::Changes(changes) => report.changes = Some(changes.clone()),
            Event::Model(call) => {
                report.usage.add(call);
                entry(&mut report.models, &call.model).add(call);
            }
            event => {
                let remark = sentence(event).map(|text| Remark { kind: line.kind.clone(), text: shortened(&text) });
                remark.map(|remark| self.events.add(remark, line));
                event.ruling().inspect(|ruling| self.add_decision(line, ruling));
                self.add_outcome(event);
            }
        }
    }

    fn add_decision(&mut self, line: &ParsedLine, ruling: &Ruling<'_>) {
        let (event, mut earlier) = (&line.event, None);
        if ruling.verdict == Verdict::Deny || !ruling.enforced {
            let host = event.destination().map(|(host, _)| shortened(host));
            let (target, detail) = (shortened(&event.target()), ruling.detail.map(shortened));
            let refusal = Refusal {
                target,
                host,
                reason: ruling.reason,
                detail,
                enforced: ruling.enforced,
                request: None,
                other_requests: false,
                size: None,
            };
            add(&mut self.report.refused, line.count);
            earlier = self.refusals.add(refusal, line).map(Earlier::Refusal);
            if let (Some(Earlier::Refusal(place)), Event::Request { size, .. }) = (&earlier, event) {
                self.refusals.items[*place].what.add_size(*size);
            }
        }
        match event {
            _ if ruling.verdict != Verdict::Allow && ruling.enforced => {}
            Event::Connect { decided, .. } | Event::Request { decided, .. } => {
                let host = entry(&mut self.hosts, &decided.host);
                host.approved |= decided.approval.is_some();
                if event.opens_connection() {
                    (host.connections, host.unclosed) = (host.connections + 1, host.unclosed + 1);
                    self.flows.open(line.seq, shortened(&decided.host));
                } else if matches!(event, Event::Request { .. }) {
                    host.requests += 1;
                    earlier = Some(Earlier::Request(shortened(&decided.host)));
                }
            }
            Event::Tool { .. } => {
                entry(&mut self.tools, &event.target()).calls += 1;
                earlier = Some(Earlier::Tool(shortened(&event.target())));
            }
            _ => {}
        }
        self.recent.extend(earlier.map(|earlier| (line.seq, earlier)));
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT));
    }

    fn add_outcome(&mut self, event: &Event) {
        let recent = &self.recent;
        let earlier = |seq: &u64| recent.binary_search_by_key(seq, |(seq, _)| *seq).ok().map(|place| &recent[place].1);
        if let Some(flow) = self.flows.add(event) {
            let host = entry(&mut self.hosts, flow.owner.as_deref().unwrap_or(Exec::OTHERS));
            add(&mut host.sent, flow.sent);
            add(&mut host.received, flow.received);
            host.unclosed = host.unclosed.saturating_sub(flow.has_closed.into());
            host.failed += u64::from(matches!(event, Event::Close { error: Some(_), status: None, .. }));
        }
        match event {
            Event::Close { request: Some(request), status: Some(400..), .. } => {
                if let Some(Earlier::Request(host)) = earlier(request) {
                    entry(&mut self.hosts, host).failed += 1;
                }
            }
            Event::ToolResult { of, is_error: true } => {
                if let Some(Earlier::Tool(tool)) = earlier(of) {
                    entry(&mut self.tools, tool).failed += 1;
                }
            }
            Event::Unsent { of, method, path, size } => {
                if let Some(Earlier::Refusal(place)) = earlier(of) {
                    let refusal = &mut self.refusals.items[*place].what;
                    let request = shortened(&format!("{method} {path}"));
                    refusal.other_requests |= *refusal.request.get_or_insert_with(|| request.clone()) != request;
                    refusal.add_size(*size);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn finish(self) -> Report {
        let mut report = self.report;
        let times = [&report.started, &self.last_time].map(|time| humantime::parse_rfc3339(time).ok());
        let lasted = times[0].zip(times[1]).and_then(|(first, last)| last.duration_since(first).ok());
        report.duration_ms = lasted.unwrap_or_default().as_millis() as u64;
        (report.findings, report.refusals, report.pushes) =
            (self.findings.items, self.refusals.items, self.pushes.items);
        (report.events, report.commands.list) = (self.events.items, self.commands.items);
        report.hosts = self.hosts.into_iter().map(|(host, sums)| Host { host, ..sums }).collect();
        report.tools = self.tools.into_iter().map(|(tool, sums)| Tool { tool, ..sums }).collect();
        report.refusals.sort_by_key(|it| Reverse(it.count));
        report.hosts.sort_by_key(|it| Reverse(it.sent.saturating_add(it.received)));
        report.tools.sort_by_key(|it| Reverse(it.calls));
        report
    }
}
