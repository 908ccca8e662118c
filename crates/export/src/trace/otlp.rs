//! OTLP's two encodings of an `ExportTraceServiceRequest`. The few fields are written here, since the
//! SDK would bring a runtime, and a queue that drops spans.

use policy::Protocol;
use record::plain;
use serde_json::{Value, json};

use super::Span;

const SCOPE: &str = "doorward";
const STATUS_ERROR: u64 = 2;

/// `resource` describes who sends them.
pub fn encode(protocol: Protocol, resource: &[(String, Value)], spans: &[Span]) -> Vec<u8> {
    match protocol {
        Protocol::Protobuf => protobuf(resource, spans).0,
        Protocol::Json => as_json(resource, spans).to_string().into_bytes(),
    }
}

/// How many spans the answer to a request says were not taken.
pub fn rejected(answer: &[u8]) -> u64 {
    let varint = |bytes: &[u8]| {
        let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
        Some((bytes[..length].iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)), length))
    };
    // It is field 1 of the message in field 1.
    let from_protobuf = |rest: &[u8]| Some(varint(rest[varint(rest)?.1..].strip_prefix(&[0x08])?)?.0);
    match serde_json::from_slice::<Value>(answer) {
        Ok(answer) => plain(&answer["partialSuccess"]["rejectedSpans"]).parse().unwrap_or(0),
        Err(_) => answer.strip_prefix(&[0x0a]).and_then(from_protobuf).unwrap_or(0),
    }
}

impl Span {
    fn kind(&self) -> u64 {
        if self.is_client { 3 } else { 1 }
    }
}

fn as_json(resource: &[(String, Value)], spans: &[Span]) -> Value {
    let attributes = |all: &[(String, Value)]| {
        let typed = |value: &Value| match value {
            Value::Bool(flag) => json!({ "boolValue": flag }),
            _ if value.is_i64() => json!({ "intValue": value.to_string() }),
            _ if value.is_f64() => json!({ "doubleValue": value }),
            _ => json!({ "stringValue": plain(value) }),
        };
        Vec::from_iter(all.iter().map(|(key, value)| json!({ "key": key, "value": typed(value) })))
    };
    let spans = spans.iter().map(|span| {
        json!({
            "traceId": hex::encode(span.trace),
            "spanId": hex::encode(span.id),
            "parentSpanId": span.parent.map(hex::encode).unwrap_or_default(),
            "name": span.name,
            "kind": span.kind(),
            "startTimeUnixNano": span.start.to_string(),
            "endTimeUnixNano": span.end.to_string(),
            "attributes": attributes(&span.attributes),
            "status": span.error.as_ref().map_or(json!({}), |error| json!({ "code": STATUS_ERROR, "message": error })),
        })
    });
    let scope = json!({ "name": SCOPE, "version": env!("CARGO_PKG_VERSION") });
    json!({ "resourceSpans": [{
        "resource": { "attributes": attributes(resource) },
        "scopeSpans": [{ "scope": scope, "spans": Vec::from_iter(spans) }],
    }] })
}

/// A protobuf message. Each call adds a field by its number.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn number(self, field: u64, number: u64) -> Self {
        self.varint(field << 3).varint(number)
    }

    fn fixed(self, field: u64, number: u64) -> Self {
        self.varint(field << 3 | 1).raw(&number.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64).raw(bytes.as_ref())
    }

    fn attributes(self, field: u64, all: &[(String, Value)]) -> Self {
        all.iter().fold(self, |message, (key, value)| {
            let typed = match (value.as_bool(), value.as_i64()) {
                (Some(flag), _) => Self::default().number(2, flag.into()),
                (_, Some(number)) => Self::default().number(3, number.cast_unsigned()),
                _ if value.is_f64() => Self::default().fixed(4, value.as_f64().unwrap_or_default().to_bits()),
                _ => Self::default().bytes(1, plain(value)),
            };
            message.bytes(field, Self::default().bytes(1, key).bytes(2, typed.0).0)
        })
    }
}

fn protobuf(resource: &[(String, Value)], spans: &[Span]) -> Message {
    let new = Message::default;
    let scope = new().bytes(1, SCOPE).bytes(2, env!("CARGO_PKG_VERSION"));
    let scope_spans = spans.iter().fold(new().bytes(1, scope.0), |all, span| {
        let status = span.error.as_ref().map_or_else(new, |error| new().bytes(2, error).number(3, STATUS_ERROR));
        let ids = new().bytes(1, span.trace).bytes(2, span.id).bytes(4, span.parent.as_slice().as_flattened());
        let timed = ids.bytes(5, &span.name).number(6, span.kind()).fixed(7, span.start).fixed(8, span.end);
        all.bytes(2, timed.attributes(9, &span.attributes).bytes(15, status.0).0)
    });
    new().bytes(1, new().bytes(1, new().attributes(1, resource).0).bytes(2, scope_spans.0).0)
}
