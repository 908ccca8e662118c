//! The guard's parsers, for `fuzz/`.

use serde_json::Value;

use crate::headers;
use crate::message::Message;
use crate::server::events::Events;

/// The text that would go on and the value that would be judged, after `edit` is set at its path.
pub fn message(bytes: &[u8], edit: Option<(&[&str], Value)>) -> Option<(String, Value)> {
    let mut message = Message::parse(bytes.into()).ok()?;
    edit.into_iter().for_each(|(path, value)| message.set(path, value));
    Some((message.text, message.value))
}

/// The first of the headers written for a message that does not agree with it.
pub fn header_at_odds(bytes: &[u8]) -> Option<String> {
    let (message, mut written) = (Message::parse(bytes.into()).ok()?, http::HeaderMap::new());
    headers::mirror_body(&mut written, &message, None);
    headers::mismatch(&written, &message, None)
}

/// Each server-sent event's data, and its other lines.
pub fn events(pieces: &[&[u8]]) -> Vec<(Vec<u8>, String)> {
    let mut events = Events::default();
    pieces.iter().filter_map(|piece| events.feed(piece)).flatten().map(|it| (it.data, it.other_lines)).collect()
}
