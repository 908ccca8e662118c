//! A record as an OpenTelemetry trace: one span for the run, and one below it for each decision.

mod otlp;

use std::collections::HashMap;
use std::time::SystemTime;

pub use otlp::{encode, rejected};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use crate::text::shortened;
use crate::{Event, Line, plain, target_of};

/// The record's fields under the names that OpenTelemetry's conventions give them.
const CONVENTIONS: &[(&str, &str)] = &[
    ("host", "server.address"),
    ("port", "server.port"),
    ("address", "network.peer.address"),
    ("method", "http.request.method"),
    ("path", "url.path"),
    ("command", "process.command_line"),
    ("status", "process.exit.code"),
];

pub struct Span {
    trace: [u8; 16],
    id: [u8; 8],
    parent: Option<[u8; 8]>,
    name: String,
    is_client: bool,
    /// In nanoseconds since 1970.
    start: u64,
    end: u64,
    attributes: Vec<(String, Value)>,
    error: Option<String>,
}

pub struct Trace {
    run: String,
    id: [u8; 16],
    /// The span under which the run was started.
    parent: Option<[u8; 8]>,
    /// By the `seq` of their first line: the run's own, and those of the connections that are open.
    open: HashMap<u64, Span>,
}

fn derived<const N: usize>(from: &str) -> [u8; N] {
    let hash = digest(&SHA256, from.as_bytes());
    std::array::from_fn(|place| hash.as_ref()[place])
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

impl Trace {
    pub fn new(run: &str) -> Self {
        Self { run: run.into(), id: derived(run), parent: None, open: HashMap::new() }
    }

    /// Makes the run part of the trace that a W3C `traceparent` names. Returns whether it names one.
    pub fn join(&mut self, traceparent: &str) -> bool {
        let (mut parts, mut id, mut parent) = (traceparent.trim().split('-').skip(1), [0; 16], [0; 8]);
        let is_valid = [&mut id[..], &mut parent[..]].into_iter().all(|bytes| {
            parts.next().is_some_and(|part| hex::decode_to_slice(part, bytes).is_ok())
                && bytes.iter().any(|byte| *byte != 0)
        });
        if is_valid {
            (self.id, self.parent) = (id, Some(parent));
        }
        is_valid
    }

    /// Takes the record's next line, and returns the span that it ends.
    pub fn add(&mut self, line: &Line) -> Option<Span> {
        let line = Value::Object(line.fields());
        let (seq, kind) = (line["seq"].as_u64()?, line["kind"].as_str()?);
        let time = nanoseconds(humantime::parse_rfc3339(line["time"].as_str()?).ok()?);
        if kind == "close" {
            return Some(self.open.remove(&line["of"].as_u64()?)?.ended(time, &line));
        }
        let is_decision = line["verdict"].is_string();
        let name = match kind {
            "run.start" => "doorward run".into(),
            // A path would give every request a name of its own.
            "connect" | "request" => format!("{kind} {}", plain(&line["host"])),
            _ if is_decision => format!("{kind} {}", shortened(&target_of(&line))),
            "policy" | "finding" | "halt" | "gap" | "child.start" | "child.end" => kind.into(),
            _ => return None,
        };
        let id = |seq: u64| derived(&format!("{} {seq}", self.run));
        let is_refused = line["verdict"] == "deny" && line["enforced"] != false;
        let span = Span {
            trace: self.id,
            id: id(seq),
            parent: if seq == 0 { self.parent } else { Some(id(line["of"].as_u64().unwrap_or(0))) },
            name,
            is_client: is_decision,
            start: time,
            end: time,
            attributes: attributes(&line).collect(),
            error: is_refused.then(|| plain(&line["reason"])),
        };
        if seq == 0 || (kind == "connect" && !is_refused && line["of"].is_null()) {
            self.open.insert(seq, span);
            return None;
        }
        Some(span)
    }

    /// The spans that are still open, with the run's own. `end` is what its `run.end` line will say.
    pub fn finish(&mut self, end: &Event) -> Vec<Span> {
        let (time, mut end) = (nanoseconds(SystemTime::now()), serde_json::json!(end));
        if end["status"] != 0 {
            end["error"] = format!("exit status {}", end["status"]).into();
        }
        self.open.drain().map(|(seq, span)| span.ended(time, if seq == 0 { &end } else { &Value::Null })).collect()
    }
}

impl Span {
    fn ended(mut self, time: u64, line: &Value) -> Self {
        let more = attributes(line).filter(|(name, _)| self.attributes.iter().all(|(known, _)| known != name));
        self.attributes.extend(Vec::from_iter(more));
        Self { end: time.max(self.start), error: line["error"].as_str().map(str::to_owned), ..self }
    }
}

fn attributes(line: &Value) -> impl Iterator<Item = (String, Value)> {
    let fields = line.as_object().into_iter().flatten();
    let fields = fields.filter(|(key, _)| !["time", "prev", "of", "document", "write_hosts"].contains(&key.as_str()));
    fields.flat_map(|(key, value)| {
        let usual = CONVENTIONS.iter().find(|(own, _)| own == key);
        let name = usual.map_or_else(|| format!("doorward.{key}"), |(_, name)| (*name).into());
        match value {
            Value::Null => Vec::new(),
            Value::Object(table) => table.iter().map(|(key, value)| (format!("{name}.{key}"), value.clone())).collect(),
            value => vec![(name, value.clone())],
        }
    })
}
