//! Looks for secrets in a message's texts, as their reader will have them: with no JSON escapes.

use policy::OnFound;
use serde_json::Value;
use warden::{Generation, Scanner};

use super::Guard;
use crate::message::Message;

/// A copy of `value` with its secrets overwritten, if it has any. Their detectors go to `found`.
pub(super) fn scan(scanner: &Scanner, value: &Value, found: &mut Vec<String>) -> Option<Value> {
    match value {
        Value::String(text) => clean(scanner, text, found).map(Value::String),
        Value::Array(items) => {
            let mut copy = None;
            for (place, item) in items.iter().enumerate() {
                if let Some(cleaned) = scan(scanner, item, found) {
                    copy.get_or_insert_with(|| items.clone())[place] = cleaned;
                }
            }
            copy.map(Value::Array)
        }
        Value::Object(fields) => {
            let mut copy = None;
            for (key, field) in fields {
                let (new_key, new_field) = (clean(scanner, key, found), scan(scanner, field, found));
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

pub(super) fn without_secrets(scanner: &Scanner, value: &Value) -> Value {
    scan(scanner, value, &mut Vec::new()).unwrap_or_else(|| value.clone())
}

/// The detectors of a message's secrets. These are overwritten, unless the policy only reports them.
pub(super) fn scan_message(generation: &Generation, message: &mut Message) -> Vec<String> {
    let mut findings = Vec::new();
    for part in ["result", "error", "params"] {
        let cleaned = scan(&generation.scanner(), &message.value[part], &mut findings);
        if let Some(cleaned) = cleaned.filter(|_| generation.policy.on_found() != OnFound::Report) {
            message.set(&[part], cleaned);
        }
    }
    findings
}

fn clean(scanner: &Scanner, text: &str, found: &mut Vec<String>) -> Option<String> {
    let cleaned = scanner.clean(text.as_bytes(), |detector| {
        if !found.iter().any(|earlier| **earlier == **detector) {
            found.push(detector.to_string());
        }
    });
    cleaned.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

impl Guard {
    pub(crate) fn masked(&self, text: &str) -> String {
        self.warden.generation().scanner().masked(text).into_owned()
    }

    pub(super) fn note_findings(&self, detectors: &[String], of: u64, place: &str, action: OnFound) {
        detectors.iter().for_each(|detector| self.warden.note_tool_finding(&self.name, of, detector, place, action));
    }
}
