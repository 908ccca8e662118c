//! What a request asks a server to do, in the policy's terms.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use policy::{Policy, ToolDecision, ToolUse, Traits};
use serde_json::{Value, json};

use crate::message::Message;
use crate::pins::Kind;

/// These make a server do nothing new. Any method that is neither here nor known is a call.
const HARMLESS: &[&str] = &[
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/unsubscribe",
    "logging/setLevel",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    "tasks/cancel",
];

#[derive(Clone)]
pub(super) struct Call {
    pub method: String,
    /// As rules name it: a tool's own name, or `prompt:NAME`, `resource:URI` or `method:METHOD`.
    pub name: String,
    /// All that the server gets.
    pub params: Arc<Value>,
    /// What the server says of it now.
    pub definition: Option<Arc<Value>>,
    /// Why the pins do not vouch for it.
    pub unpinned: Option<String>,
}

impl Call {
    pub(super) fn of_tool(name: &str, arguments: &Value) -> Self {
        Self::new("tools/call", name.into(), &json!({ "name": name, "arguments": arguments }).into())
    }

    pub(super) fn new(method: &str, name: String, params: &Arc<Value>) -> Self {
        Self { method: method.into(), name, params: params.clone(), definition: None, unpinned: None }
    }

    /// The error says what the request lacks.
    pub(super) fn all_in(request: &Message) -> Result<Vec<Self>, &'static str> {
        let (method, params) = (request.method().unwrap_or_default(), &Arc::new(request.params().clone()));
        let named = |prefix: &str, name: &Value| {
            let name = name.as_str().ok_or("the request does not name its tool, prompt or resource with a text")?;
            Ok(Self::new(method, format!("{prefix}{name}"), params))
        };
        if !(params["arguments"].is_null() || params["arguments"].is_object()) {
            return Err("`arguments` must be an object");
        }
        let subscribed = &params["notifications"]["resourceSubscriptions"];
        let call = match method {
            _ if HARMLESS.contains(&method) => return Ok(Vec::new()),
            "tools/call" => named("", &params["name"]),
            "prompts/get" => named("prompt:", &params["name"]),
            "resources/read" | "resources/subscribe" => named("resource:", &params["uri"]),
            "completion/complete" if params["ref"]["type"] == "ref/prompt" => named("prompt:", &params["ref"]["name"]),
            "completion/complete" => named("resource:", &params["ref"]["uri"]),
            "subscriptions/listen" if !subscribed.is_null() && *subscribed != json!([]) => {
                let uris = subscribed.as_array().ok_or("`resourceSubscriptions` must be a list")?;
                let each = |uri: &Value| named("resource:", uri);
                return if uris.len() > 256 {
                    Err("one request may subscribe to 256 resources")
                } else {
                    uris.iter().map(each).collect()
                };
            }
            _ => Ok(Self::new(method, format!("method:{method}"), params)),
        };
        call.map(|call| vec![call])
    }

    pub(super) fn is_tool(&self) -> bool {
        self.method == "tools/call"
    }

    /// It only goes on with what was allowed before, so the lists of rules have no say.
    pub(super) fn is_sequel(&self) -> bool {
        !self.is_tool() && matches!(self.name.as_str(), "method:subscriptions/listen" | "method:tasks/update")
    }

    /// What is recorded, and shown to a person.
    pub(super) fn arguments(&self) -> &Value {
        static NONE: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| json!({}));
        let given = match self.method.as_str() {
            "completion/complete" => &self.params["argument"],
            _ if !self.is_tool() && self.name.starts_with("method:") => &self.params,
            _ => &self.params["arguments"],
        };
        if given.is_null() { &NONE } else { given }
    }

    /// The list in which it must be pinned, and its name there.
    pub(super) fn pinned_as(&self) -> Option<(Kind, &str)> {
        match self.name.split_once(':') {
            _ if self.is_tool() => Some((Kind::Tools, &self.name)),
            Some(("prompt", name)) => Some((Kind::Prompts, name)),
            Some(("resource", uri)) => Some((Kind::Templates, uri)),
            _ => None,
        }
    }

    pub(super) fn traits(&self) -> Traits {
        match self.pinned_as() {
            Some((Kind::Tools, _)) => traits_of(self.definition.as_deref().unwrap_or(&Value::Null)),
            Some(_) => Traits::READING,
            None => Traits::RISKIEST,
        }
    }

    /// `name` is one of its readings.
    pub(super) fn use_as<'a>(&self, server: &'a str, name: &'a str) -> ToolUse<'a> {
        ToolUse { server, name, traits: self.traits(), is_tool: self.is_tool() }
    }

    /// What the lists of rules say, in the strictest reading of its name.
    pub(super) fn by_the_lists(&self, server: &str, policy: &Policy) -> ToolDecision {
        let decisions = self.readings().into_iter().map(|name| policy.judge_tool(&self.use_as(server, &name)));
        decisions.max_by_key(|decision| decision.verdict).unwrap_or_default()
    }

    /// The rule that lets it through only as a step of a plan.
    pub(super) fn plan_rule(&self, server: &str, policy: &Policy) -> Option<String> {
        let mut patterns = policy.tool_rules().flat_map(|rules| &rules.plan);
        let found = patterns.find(|it| self.readings().iter().any(|name| it.constrains(&self.use_as(server, name))));
        found.map(|pattern| format!("`{pattern}` in `tools.plan`"))
    }

    /// Its name, and for a resource also what a server may make of it. Each must pass.
    pub(super) fn readings(&self) -> Vec<String> {
        let Some((Kind::Templates, uri)) = self.pinned_as() else { return vec![self.name.clone()] };
        vec![self.name.clone(), format!("resource:{}", plainly(uri))]
    }
}

/// A URI as lenient parsers read it.
fn plainly(uri: &str) -> String {
    let uri = uri.trim_matches(|c| c <= ' ').replace(['\t', '\r', '\n'], "");
    let decoded = percent_decode_str(&uri).decode_utf8_lossy().replace('\\', "/");
    let (scheme, rest) = decoded.split_once(':').unwrap_or(("", &decoded));
    let (slashes, path) = match rest.split_at(rest.len() - rest.trim_start_matches('/').len()) {
        other if !scheme.eq_ignore_ascii_case("file") => other,
        // Servers ignore a file's host.
        ("//", path) => ("///", path.split_once('/').map_or("", |(_, path)| path)),
        (_, path) => ("///", path),
    };
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let end = if path.ends_with('/') { "/" } else { "" };
    format!("{}:{slashes}{}{end}", scheme.to_lowercase(), parts.join("/"))
}

/// What a tool leaves unsaid is the riskier thing.
pub(super) fn traits_of(tool: &Value) -> Traits {
    let hints = &tool["annotations"];
    let read_only = hints["readOnlyHint"] == true && hints["destructiveHint"] != true;
    Traits {
        read_only,
        destructive: !read_only && hints["destructiveHint"] != false,
        open_world: hints["openWorldHint"] != false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_file_reads_as_one() {
        let spellings =
            ["file://localhost/etc/x", "FILE:/etc/x", "file:////etc/x", " file:///e\ttc/x", "file:///a/%2e%2e/etc/x"];
        assert_eq!(spellings.map(super::plainly), ["file:///etc/x"; 5]);
        assert_eq!(super::plainly("notes://etc/x"), "notes://etc/x");
    }
}
