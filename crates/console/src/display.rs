//! Values as a person reads them. Templates escape markup; here control characters are written out.

use std::time::{SystemTime, UNIX_EPOCH};

use record::inert;
pub(crate) use record::units::{bytes, count, second_of, span};

const MAX_TEXT: usize = 400;

pub(crate) fn short(text: &str) -> String {
    inert(&cut(text, MAX_TEXT))
}

pub(crate) fn cut(text: &str, most: usize) -> String {
    let kept = &text[..text.floor_char_boundary(most)];
    format!("{kept}{}", if kept.len() < text.len() { "…" } else { "" })
}

/// A message that keeps its line breaks and tabs.
pub(crate) fn lines(message: &str) -> String {
    Vec::from_iter(message.lines().map(|line| Vec::from_iter(line.split('\t').map(inert)).join("\t"))).join("\n")
}

/// A message as the command line would print it: what is wrong, and any hint.
pub(crate) fn split_at_hint(message: &str) -> (&str, &str) {
    policy::UserError::parts_of(message).unwrap_or((message, ""))
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// The page's script shows it in the reader's own zone.
#[derive(Clone, Copy)]
pub(crate) struct Moment(pub u64);

impl Moment {
    /// From RFC 3339.
    pub(crate) fn of(time: &str) -> Self {
        Self(second_of(time).unwrap_or_default())
    }
    pub(crate) fn stamp(self) -> String {
        const LAST_OF_9999: u64 = 253_402_300_799;
        humantime::format_rfc3339_seconds(UNIX_EPOCH + std::time::Duration::from_secs(self.0.min(LAST_OF_9999)))
            .to_string()
    }
}
