//! A record for people: each command, with what it reached below it. What repeats is one row.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use policy::Verdict;
use record::report::sentence;
use record::units::{bytes, count, counted};
use record::{Decided, Event, Flows, ParsedLine, Ruling, Spent};

use crate::output::{inert, painted, times};

/// Beyond so many rows, an entry's hosts and refusals are counted together.
const MAX_ROWS: usize = 30;
/// How many lines are remembered for a later one that refers to them.
const MAX_REMEMBERED: usize = 1 << 14;
const MAX_NAMED: usize = 4;

#[derive(Default)]
pub(super) struct Timeline {
    entries: VecDeque<Entry>,
    /// How many entries have been printed.
    printed: usize,
    /// By the `seq` of each line: its command's line, and where it is shown.
    places: BTreeMap<u64, Place>,
    /// The name of each command's program, by its line.
    commands: BTreeMap<u64, String>,
    flows: Flows<Place>,
    last_heading: Option<Option<u64>>,
    has_seen_a_program: bool,
}

#[derive(Clone)]
struct Place {
    command: Option<u64>,
    entry: usize,
    row: Option<RowKey>,
}

#[derive(Default)]
struct Entry {
    time: String,
    /// Empty if it goes on below the last one that was printed.
    heading: String,
    command: Option<u64>,
    repeats: u64,
    programs: u64,
    rows: Vec<(RowKey, Row)>,
}

#[derive(Clone, PartialEq)]
enum RowKey {
    Host(String),
    Model(String),
    /// With a verdict, if it has one.
    Other(Option<Verdict>, String),
}

#[derive(Default)]
struct Row {
    count: u64,
    requests: u64,
    /// The first request, or the tools that a model called.
    details: Vec<String>,
    outcomes: BTreeSet<String>,
    sent: u64,
    received: u64,
    spent: Spent,
}

fn note(set: &mut BTreeSet<String>, text: String) {
    set.extend((set.len() < MAX_NAMED).then_some(text));
}

impl Timeline {
    pub(super) fn add(&mut self, stored: &[u8]) {
        let Some(line) = ParsedLine::of(stored) else {
            return self.begin("", None, format!("not a line of a record: {:.200}", String::from_utf8_lossy(stored)));
        };
        if let Some(flow) = self.flows.add(&line.event).filter(|flow| flow.sent > 0 || flow.received > 0)
            && let Some(place) = flow.owner
        {
            let row = self.row_at(&line, place);
            (row.sent, row.received) = (row.sent.saturating_add(flow.sent), row.received.saturating_add(flow.received));
        }
        match &line.event {
            Event::Exec(exec) if exec.is_command() => {
                self.commands.insert(line.seq, exec.name().into());
                let heading = format!("$ {}", exec.command());
                let is_the_runs = !std::mem::replace(&mut self.has_seen_a_program, true);
                let is_first = is_the_runs && self.entries.len() == 1;
                match self
                    .entries
                    .back_mut()
                    .filter(|last| is_first || (last.heading == heading && last.rows.is_empty()))
                {
                    Some(last) => (last.command, last.repeats) = (Some(line.seq), last.repeats + u64::from(!is_first)),
                    None => self.begin(&line.time, Some(line.seq), heading),
                }
                self.remember(line.seq, Some(line.seq), None);
            }
            Event::Exec(exec) => {
                let place = exec.under.and_then(|under| self.places.get(&under)).map(|place| place.entry);
                match place.and_then(|entry| self.entries.get_mut(entry.checked_sub(self.printed)?)) {
                    Some(entry) => entry.programs = entry.programs.saturating_add(line.count),
                    None if exec.is_count() => {
                        let row = self.row(&line, exec.under, RowKey::Other(None, format!("started {}", exec.name())));
                        row.count = row.count.saturating_add(line.count);
                    }
                    None => {}
                }
            }
            Event::Connect { decided, .. } | Event::Request { decided, .. }
                if decided.reason.is_none() || !decided.enforced =>
            {
                self.add_passed(&line, decided)
            }
            Event::Model(call) => {
                // The model's row stands for the request.
                if let Some(place) = self.places.get(&call.of).filter(|place| place.entry >= self.printed).cloned() {
                    let host = self.row_at(&line, place);
                    host.requests = host.requests.saturating_sub(1);
                    host.details.retain(|_| host.requests > 0);
                }
                let row = self.row(&line, self.command_of(Some(call.of)), RowKey::Model(call.model.clone()));
                row.spent.add(call);
                row.details.extend(call.tool_calls.iter().take(MAX_NAMED - row.details.len()).cloned());
                call.error_status.inspect(|status| note(&mut row.outcomes, format!("failed with {status}")));
            }
            Event::Close { of, request, status, error, .. } => {
                self.add_outcome(&line, *request, status.map(|status| status.to_string()));
                self.add_outcome(&line, Some(*of), error.clone());
            }
            Event::Unsent { of, method, path, size } => {
                let size = size.filter(|size| *size > 0).map(|size| format!(" with {}", bytes(size)));
                self.add_outcome(&line, Some(*of), Some(format!("{method} {path:.100}{}", size.unwrap_or_default())));
            }
            Event::ToolResult { of, is_error: true } => self.add_outcome(&line, Some(*of), Some("failed".into())),
            Event::Finding { of, detector, place, action, to, .. } => {
                let to = to.as_ref().map(|host| format!(" to {host}")).unwrap_or_default();
                self.add_other(&line, Some(*of), None, format!("a secret ({detector}) in {place}{to} was {action}"));
            }
            Event::Push(push) => {
                let why = push.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
                self.add_other(&line, Some(push.of), Some(push.verdict), format!("{push}{why}"));
            }
            event => match (event.ruling().filter(|_| !matches!(event, Event::Approval(_))), heading_of(&line)) {
                (Some(ruling), _) => self.add_other(&line, None, Some(ruling.verdict), decision(event, &ruling)),
                (None, Some(heading)) => {
                    if matches!(event, Event::RunStart(_)) {
                        (self.places, self.commands, self.flows) = Default::default();
                    }
                    match self.entries.back_mut().filter(|last| last.heading == heading && last.rows.is_empty()) {
                        Some(last) => last.repeats += 1,
                        None => self.begin(&line.time, Some(line.seq), heading),
                    }
                }
                (None, None) => {}
            },
        }
    }

    fn add_passed(&mut self, line: &ParsedLine, decided: &Decided) {
        let command = decided.caller.under.or_else(|| self.command_of(decided.of));
        let port = if matches!(decided.port, 80 | 443) { String::new() } else { format!(":{}", decided.port) };
        let row = self.row(line, command, RowKey::Host(format!("{}{port}", decided.host)));
        match &line.event {
            Event::Request { method, path, .. } => {
                row.requests += 1;
                row.details.extend(row.details.is_empty().then(|| format!("{method} {path:.100}")));
            }
            _ => row.count += 1,
        }
        decided.reason.inspect(|reason| note(&mut row.outcomes, format!("let through: dry run, {reason}")));
        decided.approval.as_ref().inspect(|_| note(&mut row.outcomes, "approved".into()));
        if let Some(place) = self.places.get(&line.seq).filter(|_| line.event.opens_connection()) {
            self.flows.open(line.seq, place.clone());
        }
    }

    fn add_other(&mut self, line: &ParsedLine, of: Option<u64>, verdict: Option<Verdict>, text: String) {
        let command = line.event.caller().and_then(|caller| caller.under).or_else(|| self.command_of(of));
        let row = self.row(line, command, RowKey::Other(verdict, text));
        row.count = row.count.saturating_add(line.count);
    }

    fn add_outcome(&mut self, line: &ParsedLine, of: Option<u64>, outcome: Option<String>) {
        if let Some((place, outcome)) = of.and_then(|of| self.places.get(&of)).cloned().zip(outcome) {
            note(&mut self.row_at(line, place).outcomes, outcome);
        }
    }

    fn command_of(&self, line: Option<u64>) -> Option<u64> {
        self.places.get(&line?)?.command
    }

    fn begin(&mut self, time: &str, command: Option<u64>, heading: String) {
        let time = time.get(11..19).unwrap_or_default().into();
        self.entries.push_back(Entry { time, heading, command, repeats: 1, ..Entry::default() });
        self.last_heading = Some(command);
    }

    fn remember(&mut self, seq: u64, command: Option<u64>, row: Option<RowKey>) {
        self.places.insert(seq, Place { command, entry: self.printed + self.entries.len() - 1, row });
        (self.places.len() > MAX_REMEMBERED).then(|| self.places.pop_first());
        (self.commands.len() > MAX_REMEMBERED).then(|| self.commands.pop_first());
    }

    /// A row of the last entry. If that is another command's, this one gets a further entry.
    fn row(&mut self, line: &ParsedLine, command: Option<u64>, key: RowKey) -> &mut Row {
        let is_of_last = |last: Option<u64>| last == command || (command.is_none() && !self.has_seen_a_program);
        if !self.entries.back().is_some_and(|last| is_of_last(last.command)) {
            let name = command.and_then(|command| self.commands.get(&command)).map_or("the run", String::as_str);
            let heading = if self.entries.is_empty() && self.last_heading.is_some_and(is_of_last) { "" } else { name };
            self.begin(&line.time, command, heading.into());
        }
        let entry = self.entries.len() - 1;
        let key = self.entries[entry].with_room_for(key);
        self.remember(line.seq, command, Some(key.clone()));
        self.entries[entry].row(key)
    }

    /// The row that an earlier line made, or a new one like it if that has been printed.
    fn row_at(&mut self, line: &ParsedLine, Place { command, entry, row }: Place) -> &mut Row {
        let key = row.unwrap_or(RowKey::Other(None, String::new()));
        match entry.checked_sub(self.printed) {
            Some(entry) => self.entries[entry].row(key),
            None => self.row(line, command, key),
        }
    }

    /// The text of all entries but the last `kept`.
    pub(super) fn take(&mut self, kept: usize) -> String {
        let done = self.entries.len().saturating_sub(kept);
        self.printed += done;
        self.entries.drain(..done).map(Entry::text).collect()
    }
}

impl Entry {
    fn with_room_for(&self, key: RowKey) -> RowKey {
        match key {
            _ if self.rows.len() < MAX_ROWS || self.rows.iter().any(|(known, _)| *known == key) => key,
            RowKey::Host(_) => RowKey::Host("other hosts".into()),
            RowKey::Model(_) => RowKey::Model("others".into()),
            RowKey::Other(verdict, _) => RowKey::Other(verdict, "others, which --table shows".into()),
        }
    }

    fn row(&mut self, key: RowKey) -> &mut Row {
        let place = self.rows.iter().position(|(known, _)| *known == key).unwrap_or(self.rows.len());
        self.rows.extend((place == self.rows.len()).then(|| (key, Row::default())));
        &mut self.rows[place].1
    }

    fn text(self) -> String {
        let programs = (self.programs > 0).then(|| format!("  ({})", counted(self.programs, "program")));
        let heading = format!(
            "{:<8}  {}{}{}\n",
            inert(&self.time),
            inert(&self.heading),
            times(self.repeats),
            programs.unwrap_or_default()
        );
        let is_empty = |key: &RowKey, row: &Row| {
            matches!(key, RowKey::Host(_))
                && [row.count, row.requests, row.sent, row.received] == [0; 4]
                && row.outcomes.iter().all(|it| it == "200")
        };
        let rows = self
            .rows
            .iter()
            .filter(|(key, row)| !is_empty(key, row))
            .map(|(key, row)| format!("{:12}{}\n", "", row.text(key)));
        Some(heading).filter(|_| !self.heading.is_empty()).into_iter().chain(rows).collect()
    }
}

impl Row {
    fn text(&self, key: &RowKey) -> String {
        let mut parts = Vec::new();
        let (verdict, what) = match key {
            RowKey::Host(host) => {
                let several = if self.requests > 1 {
                    format!("{} requests such as ", count(self.requests))
                } else {
                    String::new()
                };
                let connections = (self.count > 0).then(|| counted(self.count, "connection"));
                parts.extend(self.details.first().map(|first| format!("{several}{first}")).or(connections));
                (None, host.clone())
            }
            RowKey::Model(model) => {
                let Spent { calls, input_tokens, output_tokens, .. } = self.spent;
                parts.extend((calls > 1).then(|| counted(calls, "call")));
                parts.push(format!(
                    "{} in, {} out, cost {}",
                    count(input_tokens),
                    count(output_tokens),
                    self.spent.cost()
                ));
                parts.extend((!self.details.is_empty()).then(|| format!("asked for {}", self.details.join(", "))));
                (None, format!("model {model}"))
            }
            RowKey::Other(verdict, text) => (*verdict, format!("{text}{}", times(self.count.max(1)))),
        };
        parts.extend(self.outcomes.iter().cloned());
        parts.extend(
            (self.sent > 0 || self.received > 0)
                .then(|| format!("sent {}, received {}", bytes(self.sent), bytes(self.received))),
        );
        let verdict = verdict.map(|it| {
            painted(
                it,
                ["allowed ", "asked about ", "refused "]
                    [usize::from(it != Verdict::Allow) + usize::from(it == Verdict::Deny)],
            )
        });
        let rest = if parts.is_empty() { what } else { format!("{what}: {}", parts.join(", ")) };
        format!("{}{}", verdict.unwrap_or_default(), inert(&rest))
    }
}

fn decision(event: &Event, ruling: &Ruling<'_>) -> String {
    let size = if let Event::Request { size: Some(size @ 1..), .. } = event {
        Some(format!(" with {}", bytes(*size)))
    } else {
        None
    };
    let why = Vec::from_iter(ruling.reason.map(|it| it.word()).into_iter().chain(ruling.detail)).join(": ");
    let by = event.caller().and_then(|caller| caller.name()).map(|name| format!(", from {name}"));
    let parts = [size, (!why.is_empty()).then(|| format!(" ({why})")), by];
    format!("{:.200}{}", event.target(), String::from_iter(parts.into_iter().flatten()))
}

/// `None` for a line that says nothing to a person.
fn heading_of(line: &ParsedLine) -> Option<String> {
    Some(match &line.event {
        Event::RunStart(start) => {
            let name = start.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            format!(
                "run {}{name}, {:.10} UTC, {} on {}: {:.300}",
                line.run,
                line.time,
                start.state.word(),
                start.rung,
                start.command.join(" ")
            )
        }
        Event::RunEnd(end) if end.goes_on => "this chain ended, and the run went on".into(),
        Event::RunEnd(end) => format!("ended with status {}", end.status),
        Event::Policy { generation: generation @ 2.., .. } => format!("the policy changed, to generation {generation}"),
        Event::Kill { cause, step, outcome, .. } => format!("{cause}: the step `{step}` is {}", outcome.word()),
        Event::Changes(changes) => {
            let [added, modified, deleted] = [changes.added?, changes.modified?, changes.deleted?];
            (added > 0 || modified > 0 || deleted > 0)
                .then(|| format!("files: {added} added, {modified} modified, {deleted} deleted"))?
        }
        Event::ChildStart { command, .. } => {
            format!("child run {} began: {:.300}", line.child.as_deref().unwrap_or_default(), command.join(" "))
        }
        Event::ChildEnd { status } => {
            format!("child run {} ended with status {status}", line.child.as_deref().unwrap_or_default())
        }
        Event::ExecStart { command, by } => format!("{by} started {:.300}", command.join(" ")),
        Event::Unknown => format!("a line of the kind `{}`, which --table shows", line.kind),
        event => sentence(event)?,
    })
}
