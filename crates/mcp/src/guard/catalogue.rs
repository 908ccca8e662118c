//! What the server offers now, as its lists last said.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use serde_json::{Map, Value, json};

use crate::caller::Caller;
use crate::message::Message;
use crate::pins::{Definitions, Kind};

#[derive(Default)]
pub(super) struct Catalogue {
    pub offered: BTreeMap<Kind, BTreeMap<String, Arc<Value>>>,
    pub read: BTreeMap<Kind, LastRead>,
    /// The digests of the changes that were recorded.
    pub reported: BTreeSet<String>,
}

/// When a list was last read whole, after how many notices of change, and for whom.
pub(super) struct LastRead {
    pub at: Instant,
    pub after: u64,
    pub context: ClientContext,
}

/// What makes a request one of a certain client's: its session, or its revision and capabilities.
#[derive(Clone, Default)]
pub(super) struct ClientContext {
    pub headers: Option<HeaderMap>,
    pub meta: Map<String, Value>,
}

impl ClientContext {
    pub(super) fn of(request: &Message, caller: &Caller) -> Self {
        let meta = request.params()["_meta"].as_object().into_iter().flatten();
        let meta = meta.filter(|(key, _)| request.is_stateless() && key.starts_with("io.modelcontextprotocol/"));
        Self { headers: caller.headers.clone(), meta: meta.map(|(key, value)| (key.clone(), value.clone())).collect() }
    }
}

/// Adds a page's entries. A name that is given two meanings gets both, and so matches neither.
pub(super) fn collect_page(kind: Kind, page: &Value, into: &mut Definitions) {
    let (list, key) = kind.keys();
    for entry in page[list].as_array().into_iter().flatten() {
        let Some(name) = entry[key].as_str() else { continue };
        let known = into.entry(name.to_owned()).or_insert_with(|| entry.clone());
        if known != entry {
            *known = json!([known.as_array().map_or(&*known, |both| &both[0]), entry]);
        }
    }
}

/// A server has one text or none, so it goes without a name.
pub(super) fn instructions_in(handshake: &Value) -> Definitions {
    let received = Some(&handshake["instructions"]).filter(|received| !received.is_null() && *received != "");
    received.map(|received| (String::new(), received.clone())).into_iter().collect()
}

pub(super) fn is_last_page(cursor: &Value) -> bool {
    cursor.is_null() || cursor == ""
}
