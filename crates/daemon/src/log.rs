//! What the daemon tells its operator: one JSON object a line, on standard error. Decisions are not
//! here, but in the records.

use std::io::Write;
use std::sync::Mutex;

use sandbox::lock;
use serde_json::{Value, json};

fn line(level: &str, event: &str, fields: &Value) {
    let fields = fields.as_object().into_iter().flatten().map(|(key, value)| format!(",{}:{value}", json!(key)));
    let line =
        format!(r#"{{"time":"{}","level":"{level}","event":"{event}"{}}}"#, record::now(), String::from_iter(fields));
    // There is nowhere left to say that it could not be written.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub(crate) fn info(event: &str, fields: Value) {
    line("info", event, &fields);
}

pub(crate) fn warn(event: &str, fields: Value) {
    line("warn", event, &fields);
}

/// Work that is done again and again. It is logged when it begins to fail, and when it works again.
pub(crate) struct RecurringTask {
    name: &'static str,
    is_failing: Mutex<bool>,
}

impl RecurringTask {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, is_failing: Mutex::new(false) }
    }

    pub(crate) fn report<T>(&self, outcome: Result<T, impl std::fmt::Display>) -> Option<T> {
        match (std::mem::replace(&mut *lock(&self.is_failing), outcome.is_err()), &outcome) {
            (false, Err(error)) => warn("failing", json!({ "what": self.name, "error": error.to_string() })),
            (true, Ok(_)) => info("working", json!({ "what": self.name })),
            _ => {}
        }
        outcome.ok()
    }
}
