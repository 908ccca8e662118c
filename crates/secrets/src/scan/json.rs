//! Keeps JSON valid where a secret in it is overwritten.

use std::ops::Range;

pub(super) const REDACTED: u8 = b'*';

/// How much of the text before a secret bears on it.
pub(super) const LOOK_BACK: usize = 8;

/// What overwrites a value that is JSON itself, and so can stand outside a string.
pub(super) fn filler_for(value: &str) -> Option<Vec<u8>> {
    serde_json::from_str::<serde::de::IgnoredAny>(value).ok()?;
    let (mut in_string, mut escaped) = (false, false);
    let filler = value.bytes().map(|byte| {
        let is_quote = byte == b'"' && !escaped;
        (in_string, escaped) = (in_string != is_quote, byte == b'\\' && !escaped);
        match byte {
            _ if in_string && !is_quote => REDACTED,
            b'0'..=b'9' => b'1',
            other => other,
        }
    });
    Some(filler.collect())
}

/// `range` without the ends that belong to an escape which lies partly outside it.
pub(super) fn between_escapes(text: &[u8], range: Range<usize>) -> Range<usize> {
    let escape_across = |border: usize| {
        (border.saturating_sub(5)..border).find_map(|at| escape_at(text, at).filter(|escape| escape.end > border))
    };
    let start = escape_across(range.start).map_or(range.start, |escape| escape.end).min(range.end);
    start..escape_across(range.end).map_or(range.end, |escape| escape.start).max(start)
}

fn escape_at(text: &[u8], at: usize) -> Option<Range<usize>> {
    let length = match &text[at..] {
        [b'\\', b'u', rest @ ..] if rest.iter().take(4).all(u8::is_ascii_hexdigit) => 6,
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
        _ => return None,
    };
    let backslashes_before = text[..at].iter().rev().take_while(|byte| **byte == b'\\').count();
    backslashes_before.is_multiple_of(2).then_some(at..at + length)
}

#[cfg(test)]
mod tests {
    use crate::Scanner;

    #[test]
    fn json_stays_valid_whatever_the_secret_and_its_neighbours() {
        for (secret, text, redacted) in [
            ("nK9mPq2vX", r#""a\nK9mPq2vX""#, r#""a\n********""#),
            ("nK9mPq2vX", r#""a\\nK9mPq2vX""#, r#""a\\*********""#),
            ("e9K9mPq2vX", r#""\u00e9K9mPq2vX""#, r#""\u00e9********""#),
            (r"xK9mPq2v\", r#""xK9mPq2v\"""#, r#""********\"""#),
            (r#"xK9"mPq2v"#, r#""xK9\\\"mPq2v""#, r#""************""#),
            ("xK9&mPq2v", r#""xK9\u0026mPq2v""#, r#""**************""#),
            ("xK9émPq2v", r#""xK9\u00e9mPq2v""#, r#""**************""#),
            ("xK9mPq2vX", r#""xK9mP\nq2vX""#, r#""***********""#),
            ("4929173650284417", "[4929173650284417]", "[1111111111111111]"),
            (r#"{"k":"xK9\"m","n":27}"#, r#"[{"k":"xK9\"m","n":27}]"#, r#"[{"*":"******","*":11}]"#),
        ] {
            assert_eq!(Scanner::knowing([("KEY".into(), secret.into())]).masked(text), redacted);
        }
    }
}
