//! Looks for secrets in a message's texts, as their reader will have them: with no JSON escapes.

use policy::{OnFound, SecretActions};
use secrets::Scanner;
use serde_json::Value;

use crate::message::Message;

/// Each detector, with what is done about its secret.
pub(crate) type Findings = Vec<(String, OnFound)>;

/// A copy of `value` with what must be redacted overwritten, if there is any.
pub(crate) fn scan(scanner: &Scanner, actions: SecretActions, value: &Value, found: &mut Findings) -> Option<Value> {
    match value {
        Value::String(text) => clean(scanner, actions, text, found).map(Value::String),
        Value::Array(items) => {
            let mut copy = None;
            for (place, item) in items.iter().enumerate() {
                if let Some(cleaned) = scan(scanner, actions, item, found) {
                    copy.get_or_insert_with(|| items.clone())[place] = cleaned;
                }
            }
            copy.map(Value::Array)
        }
        Value::Object(fields) => {
            let mut copy = None;
            for (key, field) in fields {
                let (new_key, new_field) = (clean(scanner, actions, key, found), scan(scanner, actions, field, found));
                if new_key.is_some() || new_field.is_some() {
                    let copy = copy.get_or_insert_with(|| fields.clone());
                    copy.remove(key);
                    copy.insert(new_key.unwrap_or_else(|| key.clone()), new_field.unwrap_or_else(|| field.clone()));
                }
            }
            copy.map(Value::Object)
        }
        _ => None,
    }
}

pub(crate) fn without_secrets(scanner: &Scanner, value: &Value) -> Value {
    scan(scanner, SecretActions::always(OnFound::Redact), value, &mut Vec::new()).unwrap_or_else(|| value.clone())
}

/// Finds a message's secrets, and overwrites those that must be redacted.
pub(crate) fn scan_message(scanner: &Scanner, actions: SecretActions, message: &mut Message) -> Findings {
    let mut findings = Vec::new();
    for part in ["result", "error", "params"] {
        if let Some(cleaned) = scan(scanner, actions, &message.value[part], &mut findings) {
            message.set(&[part], cleaned);
        }
    }
    findings
}

/// The detector of the first secret that refuses its message.
pub(crate) fn refusing(findings: &Findings) -> Option<&str> {
    findings.iter().find(|(_, action)| *action == OnFound::Deny).map(|(detector, _)| detector.as_str())
}

fn clean(scanner: &Scanner, actions: SecretActions, text: &str, found: &mut Findings) -> Option<String> {
    let is_url = (text.starts_with("https://") || text.starts_with("http://")) && !text.contains(char::is_whitespace);
    let actions = if is_url { actions.expecting_keys() } else { actions };
    let cleaned = scanner.redact(text.as_bytes(), actions, |detector, action| {
        if !found.iter().any(|earlier| *earlier.0 == **detector && earlier.1 == action) {
            found.push((detector.to_string(), action));
        }
    });
    cleaned.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
