//! A record's traffic in sum.

use serde::ser::{Serialize, SerializeMap, Serializer};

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
