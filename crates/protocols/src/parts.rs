//! What is said in a conversation, in one form for every API. An answer gives the same parts as it does when the next
//! request repeats it.

use crate::json::Json;

policy::words!(pub PartKind {
    Text "text",
    Thinking "thinking",
    ToolCall "tool_call",
    ToolResult "tool_result",
    /// The tools that are offered.
    Tools "tools",
    /// An attachment, or what is not known, as JSON.
    Other "other",
});

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub role: String,
    pub kind: PartKind,
    /// Of the tool that is called.
    pub name: String,
    pub text: String,
}

impl Part {
    pub(crate) fn new(role: &str, kind: PartKind, text: impl Into<String>) -> Self {
        Self { role: role.into(), kind, name: String::new(), text: text.into() }
    }

    pub(crate) fn of_json(role: &str, kind: PartKind, value: &Json<'_>) -> Self {
        Self::new(role, kind, canonical(&value.text().unwrap_or(value.raw().into())))
    }
}

/// JSON in one spelling, and without the marks for the cache that move from turn to turn. Other text stays as it is.
pub(crate) fn canonical(text: &str) -> String {
    let Ok(mut value) = serde_json::from_str::<serde_json::Value>(text) else { return text.into() };
    let marked = match &mut value {
        serde_json::Value::Array(items) => &mut items[..],
        one => std::slice::from_mut(one),
    };
    marked.iter_mut().filter_map(|item| item.as_object_mut()).for_each(|item| drop(item.remove("cache_control")));
    value.sort_all_objects();
    value.to_string()
}

/// `node` is a text, a block, a message, or a list of them.
pub(crate) fn add_parts(node: &Json<'_>, role: &str, parts: &mut Vec<Part>) {
    if !node.is_object() {
        node.children().for_each(|(_, item)| add_parts(item, role, parts));
        let kind = if role == "tool" { PartKind::ToolResult } else { PartKind::Text };
        return parts.extend(node.text().filter(|text| !text.is_empty()).map(|text| Part::new(role, kind, text)));
    }
    let first = |node, names: &[&str]| names.iter().map(|name| Json::get(node, name)).find(|it| !it.is_null());
    let (kind, own_role) = (node.get("type").text().unwrap_or_default(), node.get("role").text());
    let role = match own_role.as_deref() {
        Some("model") => "assistant",
        Some(own @ ("system" | "developer" | "user" | "assistant" | "tool")) => own,
        _ => role,
    };
    let is_call = kind.ends_with("tool_use") || kind.ends_with("_call");
    let is_result = kind.ends_with("tool_result") || kind.ends_with("_call_output");
    if let Some(call) = first(node, &["function", "function_call", "tool_use", "custom"]).or(is_call.then_some(node)) {
        let name = call.get("name").text().map_or_else(|| kind.trim_end_matches("_call").into(), Into::into);
        let arguments = first(call, &["input", "arguments", "args", "action", "operation"]);
        let text = arguments.map(|it| Part::of_json(role, PartKind::ToolCall, it).text).unwrap_or_default();
        parts.push(Part { name, ..Part::new("assistant", PartKind::ToolCall, text) });
    } else if let Some(result) = first(node, &["function_response", "tool_result"]).or(is_result.then_some(node)) {
        match (first(result, &["content", "output"]), result.get("response")) {
            (Some(content), _) => add_parts(content, "tool", parts),
            (None, response) => parts.push(Part::of_json("tool", PartKind::ToolResult, response)),
        }
    } else if kind == "thinking" || kind == "reasoning" || node.get("thought").raw() == "true" {
        let before = parts.len();
        ["thinking", "summary", "content", "text"]
            .iter()
            .for_each(|name| add_parts(node.get(name), "assistant", parts));
        parts[before..].iter_mut().for_each(|part| part.kind = PartKind::Thinking);
    } else if kind != "document" && (own_role.is_some() || first(node, &["text", "content", "parts"]).is_some()) {
        for name in ["text", "content", "parts", "refusal", "tool_calls"] {
            add_parts(node.get(name), role, parts);
        }
    } else {
        parts.push(Part::of_json(role, PartKind::Other, node));
    }
}
