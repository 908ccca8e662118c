//! A run's decisions, the newest first. The record is read from its end, so its length does not matter.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use policy::{Floor, List, Reason, Verdict};
use record::{Event, ParsedLine, Ruling, own_fields, plain};
use serde::Deserialize;
use serde_json::Value;

use crate::display::{self, Moment};
use crate::tally::BUDGET;

const MAX_ROWS: usize = 60;
pub(crate) const VIEWS: [(&str, &str); 4] =
    [("", "All"), ("refused", "Refused"), ("allowed", "Allowed"), ("events", "Events")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    /// Words that must all be in a row.
    pub q: String,
    /// One of `VIEWS`.
    pub show: String,
    /// A place in the record's file.
    pub before: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub rows: Vec<Row>,
    /// Where to go on, if the record's start was not reached.
    pub older: Option<u64>,
}

pub(crate) struct Row {
    pub seq: u64,
    pub time: Moment,
    pub class: &'static str,
    pub label: String,
    pub target: String,
    pub grounds: String,
    pub times: u64,
    /// The narrowest rule that would let a refused thing through.
    pub suggested_rule: Option<(List, String)>,
    /// A deny rule or a ceiling refused it, which no allow rule changes.
    pub is_denied: bool,
}

impl Stream {
    pub(crate) fn read(record: &Path, search: &Search) -> io::Result<Self> {
        let wanted = search.q.to_lowercase();
        // But for a few small words a row is made of its line's text, so most lines are passed over unparsed.
        let pieces =
            wanted.split(|c: char| !c.is_ascii_alphabetic()).filter(|piece| !["", "by", "with", "in"].contains(piece));
        let refusals = (search.show == "refused").then_some(r#""verdict":"deny""#);
        let pieces = Vec::from_iter(pieces.chain(refusals).map(memchr::memmem::Finder::new));
        let (floor, mut rows) = (enforce::this_machines_floor().map_err(io::Error::other)?, Vec::new());
        let older = backwards(record, search.before, |bytes| {
            let lower = bytes.to_ascii_lowercase();
            if pieces.iter().all(|piece| piece.find(&lower).is_some())
                && let Some(line) = ParsedLine::of(bytes)
                && let Some(row) = Row::of(&line, bytes)
                && row.is_in(&search.show, &wanted)
            {
                rows.push(Row { suggested_rule: suggested_rule(&line.event, &floor), ..row });
            }
            rows.len() < MAX_ROWS
        })?;
        Ok(Self { rows, older })
    }
}

impl Row {
    /// `None` for a line that says nothing to a person.
    fn of(line: &ParsedLine, bytes: &[u8]) -> Option<Self> {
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
            _ => {
                let stored: Value = serde_json::from_slice(bytes).ok()?;
                let fields = Vec::from_iter(own_fields(&stored).map(|(key, value)| format!("{key}: {}", plain(value))));
                ("event", kind, String::new(), fields.join(" · "))
            }
        };
        let reason = ruling.and_then(|ruling| ruling.reason);
        Some(Self {
            seq: line.seq,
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

    fn is_in(&self, view: &str, wanted: &str) -> bool {
        let kind = if self.class == "event" { &self.label } else { "" };
        let text = format!("{kind} {} {}", self.target, self.grounds).to_lowercase();
        (view.is_empty() || view.trim_end_matches('s') == self.class)
            && wanted.split_whitespace().all(|word| text.contains(word))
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

/// Gives `each` the whole lines that end before a place, the last first, while it wants more and the
/// budget lasts. Returns where it stopped, unless that is the start.
fn backwards(path: &Path, before: Option<u64>, mut each: impl FnMut(&[u8]) -> bool) -> io::Result<Option<u64>> {
    let file = record::open_regular(path)?;
    let began = file.metadata()?.len().min(before.unwrap_or(u64::MAX));
    let (mut end, mut size) = (began, BLOCK);
    while end > 0 && began - end < BUDGET {
        let start = end.saturating_sub(size);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        // What follows the last newline is still being written, and the first line may begin in the block before.
        let mut ends = memchr::memrchr_iter(b'\n', &block).map(|newline| newline + 1).chain((start == 0).then_some(0));
        let (mut line_end, mut has_line) = (ends.next().unwrap_or_default(), false);
        for line_start in ends {
            let wants_more = each(&block[line_start..line_end]);
            (line_end, has_line) = (line_start, true);
            if !wants_more {
                return Ok(Some(start + line_start as u64).filter(|place| *place > 0));
            }
        }
        match has_line {
            true => (end, size) = (start + line_end as u64, BLOCK),
            // A line that is longer than the budget is passed over.
            false if start == 0 || size >= BUDGET => end = start,
            false => size *= 4,
        }
    }
    Ok((end > 0).then_some(end))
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
        let (mut found, mut before) = (Vec::new(), Some(u64::MAX));
        while before.is_some() {
            let each = |line: &[u8]| {
                found.insert(0, String::from_utf8_lossy(line).into_owned());
                found.len() % 150 != 0
            };
            before = backwards(file.path(), before, each).unwrap();
        }
        assert!(found == lines);
    }
}
