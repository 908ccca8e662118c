//! A record's traffic in sum.

use std::io;
use std::path::Path;

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use crate::reader::each_line;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
pub struct Totals {
    pub connections: u64,
    pub requests: u64,
    pub refusals: u64,
    /// Of the connections that have a `close` line.
    pub sent: u64,
    pub received: u64,
    /// How many have none, so that their bytes are unknown.
    pub unclosed: u64,
}

impl Totals {
    /// Of the first `bytes` of a record.
    pub(crate) fn read(record: &Path, bytes: u64) -> io::Result<Self> {
        let mut totals = Self::default();
        each_line(record, bytes, |line, facts| {
            totals.add(&facts.kind, &serde_json::from_slice(line).unwrap_or_default());
            Ok(())
        })?;
        Ok(totals)
    }

    pub(crate) fn add(&mut self, kind: &str, line: &Value) {
        let add = |sum: &mut u64, key: &str, or: u64| *sum = sum.saturating_add(line[key].as_u64().unwrap_or(or));
        match kind {
            "close" => {
                add(&mut self.sent, "sent", 0);
                add(&mut self.received, "received", 0);
                self.unclosed = self.unclosed.saturating_sub(1);
            }
            "connect" | "request" if line["reason"].is_string() && line["enforced"] == true => {
                add(&mut self.refusals, "count", 1)
            }
            "request" => self.requests += 1,
            "connect" => {
                self.connections += 1;
                self.unclosed += u64::from(line["of"].is_null());
            }
            _ => {}
        }
    }
}

impl Serialize for Totals {
    /// A sum that lacks some connections is left out, so that nobody takes it for the whole.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("connections", &self.connections)?;
        map.serialize_entry("requests", &self.requests)?;
        map.serialize_entry("refusals", &self.refusals)?;
        if self.unclosed == 0 {
            map.serialize_entry("sent", &self.sent)?;
            map.serialize_entry("received", &self.received)?;
        } else {
            map.serialize_entry("unclosed", &self.unclosed)?;
        }
        map.end()
    }
}
