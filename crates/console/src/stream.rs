//! A run's decisions, the newest first. The record is read from its end, so its length does not matter.

use std::io;
use std::path::Path;

use policy::{Floor, List, Reason, Verdict};
use record::{own_fields, plain, target_of};
use serde::Deserialize;
use serde_json::Value;

use crate::backwards::backwards;
use crate::words::{self, Moment};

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
    pub remedy: Option<(List, String)>,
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
                && let Ok(line) = serde_json::from_slice(bytes)
                && let Some(row) = Row::of(&line)
                && row.is_in(&search.show, &wanted)
            {
                rows.push(Row { remedy: remedy(line, &floor), ..row });
            }
            rows.len() < MAX_ROWS
        })?;
        Ok(Self { rows, older })
    }
}

impl Row {
    /// `None` for a line that says nothing to a person.
    fn of(line: &Value) -> Option<Self> {
        let (kind, text) = (line["kind"].as_str()?, |key: &str| plain(&line[key]));
        let joined = |labelled: &[(&str, &str)]| {
            let given = labelled.iter().filter(|(_, key)| !text(key).is_empty());
            Vec::from_iter(given.map(|(label, key)| format!("{label}{}", text(key)))).join(" · ")
        };
        let why = || {
            joined(&[
                ("", "reason"),
                ("", "detail"),
                ("by ", "rule"),
                ("approval ", "approval"),
                ("with ", "credential"),
                ("in ", "child"),
            ])
        };
        let (class, label, target, grounds) = match (kind, Verdict::deserialize(&line["verdict"])) {
            ("checkpoint", _) => return None,
            ("close", _) if line["error"].is_null() => return None,
            ("connect" | "request" | "tool" | "child.refused", Ok(verdict)) => {
                let (class, label) = match verdict {
                    Verdict::Allow => ("allowed", "allowed"),
                    _ if line["enforced"] == false => ("held", "dry run"),
                    Verdict::Ask => ("held", "asked"),
                    Verdict::Deny => ("refused", "refused"),
                };
                (class, label, target_of(line), why())
            }
            ("approval", _) => {
                let who =
                    [("", "kind"), ("", "id"), ("by ", "by"), ("via ", "via"), ("lasts ", "lasts"), ("", "detail")];
                ("event", line["event"].as_str().unwrap_or(kind), target_of(line), joined(&who))
            }
            ("kill", _) => {
                ("event", kind, text("step"), joined(&[("", "outcome"), ("", "detail"), ("cause: ", "cause")]))
            }
            ("run.start", _) => ("event", kind, text("command"), joined(&[("", "rung"), ("", "state")])),
            ("policy", _) => ("event", kind, format!("generation {}", text("generation")), text("reason")),
            _ => {
                let fields = Vec::from_iter(own_fields(line).map(|(key, value)| format!("{key}: {}", plain(value))));
                ("event", kind, String::new(), fields.join(" · "))
            }
        };
        Some(Self {
            seq: line["seq"].as_u64()?,
            time: Moment(words::second_of(&text("time")).unwrap_or_default()),
            class,
            label: words::short(label),
            target: words::short(&target),
            grounds: words::short(&grounds),
            times: line["count"].as_u64().filter(|_| class != "event").unwrap_or(1),
            remedy: None,
            is_denied: class == "refused" && line["reason"] == Reason::Denied.word() && line["host"].is_string(),
        })
    }

    fn is_in(&self, view: &str, wanted: &str) -> bool {
        let kind = if self.class == "event" { &self.label } else { "" };
        let text = format!("{kind} {} {}", self.target, self.grounds).to_lowercase();
        (view.is_empty() || view.trim_end_matches('s') == self.class)
            && wanted.split_whitespace().all(|word| text.contains(word))
    }
}

fn remedy(mut line: Value, floor: &Floor) -> Option<(List, String)> {
    let list = match Reason::deserialize(&line["reason"]).ok()? {
        Reason::NotListed | Reason::ApprovalTimeout | Reason::ApprovalRejected => List::Allow,
        Reason::PrivateAddress => List::AllowPrivate,
        _ => return None,
    };
    // Only its target is wanted, whatever refused it.
    line["reason"].take();
    let (need, ..) = record::need_of(line.as_object()?)?;
    let suggested = policy::suggest([need].into(), &[], floor).grants.network;
    let (_, rule) = suggested.rules().next()?;
    // A rule that cannot be shown as it is is not offered.
    Some((list, rule.to_string())).filter(|(_, rule)| *rule == words::short(rule))
}
