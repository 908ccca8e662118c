//! Numbers and times as a person reads and writes them.

use std::time::{SystemTime, UNIX_EPOCH};

pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// Such as `1 file` or `2 files`.
pub fn counted(number: u64, thing: &str) -> String {
    let ending = if thing.ends_with("sh") { "es" } else { "s" };
    format!("{} {thing}{}", count(number), if number == 1 { "" } else { ending })
}

/// What follows something that happened more than once.
pub fn times(number: u64) -> String {
    if number == 1 { String::new() } else { format!(", {number} times") }
}

pub fn bytes(number: u64) -> String {
    let mut size = number as f64;
    for unit in ["B", "kB", "MB", "GB"] {
        if size < 999.5 {
            return format!("{size:.*} {unit}", usize::from(unit != "B" && size < 99.95));
        }
        size /= 1000.0;
    }
    format!("{size:.1} TB")
}

pub fn span(seconds: u64) -> String {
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

pub fn span_of_ms(milliseconds: u64) -> String {
    if milliseconds < 9950 {
        format!("{:.1} s", milliseconds as f64 / 1000.0)
    } else {
        span(milliseconds.saturating_add(500) / 1000)
    }
}

/// The second since 1970 of a time in RFC 3339.
pub fn second_of(time: &str) -> Option<u64> {
    Some(humantime::parse_rfc3339(time).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

#[derive(Debug, thiserror::Error)]
#[error("write how long ago (90m, 7d), a day (2026-01-31) or a time in UTC (2026-01-31T08:00:00Z)")]
pub struct NoTime;

pub fn parse_time(text: &str) -> Result<SystemTime, NoTime> {
    let text = text.trim();
    if let Ok(ago) = humantime::parse_duration(text.trim_end_matches(" ago")) {
        return Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH));
    }
    let at = |rest: &str| humantime::parse_rfc3339_weak(&format!("{}{rest}", text.trim_end_matches("+00:00"))).ok();
    // The library reads past an offset after a fraction, so only digits may follow the seconds.
    let is_utc = text.trim_end_matches("+00:00").get(19..).is_none_or(|rest| !rest.contains(['+', '-']));
    ["", ":00", "T00:00:00"].into_iter().find_map(at).filter(|_| is_utc).ok_or(NoTime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_into_the_next_unit() {
        assert_eq!([0, 999, 1000, 999_600, 123_456_789].map(bytes), ["0 B", "999 B", "1.0 kB", "1.0 MB", "123 MB"]);
        assert_eq!([7, 1000, 1_234_567].map(count), ["7", "1,000", "1,234,567"]);
        assert_eq!([59, 60, 3725, 90_000].map(span), ["59 s", "1 min", "1 h 2 min", "1 d 1 h"]);
        assert_eq!([40, 9949, 9950].map(span_of_ms), ["0.0 s", "9.9 s", "10 s"]);
    }
}
