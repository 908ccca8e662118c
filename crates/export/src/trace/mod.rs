//! A record as an OpenTelemetry trace: one span for the run, and one below it for each decision.

mod otlp;

pub use otlp::{encode, rejected};

use std::collections::HashMap;
use std::time::SystemTime;

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use record::shortened;
use record::{Event, Line, ModelCall, ParsedLine};

/// The record's fields under the names that OpenTelemetry's conventions give them.
const CONVENTIONS: &[(&str, &str)] = &[
    ("host", "server.address"),
    ("port", "server.port"),
    ("address", "network.peer.address"),
    ("method", "http.request.method"),
    ("path", "url.path"),
    ("command", "process.command_line"),
    ("program", "process.executable.path"),
    ("status", "process.exit.code"),
    ("model", "gen_ai.response.model"),
    ("input_tokens", "gen_ai.usage.input_tokens"),
    ("cache_read_tokens", "gen_ai.usage.cache_read.input_tokens"),
    ("cache_write_tokens", "gen_ai.usage.cache_creation.input_tokens"),
    ("output_tokens", "gen_ai.usage.output_tokens"),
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
        let ParsedLine { seq, time, kind, event, .. } = line.parse()?;
        let (time, ruling) = (nanoseconds(humantime::parse_rfc3339(&time).ok()?), event.ruling());
        let (name, of) = match &event {
            Event::Close { of, error, .. } => {
                let mut fields = line.fields();
                // The convention for that name is about exit codes.
                fields.retain(|key, _| key != "status" && key != "request");
                return Some(self.open.remove(of)?.ended(time, &fields, error.clone()));
            }
            Event::Model(call) => return Some(self.span_of_call(seq, time, call, line)),
            Event::RunStart(_) => ("doorward run".into(), None),
            // A path would give every request a name of its own.
            Event::Connect { decided, .. } | Event::Request { decided, .. } => {
                (format!("{kind} {}", decided.host), decided.of)
            }
            _ if ruling.is_some() => (format!("{kind} {}", shortened(&event.target())), None),
            // A counted finding has no `of`, and reads as line 0.
            Event::Finding { of, .. } => (kind, Some(*of)),
            Event::Policy { .. } | Event::Halt { .. } | Event::Gap { .. } => (kind, None),
            Event::ChildStart { .. } | Event::ChildEnd { .. } => (kind, None),
            _ => return None,
        };
        let id = |seq: u64| derived(&format!("{} {seq}", self.run));
        let refusal = ruling.as_ref().filter(|ruling| ruling.refuses());
        let span = Span {
            trace: self.id,
            id: id(seq),
            parent: if seq == 0 { self.parent } else { Some(id(of.unwrap_or(0))) },
            name,
            is_client: ruling.is_some(),
            start: time,
            end: time,
            attributes: attributes(&line.fields()).collect(),
            error: refusal.map(|ruling| ruling.reason.map(|reason| reason.to_string()).unwrap_or_default()),
        };
        if seq == 0 || event.opens_connection() {
            self.open.insert(seq, span);
            return None;
        }
        Some(span)
    }

    /// By OpenTelemetry's conventions for generative AI.
    fn span_of_call(&self, seq: u64, end: u64, call: &ModelCall, line: &Line) -> Span {
        let (operation, provider) = match call.api.as_str() {
            "messages" => ("chat", "anthropic"),
            "gemini" => ("generate_content", "gcp.gemini"),
            "converse" => ("chat", "aws.bedrock"),
            "embeddings" if call.host.ends_with(".googleapis.com") => ("embeddings", "gcp.gemini"),
            "embeddings" => ("embeddings", "openai"),
            _ => ("chat", "openai"),
        };
        let (requested, error) =
            (call.requested.as_ref().unwrap_or(&call.model), call.error_status.map(|it| it.to_string()));
        let mut fields = line.fields();
        fields.retain(|key, _| !["requested", "duration_ms", "error_status", "transcript"].contains(&key.as_str()));
        let usual = [
            ("gen_ai.operation.name", Some(operation)),
            ("gen_ai.provider.name", Some(provider)),
            ("gen_ai.request.model", Some(requested.as_str())),
            ("error.type", error.as_deref()),
        ];
        let usual = usual.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into())));
        Span {
            trace: self.id,
            id: derived(&format!("{} {seq}", self.run)),
            parent: Some(derived(&format!("{} {}", self.run, call.of))),
            name: format!("{operation} {requested}"),
            is_client: true,
            start: end.saturating_sub(call.duration_ms.saturating_mul(1_000_000)),
            end,
            attributes: usual.chain(attributes(&fields)).collect(),
            error,
        }
    }

    /// The spans that are still open, with the run's own. `end` is what its `run.end` line will say.
    pub fn finish(&mut self, end: &Event) -> Vec<Span> {
        let (time, mut fields) = (nanoseconds(SystemTime::now()), Map::deserialize(json!(end)).unwrap_or_default());
        let status = if let Event::RunEnd(end) = end { end.status } else { 0 };
        let error = (status != 0).then(|| format!("exit status {status}"));
        fields.insert("error".into(), error.clone().into());
        let close = |(seq, span): (u64, Span)| match seq {
            0 => span.ended(time, &fields, error.clone()),
            _ => span.ended(time, &Map::new(), None),
        };
        self.open.drain().map(close).collect()
    }
}

impl Span {
    fn ended(mut self, time: u64, fields: &Map<String, Value>, error: Option<String>) -> Self {
        let more = attributes(fields).filter(|(name, _)| self.attributes.iter().all(|(known, _)| known != name));
        self.attributes.extend(Vec::from_iter(more));
        Self { end: time.max(self.start), error, ..self }
    }
}

/// Every field is exported as it is stored.
fn attributes(fields: &Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    let fields = fields
        .iter()
        .filter(|(key, _)| !["time", "prev", "of", "under", "document", "write_hosts"].contains(&key.as_str()));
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
