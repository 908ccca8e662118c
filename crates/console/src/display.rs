//! Values as a person reads them. Templates escape markup; here control characters are written out.

use std::time::{SystemTime, UNIX_EPOCH};

use record::inert;

const MAX_TEXT: usize = 400;

pub(crate) fn short(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_TEXT)];
    inert(kept) + if kept.len() < text.len() { "…" } else { "" }
}

/// A message that keeps its line breaks.
pub(crate) fn lines(message: &str) -> String {
    Vec::from_iter(message.lines().map(inert)).join("\n")
}

/// A message as the command line would print it: what is wrong, and any hint.
pub(crate) fn split_at_hint(message: &str) -> (&str, &str) {
    policy::UserError::parts_of(message).unwrap_or((message, ""))
}

pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub(crate) fn bytes(number: u64) -> String {
    let mut size = number as f64;
    for unit in ["B", "kB", "MB", "GB"] {
        if size < 999.5 {
            return format!("{size:.*} {unit}", usize::from(unit != "B" && size < 99.95));
        }
        size /= 1000.0;
    }
    format!("{size:.1} TB")
}

pub(crate) fn span(seconds: u64) -> String {
    let two = |large, unit, small, lesser| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {lesser}"),
    };
    match seconds {
        0..60 => format!("{seconds} s"),
        60..3600 => two(seconds / 60, "min", seconds % 60, "s"),
        3600..86400 => two(seconds / 3600, "h", seconds / 60 % 60, "min"),
        _ => two(seconds / 86400, "d", seconds / 3600 % 24, "h"),
    }
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// The second since 1970 of a time in RFC 3339.
pub(crate) fn second_of(time: &str) -> Option<u64> {
    Some(humantime::parse_rfc3339(time).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

/// The page's script shows it in the reader's own zone.
#[derive(Clone, Copy)]
pub(crate) struct Moment(pub u64);

impl Moment {
    pub(crate) fn stamp(self) -> String {
        const LAST_OF_9999: u64 = 253_402_300_799;
        humantime::format_rfc3339_seconds(UNIX_EPOCH + std::time::Duration::from_secs(self.0.min(LAST_OF_9999)))
            .to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_into_the_next_unit() {
        assert_eq!([0, 999, 1000, 999_600, 123_456_789].map(bytes), ["0 B", "999 B", "1.0 kB", "1.0 MB", "123 MB"]);
        assert_eq!([7, 1000, 1_234_567].map(count), ["7", "1,000", "1,234,567"]);
        assert_eq!([59, 60, 3725, 90_000].map(span), ["59 s", "1 min", "1 h 2 min", "1 d 1 h"]);
    }
}
