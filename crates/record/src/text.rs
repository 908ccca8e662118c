//! What a record's lines say, as text that is fit to show.

use serde_json::Value;

const MAX_TEXT: usize = 300;

/// A value without JSON's punctuation.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(" "),
        other => other.to_string(),
    }
}

/// The fields of a line that say something, but for what every line has and what only a verifier reads.
pub fn own_fields(line: &Value) -> impl Iterator<Item = (&str, &Value)> {
    const COMMON: [&str; 7] = ["seq", "time", "run", "kind", "prev", "child", "signature"];
    let fields = line.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    fields.filter(|(key, value)| !COMMON.contains(key) && !plain(value).is_empty())
}

/// `text` with its control characters, and those that reorder text, written out.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Whether a character does something to a display other than show.
pub fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn shortened(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_TEXT)];
    format!("{kept}{}", if kept.len() < text.len() { "…" } else { "" })
}
