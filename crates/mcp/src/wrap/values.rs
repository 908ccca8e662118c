//! Reads the values of an entry. Its client fills in `${...}` only when it starts the server.

use config::looks_secret;
use secrets::Scanner;
use serde_json::{Value, json};

/// Editors of settings write null or something empty for what is not set.
pub(super) fn is_given(value: &Value) -> bool {
    ![json!(null), json!(""), json!([]), json!({})].contains(value)
}

pub(super) fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// A value that is no text counts as empty.
pub(super) fn pairs(table: &Value) -> impl Iterator<Item = (&str, &str)> {
    table.as_object().into_iter().flatten().map(|(name, value)| (&**name, value.as_str().unwrap_or_default()))
}

/// What follows each `$`: a variable's name, or `input:NAME`.
fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split('$').skip(1).filter_map(|rest| match rest.strip_prefix('{') {
        Some(inner) => inner.split('}').next()?.trim_start_matches("env:").split(":-").next(),
        None => rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next(),
    })
}

/// The variables that `text` is made from, and that a guard would keep out of every request.
pub(super) fn secret_variables_in(text: &str) -> impl Iterator<Item = &str> {
    references(text).filter(|name| !name.contains(':') && looks_secret(name, "?".as_ref()))
}

pub(super) fn is_secret(name: &str, value: &str) -> bool {
    looks_secret(name, value.as_ref())
        || references(value).any(|name| looks_secret(name, "?".as_ref()))
        || Scanner::of_shapes().finds(value.as_bytes())
}
