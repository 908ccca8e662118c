//! The HTTP headers in which the stateless revision of MCP repeats a request's body.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::message::{Message, VERSION};

pub(crate) const SESSION: &str = "mcp-session-id";
pub(crate) const PROTOCOL: &str = "mcp-protocol-version";
const PARAMETER: &str = "mcp-param-";

/// Each header that repeats a part of `message`, with that part. `tool` is what it calls.
fn mirrored<'m>(message: &'m Message, tool: Option<&Value>) -> Vec<(String, &'m Value)> {
    fn declared<'m>(schema: &Value, value: &'m Value, found: &mut Vec<(String, &'m Value)>) {
        found
            .extend(schema["x-mcp-header"].as_str().map(|name| (format!("{PARAMETER}{}", name.to_lowercase()), value)));
        for (key, schema) in schema["properties"].as_object().into_iter().flatten() {
            declared(schema, &value[key], found);
        }
    }
    let mut found = vec![("mcp-method".to_owned(), &message.value["method"])];
    let key = match message.method() {
        Some("tools/call" | "prompts/get") => Some("name"),
        Some("resources/read") => Some("uri"),
        Some("tasks/get" | "tasks/update" | "tasks/cancel") => Some("taskId"),
        _ => None,
    };
    found.extend(key.map(|key| ("mcp-name".to_owned(), &message.params()[key])));
    if let Some(tool) = tool {
        declared(&tool["inputSchema"], &message.params()["arguments"], &mut found);
    }
    found
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

fn in_base64(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn agrees_with(header: &HeaderValue, value: &Value) -> bool {
    let Ok(text) = header.to_str().map(str::trim) else { return false };
    let decoded =
        in_base64(text).map_or(Some(text.to_owned()), |it| String::from_utf8(BASE64_STANDARD.decode(it).ok()?).ok());
    match value.as_f64() {
        Some(number) => decoded.and_then(|text| text.parse().ok()) == Some(number),
        None => decoded.is_some() && decoded == as_text(value),
    }
}

/// Makes `headers` repeat `message`, which the guard wrote or changed, or which came with none.
pub(crate) fn mirror_body(headers: &mut HeaderMap, message: &Message, tool: Option<&Value>) {
    let is_stale =
        |name: &&HeaderName| name.as_str().starts_with(PARAMETER) || *name == "mcp-name" || *name == "mcp-method";
    for name in Vec::from_iter(headers.keys().filter(is_stale).cloned()) {
        headers.remove(name);
    }
    if !message.is_stateless() {
        return;
    }
    let version = (!headers.contains_key(PROTOCOL)).then(|| (PROTOCOL.to_owned(), &message.params()["_meta"][VERSION]));
    for (name, value) in mirrored(message, tool).into_iter().chain(version) {
        let Some(text) = as_text(value) else { continue };
        let is_plain = !text.is_empty()
            && text == text.trim()
            && in_base64(&text).is_none()
            && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let text = if is_plain { text } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(text)) {
            headers.insert(name, value);
        }
    }
}

/// The first header that says something else than the body, or that a stateless request lacks.
/// Whatever routes by headers must get what was judged.
pub(crate) fn mismatch(headers: &HeaderMap, message: &Message, tool: Option<&Value>) -> Option<String> {
    let must_be_there = message.is_stateless() && message.is_request();
    let version = must_be_there.then(|| (PROTOCOL.to_owned(), &message.params()["_meta"][VERSION]));
    let differs = |(name, value): &(String, &Value)| match headers.contains_key(name) {
        true => !headers.get_all(name).iter().all(|header| agrees_with(header, value)),
        false => must_be_there && as_text(value).is_some(),
    };
    mirrored(message, tool).into_iter().chain(version).find(differs).map(|(name, _)| name)
}

/// Takes out what is about one connection, or about a body that is framed anew.
pub(crate) fn drop_hop_by_hop(headers: &mut HeaderMap) {
    for name in
        ["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length", "expect"]
    {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn headers_that_were_written_for_a_body_agree_only_with_it() {
        let tool = json!({ "inputSchema": { "properties": { "to": { "x-mcp-header": "To" } } } });
        let call = |to: Value| {
            let params = json!({ "name": "send", "arguments": { "to": to }, "_meta": { VERSION: "2026-07-28" } });
            Message::of(json!({ "id": 1, "method": "tools/call", "params": params }))
        };
        for to in [json!("eu"), json!(" Zoë\n"), json!(7), json!(true)] {
            let mut headers = HeaderMap::new();
            assert_eq!(mismatch(&headers, &call(to.clone()), Some(&tool)).unwrap(), "mcp-method");
            mirror_body(&mut headers, &call(to.clone()), Some(&tool));
            assert_eq!(mismatch(&headers, &call(to), Some(&tool)), None);
            assert_eq!(mismatch(&headers, &call(json!("us")), Some(&tool)).unwrap(), "mcp-param-to");
        }
    }
}
