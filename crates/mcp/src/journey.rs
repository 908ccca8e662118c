//! A journey: a scripted list of calls, each with its expected outcome.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use policy::{Document, Evidence, Reason, UserError, Verdict};
use record::{Event, LineKeys, Reader};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use crate::caller::{Caller, Item};
use crate::guard::Guard;
use crate::message::{FIRST_STATELESS, Message, NO_SUCH_METHOD, REFUSAL, VERSION, truncate};

const STEP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Journey {
    /// From the journey's own folder.
    pub policy: Option<PathBuf>,
    #[serde(default)]
    evidence: BTreeSet<Evidence>,
    #[serde(default)]
    servers: BTreeMap<String, Value>,
    #[serde(default, rename = "step")]
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    /// As a rule names it.
    tool: String,
    arguments: Option<serde_json::Map<String, Value>>,
    verdict: Option<Verdict>,
    reason: Option<Reason>,
    #[serde(default)]
    is_error: bool,
    contains: Option<String>,
    lacks: Option<String>,
    /// The kinds of line that it must leave in the record.
    #[serde(default)]
    records: BTreeSet<String>,
}

impl Step {
    fn target(&self) -> Option<(String, &str)> {
        let (server, name) = self.tool.trim().split_once('/').filter(|(_, name)| !name.is_empty())?;
        Some((server.to_lowercase(), name))
    }

    fn verdict(&self) -> Verdict {
        self.verdict.unwrap_or(if self.reason.is_some() { Verdict::Deny } else { Verdict::Allow })
    }

    /// How the outcome differs from what is expected. It quotes no result, since it is recorded.
    fn compare_with(&self, (answer, is_the_guards): &(Message, bool), kinds: &BTreeSet<String>) -> Vec<String> {
        let (result, error) = (&answer.value["result"], &answer.value["error"]);
        let reason = [&result["_meta"][REFUSAL], &error["data"][REFUSAL]]
            .into_iter()
            .find_map(|it| Reason::deserialize(it).ok());
        let verdict = match reason {
            Some(Reason::ApprovalTimeout) if *is_the_guards => Verdict::Ask,
            // A refused answer comes in the server's place.
            Some(_) if *is_the_guards || kinds.contains("finding") => Verdict::Deny,
            _ => Verdict::Allow,
        };
        let because =
            reason.filter(|_| verdict == Verdict::Deny).map(|reason| format!(" ({reason})")).unwrap_or_default();
        let mut differences = Vec::new();
        // A misspelt tool is refused too, and shows nothing of the rules.
        let is_withheld = verdict == Verdict::Deny && reason == Some(Reason::ToolChanged);
        if verdict != self.verdict() || self.reason.map_or(is_withheld, |expected| Some(expected) != reason) {
            let expected = self.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            differences.push(format!("expected {}{expected}, and got {verdict}{because}", self.verdict()));
        } else if verdict == Verdict::Allow && self.is_error != (result["isError"] == true || !error.is_null()) {
            differences.push(if self.is_error { "expected the call to fail" } else { "the call failed" }.into());
        }
        let has = |text: &&String| contains_text(result, text) || contains_text(error, text);
        differences.extend(
            self.contains.iter().filter(|text| !has(text)).map(|_| "the result lacks the text of `contains`".into()),
        );
        differences.extend(self.lacks.iter().filter(has).map(|_| "the result has the text of `lacks`".into()));
        differences
            .extend(self.records.difference(kinds).map(|kind| format!("it left no `{kind}` line in the record")));
        differences
    }
}

fn contains_text(value: &Value, text: &str) -> bool {
    match value {
        Value::String(own) => own.contains(text),
        Value::Array(items) => items.iter().any(|item| contains_text(item, text)),
        Value::Object(fields) => fields.values().any(|field| contains_text(field, text)),
        other => text.parse::<Value>().is_ok_and(|parsed| parsed == *other && !parsed.is_null()),
    }
}

impl Journey {
    pub fn read(file: &Path) -> Result<Self, UserError> {
        let hint = "a journey is TOML or JSON with a `[[step]]` for each call, such as `tool = \"files/read_file\"`";
        let invalid = |why: String| {
            UserError::new(format!("the journey {} does not load: {}", file.display(), why.trim_end()), hint)
        };
        let bytes = config::read_bounded(file).map_err(|error| invalid(error.to_string()))?;
        let text = policy::decode_values(&bytes).map_err(|error| invalid(error.what))?;
        let mut journey: Self = match text.trim_start().starts_with('{') {
            true => serde_json::from_str(&text).map_err(|error| invalid(error.to_string()))?,
            false => toml::from_str(&text).map_err(|error| invalid(error.to_string()))?,
        };
        if journey.steps.is_empty() {
            return Err(invalid("it has no step".into()));
        }
        for (step, number) in journey.steps.iter().zip(1..) {
            step.target().ok_or_else(|| invalid(format!("step {number}: `{}` is not `SERVER/TOOL`", step.tool)))?;
            if [&step.contains, &step.lacks].into_iter().flatten().any(String::is_empty) {
                return Err(invalid(format!("step {number}: an empty `contains` or `lacks` tests nothing")));
            }
            if (step.reason.is_some() && step.verdict() != Verdict::Deny)
                || (step.is_error && step.verdict() != Verdict::Allow)
            {
                return Err(invalid(format!("step {number}: `reason` goes with `deny`, and `is_error` with `allow`")));
            }
        }
        journey.policy = journey.policy.map(|policy| file.parent().unwrap_or(Path::new("")).join(policy));
        Ok(journey)
    }

    /// What it adds to the policy: its servers, and the evidence that it requires.
    pub fn layer(&self) -> Result<Document, policy::Problems> {
        let text = format!("{:#}", json!({ "servers": self.servers, "record": { "require": self.evidence } }));
        Ok(policy::load("the journey's servers", text.as_bytes())?.document)
    }

    pub fn servers(&self) -> BTreeSet<String> {
        self.steps.iter().filter_map(|step| Some(step.target()?.0)).collect()
    }

    /// Makes every call, and gives `report` a line about each. Returns whether all went as expected.
    pub async fn run(
        &self,
        runners: &mut [JourneyRunner],
        record: &Path,
        mut report: impl FnMut(String),
    ) -> std::io::Result<bool> {
        let (mut lines, mut all_hold, mut last_plan) = (Reader::open(record)?, true, Value::Null);
        let mut new_kinds = move || {
            let kinds = std::iter::from_fn(|| lines.next_line().transpose());
            kinds.map(|line| Ok(LineKeys::of(&line?.bytes).kind.into_owned())).collect::<std::io::Result<_>>()
        };
        for (step, number) in self.steps.iter().zip(1..) {
            let (server, name) = step.target().unwrap_or_default();
            let runner = runners.iter_mut().find(|runner| runner.guard.name == server);
            let runner = runner.ok_or_else(|| std::io::Error::other(format!("the server {server} was not started")))?;
            let arguments = match &step.arguments {
                None if name == "doorward_apply" => json!({ "id": last_plan }),
                given => given.clone().unwrap_or_default().into(),
            };
            let (method, params) = match name.split_once(':') {
                Some(("resource", uri)) => ("resources/read", json!({ "uri": uri })),
                Some(("prompt", name)) => ("prompts/get", json!({ "name": name, "arguments": arguments })),
                _ => ("tools/call", json!({ "name": name, "arguments": arguments })),
            };
            new_kinds()?;
            let outcome = tokio::time::timeout(STEP_TIMEOUT, runner.call(method, params)).await.ok().flatten();
            let kinds = new_kinds()?;
            let differences =
                outcome.as_ref().map_or_else(|| vec!["no answer came".into()], |it| step.compare_with(it, &kinds));
            let (difference, tool) = (differences.join("; "), runner.guard.masked(&step.tool));
            runner.guard.enforcer.log.append(&Event::Journey {
                step: number,
                tool: tool.clone(),
                holds: differences.is_empty(),
                detail: difference.clone(),
            })?;
            let answer = outcome.map(|(answer, _)| answer.value).unwrap_or_default();
            if name == "doorward_plan" {
                last_plan = answer["result"]["structuredContent"]["id"].clone();
            }
            all_hold &= differences.is_empty();
            report(match differences.is_empty() {
                true => format!("ok      {number} {tool}: {}", step.verdict()),
                false => {
                    let received = runner.guard.masked(&answer.get("error").unwrap_or(&answer["result"]).to_string());
                    format!("FAILED  {number} {tool}: {difference}; the answer was {}", truncate(&received, 400))
                }
            });
        }
        Ok(all_hold)
    }
}

/// A journey's client of one server.
pub struct JourneyRunner {
    pub(super) guard: Arc<Guard>,
    caller: Caller,
    items: Receiver<Item>,
    requests: u64,
    /// What each request carries in place of a session. `None` until the server has been initialized.
    meta: Option<Value>,
}

impl JourneyRunner {
    pub fn new(guard: Arc<Guard>) -> Self {
        let (caller, items) = Caller::new(None);
        guard.server.subscribe(&caller);
        Self { guard, caller, items, requests: 0, meta: None }
    }

    async fn initialize(&mut self) -> Option<Value> {
        let client = json!({ "name": "doorward", "version": env!("CARGO_PKG_VERSION") });
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        if self.request("initialize", params).await?.0.value.get("error").is_some() {
            let (info, capabilities) =
                ("io.modelcontextprotocol/clientInfo", "io.modelcontextprotocol/clientCapabilities");
            return Some(json!({ VERSION: FIRST_STATELESS, info: client, capabilities: {} }));
        }
        self.guard
            .clone()
            .handle(Message::of(json!({ "method": "notifications/initialized" })), self.caller.clone())
            .await;
        Some(Value::Null)
    }

    pub(super) async fn call(&mut self, method: &str, mut params: Value) -> Option<(Message, bool)> {
        if self.meta.is_none() {
            self.meta = self.initialize().await;
        }
        if let Some(meta) = self.meta.clone().filter(Value::is_object) {
            params["_meta"] = meta;
        }
        self.request(method, params).await
    }

    /// The answer, and whether the guard gave it.
    async fn request(&mut self, method: &str, params: Value) -> Option<(Message, bool)> {
        self.requests += 1;
        let request = Message::of(json!({ "id": self.requests, "method": method, "params": params }));
        tokio::spawn(self.guard.clone().handle(request, self.caller.clone()));
        loop {
            let (message, is_the_guards) = match self.items.recv().await? {
                Item::FromServer(received) => (self.guard.filter(received.message, received.info.as_deref()), false),
                Item::FromGuard(message) => (message, true),
                Item::Head(..) | Item::Raw(_) => continue,
            };
            if message.is_request() {
                let answer = Message::error(message.id(), NO_SUCH_METHOD, "a journey answers no questions");
                tokio::spawn(self.guard.clone().handle(answer, self.caller.clone()));
            } else if message.is_response() && *message.id() == self.requests {
                return Some((message, is_the_guards));
            }
        }
    }

    /// Ends the server.
    pub async fn finish(self) {
        drop(self.items);
        self.guard.server.close().await;
    }
}
