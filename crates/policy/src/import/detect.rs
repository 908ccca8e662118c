//! Tells which tool's format a file has, and reads it as that.

use std::collections::HashSet;

use jsonc_parser::ast::{ObjectPropName, Value};
use jsonc_parser::common::Ranged;

use super::convert::Imported;
use super::{host_list, sandbox_runtime, smokescreen, vercel};
use crate::UserError;
use crate::load::{decode_document, file_error, undecodable};

pub fn import(bytes: &[u8]) -> Result<Imported, UserError> {
    let unknown = |why: &dyn std::fmt::Display| {
        let known = "doorward imports sandbox-runtime, Claude Code's sandbox settings, fence, Vercel Sandbox, smokescreen, and a plain list of hosts";
        UserError::new(format!("the file is in no format that doorward knows: {why}"), known)
    };
    let (text, mut imported) = (decode_document(bytes)?, Imported::default());
    if text.trim().is_empty() {
        return Err(UserError::new("the file is empty", "save or export the settings again"));
    }
    file_error(&text).map_or(Ok(()), Err)?;
    let is_yaml = text.lines().any(|line| {
        ["version:", "services:", "default:", "global_"].iter().any(|key| line.trim_start().starts_with(key))
    });
    // Vercel's shortest settings are one word in quotes. Other quotes are a spreadsheet's.
    let is_quoted_json = || text.contains(['{', '[']) || vercel::WORDS.contains(&text.trim().trim_matches('"'));
    if text.trim_start().starts_with(['{', '/']) || (text.trim_start().starts_with('"') && is_quoted_json()) {
        let json = read_json(&text)?;
        let recognised = smokescreen::read(&json, &mut imported)
            || vercel::read(&json, &mut imported)
            || sandbox_runtime::read(&json, &mut imported);
        recognised.then_some(()).ok_or_else(|| unknown(&"it has none of their keys"))?;
    } else if is_yaml {
        smokescreen::read(&read_yaml(&text)?, &mut imported)
            .then_some(())
            .ok_or_else(|| unknown(&"it is YAML, but not a smokescreen ACL"))?;
    } else {
        host_list::read(&text, &mut imported)
            .map_err(|line| unknown(&format_args!("`{line:.80}` is not a host, and a list has one in each line")))?;
    }
    match imported.document.to_toml().contains(char::REPLACEMENT_CHARACTER) {
        true => Err(undecodable("a value in the file")),
        false => Ok(imported),
    }
}

fn read_yaml(text: &str) -> Result<serde_json::Value, UserError> {
    // Hundreds of services may share one list. The other budgets bound what aliases can grow to.
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        if is_over_budget(&error) {
            let why = "the YAML has over 250,000 values, 50,000 aliases or 64 levels";
            return UserError::new(why, "split it, and import each part");
        }
        let why = error.to_string();
        let why = why.lines().next().unwrap_or_default().trim_start_matches("error: ");
        UserError::new(format!("the YAML is broken: {why}"), "fix it; YAML is indented with spaces, not tabs")
    })
}

fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget, ExternalMessage};
    match error.without_snippet() {
        Budget { .. } | AliasReplayLimitExceeded { .. } => true,
        AliasError { error, .. } => is_over_budget(error),
        // The scanner looks ahead, and so meets its own limit first.
        ExternalMessage { msg, .. } => msg.starts_with("recursion limit"),
        _ => false,
    }
}

/// It may have comments. Fails on JSON that is broken, or that repeats a key, of whose values most readers keep one.
fn read_json(text: &str) -> Result<serde_json::Value, UserError> {
    let line_at = |place: usize| 1 + text.bytes().take(place).filter(|&byte| byte == b'\n').count();
    let json = crate::load::parse_json(text).map_err(|(span, UserError { what, .. })| {
        let what = format!("the JSON is broken in line {}: {what}", line_at(span.start));
        UserError::new(what, "fix it, or save the file again")
    })?;
    if let Some(key) = repeated_key(&json) {
        let what = format!("`{}` is given twice, the second time in line {}", key.as_str(), line_at(key.start()));
        return Err(UserError::new(what, "write it once, and join the values"));
    }
    Ok(json.into())
}

fn repeated_key<'a>(json: &'a Value<'_>) -> Option<&'a ObjectPropName<'a>> {
    let mut seen = HashSet::new();
    match json {
        Value::Array(array) => array.elements.iter().find_map(repeated_key),
        Value::Object(object) => object.properties.iter().find_map(|field| match seen.insert(field.name.as_str()) {
            true => repeated_key(&field.value),
            false => Some(&field.name),
        }),
        _ => None,
    }
}
