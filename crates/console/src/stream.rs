//! A run's timeline of commands, connections, calls to models and tool calls, the newest first. Each chain is read
//! from its end, so its length does not matter.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem::Finder;
use policy::{Floor, List, Reason, Rule, Verdict};
use record::{Event, ParsedLine, Ruling, own_fields, plain};
use serde::Deserialize;
use serde_json::Value;

use crate::display::{self, Moment};
use crate::source::RunView;
use crate::tally::BUDGET;

const MAX_ROWS: usize = 60;
pub(crate) const VIEWS: [(&str, &str); 7] = [
    ("", "All"),
    ("refused", "Refused"),
    ("allowed", "Allowed"),
    ("commands", "Commands"),
    ("models", "Models"),
    ("tools", "Tools"),
    ("events", "Events"),
];
/// Every word that a row can show and its line need not have.
const OWN_WORDS: &str = "allowed refused asked dry run command times by with in via lasts cause approval generation \
                         out estimated the provider calls tool failed to deleted was sent first request on a \
                         connection content";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    /// Words that must all be in a row.
    pub q: String,
    /// One of `VIEWS`.
    pub show: String,
    /// A place in the file of each chain, with dots between them.
    pub before: Option<String>,
    /// How many minutes the browser's clock is ahead of UTC, so that a row is found by the time that it shows.
    pub zone: i16,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub rows: Vec<Row>,
    /// Where to go on, if the record's start was not reached.
    pub older: Option<String>,
}

pub(crate) struct Row {
    /// Its chain's number, and its place in that file.
    pub place: (usize, u64),
    pub time: Moment,
    line_end: u64,
    exact_time: String,
    /// The one of `VIEWS` that has its kind.
    view: &'static str,
    pub class: &'static str,
    pub label: String,
    pub target: String,
    pub grounds: String,
    pub times: u64,
    /// The narrowest rule that would let a refused thing through.
    pub suggested_rule: Option<(List, String)>,
    /// A deny rule, an ask rule or a ceiling stood in its way, which no allow rule changes.
    pub is_denied: bool,
}

impl Stream {
    pub(crate) fn read(view: &RunView, search: &Search) -> io::Result<Self> {
        let (wanted, floor) = (search.q.to_lowercase(), enforce::this_machines_floor().map_err(io::Error::other)?);
        // A row is made mostly of its line's text, so most lines are passed over unparsed.
        let pieces = wanted.split(|c: char| !c.is_ascii_alphabetic()).filter(|piece| !OWN_WORDS.contains(piece));
        let of_view = match &*search.show {
            "refused" => r#""verdict":"deny""#,
            "commands" => r#""kind":"exec"#,
            "models" => r#""kind":"model""#,
            "tools" => r#""tool"#,
            _ => "",
        };
        let pieces = Vec::from_iter(pieces.chain([of_view]).map(Finder::new));
        let asks = view.own().into_iter().flat_map(|own| &own.rules.ask);
        let asks = Vec::from_iter(asks.flat_map(|rule| Rule::parse(rule, List::Ask, &mut Vec::new())));
        let mut given =
            search.before.iter().flat_map(|places| places.split('.')).map(|place| place.parse().unwrap_or(u64::MAX));
        // A chain that has begun since the first page has nothing older.
        let from = if search.before.is_some() { 0 } else { u64::MAX };
        let (mut rows, mut ends) = (Vec::new(), Vec::new());
        for (number, chain) in view.listed.chains.iter().enumerate() {
            let (before, had) = (given.next().unwrap_or(from), rows.len());
            let end = backwards(&chain.record(), before, |place, bytes| {
                let lower = bytes.to_ascii_lowercase();
                if pieces.iter().all(|piece| piece.find(&lower).is_some())
                    && let Some(line) = ParsedLine::of(bytes)
                    && let Some(row) = Row::of(&line, bytes, (number, place))
                    && row.is_in(search, &wanted, &line.event)
                {
                    rows.push((row, line.event));
                }
                rows.len() - had < MAX_ROWS
            })?;
            ends.push(end);
        }
        // Each chain keeps its own order, whatever its clock did.
        let mut queues = Vec::from_iter(ends.iter().map(|_| std::collections::VecDeque::new()));
        rows.into_iter().for_each(|(row, event)| queues[row.place.0].push_back((row, event)));
        let newest =
            || queues.iter_mut().max_by_key(|queue| queue.front().map(|(row, _)| row.exact_time.clone()))?.pop_front();
        let rows = std::iter::from_fn(newest)
            .take(MAX_ROWS)
            .map(|(row, event)| row.with_offer(&event, &asks, &floor))
            .collect();

        let ends = Vec::from_iter(
            queues.iter().zip(ends).map(|(left, end)| left.front().map_or(end, |(row, _)| row.line_end)),
        );
        let older = ends.iter().any(|end| *end > 0).then(|| Vec::from_iter(ends.iter().map(u64::to_string)).join("."));
        Ok(Self { rows, older })
    }
}

impl Row {
    /// `None` for a line that says nothing to a person.
    fn of(line: &ParsedLine, bytes: &[u8], place: (usize, u64)) -> Option<Self> {
        let (kind, event, ruling) = (line.kind.as_str(), &line.event, line.event.ruling());
        let (class, label, target, grounds) = match (event, &ruling) {
            (
                Event::Checkpoint { .. }
                | Event::Traffic { .. }
                | Event::Close { error: None, .. }
                | Event::ToolResult { is_error: false, .. },
                _,
            ) => return None,
            (Event::Exec(exec), _) => {
                ("event", "command", exec.is_command().then(|| exec.command())?, exec.folder.clone())
            }
            (
                Event::Connect { .. } | Event::Request { .. } | Event::Tool { .. } | Event::ChildRefused { .. },
                Some(ruling),
            ) => {
                let (class, label) = match ruling.verdict {
                    Verdict::Allow => ("allowed", "allowed"),
                    _ if !ruling.enforced => ("held", "dry run"),
                    Verdict::Ask => ("held", "asked"),
                    Verdict::Deny => ("refused", "refused"),
                };
                (class, label, event.target(), grounds_of(ruling, line.child.as_deref()))
            }
            (Event::Model(call), _) => {
                let calls = call.tool_calls.join(", ");
                ("event", kind, call.model.clone(), joined(&[("", Some(&call.outcome())), ("calls ", Some(&calls))]))
            }
            (Event::Push(push), _) => {
                let why = [("", push.reason.map(|reason| reason.word())), ("", push.detail.as_deref())];
                let (class, label) =
                    if push.verdict == Verdict::Deny { ("refused", "refused") } else { ("allowed", "allowed") };
                (class, label, push.to_string(), joined(&why))
            }
            (Event::ToolResult { .. }, _) => ("held", "tool", String::new(), "the call failed".into()),
            (Event::Approval(approval), _) => {
                let [by, via, lasts, detail] =
                    [&approval.by, &approval.via, &approval.lasts, &approval.detail].map(Option::as_deref);
                let id = Some(approval.id.as_str());
                let who = [("", Some(kind)), ("", id), ("by ", by), ("via ", via), ("lasts ", lasts), ("", detail)];
                ("event", approval.event.word(), event.target(), joined(&who))
            }
            (Event::Kill { cause, step, outcome, detail }, _) => {
                let how = [("", Some(outcome.word())), ("", detail.as_deref()), ("cause: ", Some(cause.as_str()))];
                ("event", kind, step.clone(), joined(&how))
            }
            (Event::RunStart(start), _) => {
                ("event", kind, start.command.join(" "), format!("{} · {}", start.rung, start.state.word()))
            }
            (Event::Policy { generation, reason, .. }, _) => {
                ("event", kind, format!("generation {generation}"), reason.clone())
            }
            (Event::Unsent { method, path, .. }, _) => {
                ("event", "unsent", format!("{method} {path}"), "the first request on a refused connection".into())
            }
            (Event::Untrusted { host, .. }, _) => {
                ("event", kind, host.clone(), "sent the first untrusted content".into())
            }
            (Event::Grants { bundles, revoked, live, .. }, _) if bundles.len() + revoked.len() + live.len() == 0 => {
                return None;
            }
            (Event::Changes(it), _) => {
                let counts =
                    [(it.added, "added"), (it.modified, "modified"), (it.deleted, "deleted"), (Some(it.held), "held")];
                let counts =
                    counts.iter().filter_map(|(count, word)| Some(format!("{} {word}", count.filter(|it| *it > 0)?)));
                let paths = it.files.iter().map(|file| &*file.path);
                ("event", kind, Vec::from_iter(counts).join(", "), Vec::from_iter(paths).join(" · "))
            }
            (Event::RunEnd(end), _) => {
                ("event", kind, format!("status {}", end.status), end.cause.clone().unwrap_or_default())
            }
            _ => {
                let stored: Value = serde_json::from_slice(bytes).ok()?;
                let fields = Vec::from_iter(own_fields(&stored).map(|(key, value)| format!("{key}: {}", plain(value))));
                ("event", kind, String::new(), fields.join(" · "))
            }
        };
        let reason = ruling.and_then(|ruling| ruling.reason);
        Some(Self {
            place,
            line_end: place.1 + bytes.len() as u64,
            exact_time: line.time.clone(),
            view: match event {
                Event::Exec(_) | Event::ExecStart { .. } => "commands",
                Event::Model(_) => "models",
                Event::Tool { .. } | Event::ToolResult { .. } | Event::ToolChanged { .. } => "tools",
                _ if class == "event" => "events",
                _ => "",
            },
            time: Moment(display::second_of(&line.time).unwrap_or_default()),
            class,
            label: display::short(label),
            target: display::short(&target),
            grounds: display::short(&grounds),
            times: if class == "event" { 1 } else { line.count },
            suggested_rule: None,
            is_denied: class == "refused" && reason == Some(Reason::Denied) && event.destination().is_some(),
        })
    }

    fn is_in(&self, Search { show, zone, .. }: &Search, wanted: &str, event: &Event) -> bool {
        let times = if self.times > 1 { format!("{} times", display::count(self.times)) } else { String::new() };
        let second = self.time.0.saturating_add_signed(i64::from(*zone) * 60);
        let clock = format!("{:02}:{:02}:{:02}", second / 3600 % 24, second / 60 % 60, second % 60);
        let text = format!("{clock} {} {} {} {times}", self.label, self.target, self.grounds).to_lowercase();
        let calls_tools = matches!(event, Event::Model(call) if !call.tool_calls.is_empty());
        ["", self.class, self.view, if calls_tools { "tools" } else { "" }].contains(&&**show)
            && wanted.split_whitespace().all(|word| text.contains(word))
    }

    /// `asks` are the run's ask rules, which go before any rule that could be added.
    fn with_offer(self, event: &Event, asks: &[Rule], floor: &Floor) -> Self {
        let was_asked =
            matches!(event.ruling().and_then(|it| it.reason), Some(Reason::ApprovalRejected | Reason::ApprovalTimeout));
        let is_named = |need: policy::Need| {
            asks.iter()
                .any(|rule| need.is_named_by(rule) || !rule.is_request_rule() && rule.reaches(&need.host, need.port))
        };
        match was_asked && event.need().is_some_and(is_named) {
            true => Self { is_denied: true, ..self },
            false => Self { suggested_rule: suggested_rule(event, floor), ..self },
        }
    }
}

fn suggested_rule(event: &Event, floor: &Floor) -> Option<(List, String)> {
    let list = match event.ruling()?.reason? {
        Reason::NotListed | Reason::ApprovalTimeout | Reason::ApprovalRejected => List::Allow,
        Reason::PrivateAddress => List::AllowPrivate,
        _ => return None,
    };
    let suggested = policy::suggest([event.need()?].into(), &[], floor).grants.network;
    let (_, rule) = suggested.rules().next()?;
    // A rule that cannot be shown as it is is not offered.
    Some((list, rule.to_string())).filter(|(_, rule)| *rule == display::short(rule))
}

fn grounds_of(ruling: &Ruling<'_>, child: Option<&str>) -> String {
    joined(&[
        ("", ruling.reason.map(|reason| reason.word())),
        ("", ruling.detail),
        ("by ", ruling.rule),
        ("approval ", ruling.approval),
        ("with ", ruling.credential),
        ("in ", child),
    ])
}

/// The texts that are there, each after its label.
fn joined(labelled: &[(&str, Option<&str>)]) -> String {
    let given =
        labelled.iter().filter_map(|(label, text)| Some(format!("{label}{}", text.filter(|it| !it.is_empty())?)));
    Vec::from_iter(given).join(" · ")
}

const BLOCK: u64 = 64 << 10;

/// Gives `each` the whole lines that end before a place, each with its start and the last first, while it wants more
/// and the budget lasts. Returns where it stopped.
fn backwards(path: &Path, before: u64, mut each: impl FnMut(u64, &[u8]) -> bool) -> io::Result<u64> {
    let file = record::open_regular(path)?;
    let began = file.metadata()?.len().min(before);
    let (mut end, mut size) = (began, BLOCK);
    while end > 0 && began - end < BUDGET {
        let start = end.saturating_sub(size);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        // What follows the last newline is still being written, and the first line may begin in the block before.
        let mut ends = memchr::memrchr_iter(b'\n', &block).map(|newline| newline + 1).chain((start == 0).then_some(0));
        let (mut line_end, mut has_line) = (ends.next().unwrap_or_default(), false);
        for line_start in ends {
            let wants_more = each(start + line_start as u64, &block[line_start..line_end]);
            (line_end, has_line) = (line_start, true);
            if !wants_more {
                return Ok(start + line_start as u64);
            }
        }
        match has_line {
            true => (end, size) = (start + line_end as u64, BLOCK),
            // A line that is longer than the budget is passed over.
            false if start == 0 || size >= BUDGET => end = start,
            false => size *= 4,
        }
    }
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_backwards_in_steps_gives_each_whole_line_once() {
        let lengths = (0..400).map(|number| number * 37 % 900).chain([3 * BLOCK as usize, 0, BLOCK as usize - 1, 5]);
        let lines = Vec::from_iter(lengths.map(|length| "x".repeat(length) + "\n"));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.concat() + "half a li").unwrap();
        let (mut found, mut before) = (Vec::new(), u64::MAX);
        while before > 0 {
            let each = |_, line: &[u8]| {
                found.insert(0, String::from_utf8_lossy(line).into_owned());
                found.len() % 150 != 0
            };
            before = backwards(file.path(), before, each).unwrap();
        }
        assert!(found == lines);
    }
}
