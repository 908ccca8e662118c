//! What a request asks a server to do, in the policy's terms.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use policy::{Policy, ToolDecision, ToolUse, Traits};
use serde_json::{Value, json};

use crate::message::Message;
use crate::pins::Kind;

const MAX_SUBSCRIPTIONS: usize = 256;

/// These make a server do nothing new. A request with any other method is a call.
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

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("the request does not name its tool, prompt or resource with a text")]
    Unnamed,
    #[error("`arguments` must be an object")]
    ArgumentsNotAnObject,
    #[error("`resourceSubscriptions` must be a list")]
    SubscriptionsNotAList,
    #[error("one request may subscribe to {MAX_SUBSCRIPTIONS} resources")]
    TooManySubscriptions,
}

/// Whether a server could take `message` for a call. A lax one acts on a request that has no id, too.
pub(crate) fn is_call(message: &Message) -> bool {
    message.method().is_some_and(|method| match message.is_request() {
        true => !HARMLESS.contains(&method),
        false => !method.starts_with("notifications/"),
    })
}

/// The name of each call in `request`, as rules write it.
pub(crate) fn call_names(request: &Message) -> Result<Vec<String>, CallError> {
    let (method, params) = (request.method().unwrap_or_default(), request.params());
    let named =
        |prefix: &str, name: &Value| name.as_str().map(|name| format!("{prefix}{name}")).ok_or(CallError::Unnamed);
    if !(params["arguments"].is_null() || params["arguments"].is_object()) {
        return Err(CallError::ArgumentsNotAnObject);
    }
    let subscribed = &params["notifications"]["resourceSubscriptions"];
    let name = match method {
        _ if HARMLESS.contains(&method) => return Ok(Vec::new()),
        "tools/call" => named("", &params["name"])?,
        "prompts/get" => named("prompt:", &params["name"])?,
        "resources/read" | "resources/subscribe" => named("resource:", &params["uri"])?,
        "completion/complete" if params["ref"]["type"] == "ref/prompt" => named("prompt:", &params["ref"]["name"])?,
        "completion/complete" => named("resource:", &params["ref"]["uri"])?,
        "subscriptions/listen" if !subscribed.is_null() && *subscribed != json!([]) => {
            let uris = subscribed.as_array().ok_or(CallError::SubscriptionsNotAList)?;
            if uris.len() > MAX_SUBSCRIPTIONS {
                return Err(CallError::TooManySubscriptions);
            }
            return uris.iter().map(|uri| named("resource:", uri)).collect();
        }
        _ => format!("method:{method}"),
    };
    Ok(vec![name])
}

#[derive(Clone)]
pub(crate) struct Call {
    pub method: String,
    /// As rules name it: a tool's own name, or `prompt:NAME`, `resource:URI` or `method:METHOD`.
    pub name: String,
    /// All that the server gets.
    pub params: Arc<Value>,
    /// What the server says of it now.
    pub definition: Option<Arc<Value>>,
    /// Why it does not match its pin.
    pub unpinned: Option<String>,
}

impl Call {
    pub(crate) fn of_tool(name: &str, arguments: &Value) -> Self {
        Self::new("tools/call", name.into(), &json!({ "name": name, "arguments": arguments }).into())
    }

    pub(crate) fn new(method: &str, name: String, params: &Arc<Value>) -> Self {
        Self { method: method.into(), name, params: params.clone(), definition: None, unpinned: None }
    }

    pub(crate) fn all_in(request: &Message) -> Result<Vec<Self>, CallError> {
        let (method, params) = (request.method().unwrap_or_default(), Arc::new(request.params().clone()));
        Ok(call_names(request)?.into_iter().map(|name| Self::new(method, name, &params)).collect())
    }

    pub(crate) fn is_tool(&self) -> bool {
        self.method == "tools/call"
    }

    /// It only continues what was allowed before, so the rules do not apply.
    pub(crate) fn is_follow_up(&self) -> bool {
        !self.is_tool() && matches!(self.name.as_str(), "method:subscriptions/listen" | "method:tasks/update")
    }

    /// What is recorded, and shown to a person.
    pub(crate) fn arguments(&self) -> &Value {
        static NONE: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| json!({}));
        let given = match self.method.as_str() {
            "completion/complete" => &self.params["argument"],
            _ if !self.is_tool() && self.name.starts_with("method:") => &self.params,
            _ => &self.params["arguments"],
        };
        if given.is_null() { &NONE } else { given }
    }

    /// The list in which it must be pinned, and its name there.
    pub(crate) fn pinned_as(&self) -> Option<(Kind, &str)> {
        match self.name.split_once(':') {
            _ if self.is_tool() => Some((Kind::Tools, &self.name)),
            Some(("prompt", name)) => Some((Kind::Prompts, name)),
            Some(("resource", uri)) => Some((Kind::Templates, uri)),
            _ => None,
        }
    }

    pub(crate) fn traits(&self) -> Traits {
        match self.pinned_as() {
            Some((Kind::Tools, _)) => traits_of(self.definition.as_deref().unwrap_or(&Value::Null)),
            Some(_) => Traits::READING,
            None => Traits::RISKIEST,
        }
    }

    /// `name` is one of its `spellings`.
    pub(crate) fn use_as<'a>(&self, server: &'a str, name: &'a str) -> ToolUse<'a> {
        ToolUse { server, name, traits: self.traits(), is_tool: self.is_tool() }
    }

    /// What the lists of rules say, for the strictest spelling of its name.
    pub(crate) fn judge_by_lists(&self, server: &str, policy: &Policy) -> ToolDecision {
        let decisions = self.spellings().into_iter().map(|name| policy.judge_tool(&self.use_as(server, &name)));
        decisions.max_by_key(|decision| decision.verdict).unwrap_or_default()
    }

    /// The rule that lets it through only as a step of a plan.
    pub(crate) fn plan_rule(&self, server: &str, policy: &Policy) -> Option<String> {
        let mut patterns = policy.tool_rules().flat_map(|rules| &rules.plan);
        let found = patterns.find(|it| self.spellings().iter().any(|name| it.constrains(&self.use_as(server, name))));
        found.map(|pattern| format!("`{pattern}` in `tools.plan`"))
    }

    /// Its name, and for a resource also what a server may make of it. Each must pass.
    pub(crate) fn spellings(&self) -> Vec<String> {
        let Some((Kind::Templates, uri)) = self.pinned_as() else { return vec![self.name.clone()] };
        vec![self.name.clone(), format!("resource:{}", normalize_uri(uri))]
    }
}

/// A URI as lenient parsers read it.
fn normalize_uri(uri: &str) -> String {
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

/// A missing annotation counts as the riskier value.
pub(crate) fn traits_of(tool: &Value) -> Traits {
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
        assert_eq!(spellings.map(super::normalize_uri), ["file:///etc/x"; 5]);
        assert_eq!(super::normalize_uri("notes://etc/x"), "notes://etc/x");
    }
}
