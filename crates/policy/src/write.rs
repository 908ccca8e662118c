//! A document as TOML that a person would write: a section to a table, a rule to a line.

use std::fmt::Write;

use serde_json::{Map, Value};

use crate::Document;

/// Gives the comment for a line, from the keys that lead to it and its value.
type Comment<'a> = &'a dyn Fn(&[&str], &Value) -> Option<String>;

impl Document {
    pub fn to_toml(&self) -> String {
        self.to_toml_with(&|_, _| None)
    }

    pub(crate) fn to_toml_with(&self, comment_for: Comment<'_>) -> String {
        let mut text = format!("version = {}\n", Self::VERSION);
        if let Value::Object(table) = serde_json::json!(self) {
            write_table(&mut text, &[], &table, comment_for);
            for when in table.get("when").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object) {
                write_table(&mut text, &["when"], when, comment_for);
            }
        }
        text
    }
}

fn write_table(text: &mut String, keys: &[&str], table: &Map<String, Value>, comment_for: Comment<'_>) {
    let is_section = |key: &str, value: &Value| {
        value.is_object()
            && (key != "from" || !keys.contains(&"credentials"))
            && (key, keys) != ("labels", &["when"][..])
    };
    let plain = table.iter().filter(|(key, _)| !keys.is_empty() || *key != "when");
    let (sections, settings): (Vec<_>, Vec<_>) = plain.partition(|(key, value)| is_section(key, value));
    if keys == ["when"] {
        text.push_str("\n[[when]]\n");
    } else if !keys.is_empty() && (!settings.is_empty() || sections.is_empty()) {
        let _ = writeln!(text, "\n[{}]", Vec::from_iter(keys.iter().map(|key| toml_key(key))).join("."));
    }
    for (key, value) in settings {
        let comment = |value| {
            comment_for(&[keys, &[key]].concat(), value)
                .map(|text| format!("  # {}", text.replace(char::is_control, " ")))
        };
        let _ = write!(text, "{} = ", toml_key(key));
        match value.as_array().filter(|items| items.len() > 1 || items.iter().any(|item| comment(item).is_some())) {
            Some(items) => {
                text.push_str("[\n");
                text.extend(
                    items.iter().map(|item| format!("    {},{}\n", inline(item), comment(item).unwrap_or_default())),
                );
                text.push_str("]\n");
            }
            None => text.extend([inline(value), comment(value).unwrap_or_default(), "\n".into()]),
        }
    }
    for (key, section) in sections.into_iter().filter_map(|(key, value)| Some((key, value.as_object()?))) {
        write_table(text, &[keys, &[key]].concat(), section, comment_for);
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(table) => {
            format!(
                "{{ {} }}",
                Vec::from_iter(table.iter().map(|(key, value)| format!("{} = {}", toml_key(key), inline(value))))
                    .join(", ")
            )
        }
        // JSON's strings, numbers and truth values are TOML's too, but for one character.
        plain => plain.to_string().replace('\x7f', "\\u007F"),
    }
}

fn toml_key(key: &str) -> String {
    let bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if bare { key.to_owned() } else { inline(&key.into()) }
}
