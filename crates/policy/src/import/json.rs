//! Another tool's JSON, which may have comments.

use std::collections::HashSet;

use jsonc_parser::ast::{ObjectPropName, Value};
use jsonc_parser::common::Ranged;

use crate::UserError;

/// Fails on JSON that is broken, or that repeats a key, of whose values most readers keep one.
pub(super) fn read(text: &str) -> Result<serde_json::Value, UserError> {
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
