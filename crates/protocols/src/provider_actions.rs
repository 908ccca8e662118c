//! Finds all by which a request would have the provider act for it: tools that the provider runs, and URLs that it
//! fetches. The whole body is searched, whatever its API, since gateways pass one API's fields on to another.

use std::collections::BTreeSet;

use crate::json::{Json, Unreadable, folded};

/// Kinds of tool that the client runs, or that only find other tools. Any other is the provider's.
const CLIENTS_TOOLS: &[&str] = &[
    "apply_patch",
    "bash",
    "cache_point",
    "computer",
    "computer_use",
    "custom",
    "function",
    "function_declarations",
    "local_shell",
    "memory",
    "namespace",
    "text_editor",
    "tool_search",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
    "tool_spec",
];

/// One name for what providers call differently.
const SAME_TOOLS: &[(&str, &str)] = &[
    ("code_interpreter", "code_execution"),
    ("enterprise_web_search", "web_search"),
    ("google_search", "web_search"),
    ("google_search_retrieval", "web_search"),
    ("mcp_servers", "mcp"),
    ("mcp_toolset", "mcp"),
    ("url_context", "web_fetch"),
    ("web", "web_search"),
];

/// What an attachment is taken to cost while the provider has not said, in bytes of text.
const ATTACHMENT: usize = 6400;

#[derive(Debug, Default)]
pub(crate) struct Search {
    pub tools: BTreeSet<String>,
    pub urls: BTreeSet<String>,
    /// Those that a tool would ask.
    pub models: Vec<String>,
    /// It names input that the provider keeps.
    pub has_stored_input: bool,
    /// By how many bytes its attachments are longer than text of the same cost.
    pub attachment_excess: usize,
}

impl Search {
    pub(crate) fn visit(&mut self, node: &Json<'_>) -> Result<(), Unreadable> {
        if node.is_list() {
            return node.children().try_for_each(|(_, item)| self.visit(item));
        }
        let mut key = String::new();
        for (written, value) in node.children().filter(|(_, value)| !value.is_null()) {
            key.clear();
            key.extend(folded(written));
            match key.as_str() {
                // The run's own data, in which any word may stand.
                "inputschema"
                | "outputschema"
                | "inputexamples"
                | "schema"
                | "parameters"
                | "parametersjsonschema"
                | "responseschema"
                | "responsejsonschema"
                | "args"
                | "arguments"
                | "metadata" => continue,
                "input" | "response" | "json" if is_tools_data(node, &key)? => continue,
                // Its keys are the run's own, and its values are not.
                "variables" => {
                    value.children().try_for_each(|(_, variable)| self.visit(variable))?;
                    continue;
                }
                "tools" | "plugins" => value.items().try_for_each(|tool| self.tool(tool))?,
                "mcpservers" | "datasources" if value.items().next().is_some() => self.add_tool(written),
                "websearchoptions" => self.add_tool("web_search"),
                "imageurl" | "fileurl" | "videourl" | "audiourl" | "documenturl" | "fileuri" | "gcsuri" | "apibase"
                | "baseurl" => self.urls_in(value),
                "source" | "s3location" | "inputaudio" if value.is_object() => self.urls_in(value),
                "data" | "bytes" | "filedata" | "fileid" if value.is_text() => {
                    self.has_stored_input |= key == "fileid";
                    self.attachment_excess += value.raw().len().saturating_sub(ATTACHMENT);
                    // Some gateways take a URL here too.
                    if value.raw().len() < 1 << 16 || memchr::memchr2(b':', b'\\', value.raw().as_bytes()).is_some() {
                        self.urls.extend(value.text().filter(|text| is_url(text)).map(Into::into));
                    }
                }
                "previousresponseid" | "conversation" | "cachedcontent" => self.has_stored_input = true,
                "type" => self.has_stored_input |= value.raw() == "\"item_reference\"",
                _ => {}
            }
            self.visit(value)?;
        }
        Ok(())
    }

    fn urls_in(&mut self, value: &Json<'_>) {
        let is_place = |key: &str| key.is_empty() || folded(key).eq("url".chars()) || folded(key).eq("uri".chars());
        value.children().filter(|(key, _)| is_place(key)).for_each(|(_, inner)| self.urls_in(inner));
        match value.text() {
            Some(url) if url.starts_with("data:") => self.attachment_excess += url.len().saturating_sub(ATTACHMENT),
            url => self.urls.extend(url.filter(|url| !url.is_empty()).map(Into::into)),
        }
    }

    fn tool(&mut self, tool: &Json<'_>) -> Result<(), Unreadable> {
        if tool.is_list() {
            return tool.items().try_for_each(|inner| self.tool(inner));
        }
        let kind = match tool.only("type")? {
            _ if tool.is_text() => return Ok(()),
            kind if kind.is_null() => tool.only("id")?.text(),
            kind => Some(kind.text().ok_or(Unreadable::Shape("type"))?),
        };
        match kind.as_deref() {
            Some("shell") if tool.only("environment")?.only("type")?.text().is_none_or(|place| place == "local") => {}
            Some(kind) => self.add_tool(kind),
            None => {}
        }
        // Gemini's and Bedrock's tools have no type, and each key is one.
        let is_clients = kind.is_some() || !tool.only("name")?.is_null();
        let is_geminis =
            |key: &str| ["url_context", "code_execution", "google_search"].contains(&snake_case(key).as_str());
        let keys = tool.children().filter(|(key, value)| !value.is_null() && (!is_clients || is_geminis(key)));
        keys.for_each(|(key, _)| self.add_tool(key));
        if kind.is_some_and(|kind| kind.starts_with("advisor")) {
            self.models.extend(tool.only("model")?.text().map(Into::into));
        }
        Ok(())
    }

    fn add_tool(&mut self, kind: &str) {
        let name = snake_case(&kind[..kind.floor_char_boundary(100)]);
        // Versions are dates.
        let name = name.split_once("_20").map_or(&*name, |(name, _)| name).trim_end_matches("_preview");
        if !CLIENTS_TOOLS.contains(&name) {
            let name = name.trim_start_matches("openrouter:");
            self.tools
                .insert(SAME_TOOLS.iter().find(|(theirs, _)| *theirs == name).map_or(name, |(_, ours)| ours).into());
        }
    }
}

/// Whether the field `key` of `node` holds a tool's arguments or its result.
fn is_tools_data(node: &Json<'_>, key: &str) -> Result<bool, Unreadable> {
    // A request's own `input` stands beside its model, and a real-time message's `response` beside its type.
    let is_named = !node.get("name").is_null() && node.get("model").is_null();
    Ok(match key {
        "input" => is_named && node.only("input")?.is_object(),
        "response" => is_named && node.get("type").is_null(),
        _ => true,
    })
}

fn is_url(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c <= ' ').as_bytes();
    start.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"http"))
        && start.iter().take(8).any(|it| *it == b':')
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for character in name.chars() {
        if character.is_ascii_uppercase() && snake.ends_with(|last: char| last.is_ascii_lowercase()) {
            snake.push('_');
        }
        snake.push(character.to_ascii_lowercase());
    }
    snake
}
