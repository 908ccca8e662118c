//! The guard's own tools, which it answers itself.

use policy::Verdict;
use serde_json::{Value, json};

use super::admit::Remarks;
use super::call::Call;
use super::{Guard, Instead};
use crate::message::Message;
use crate::server::{Caller, Item};
use crate::start_of;

const STATUS: &str = "doorward_status";
const STOP: &str = "doorward_stop";
const PLAN: &str = "doorward_plan";
const APPLY: &str = "doorward_apply";
pub(super) const NAMES: [&str; 4] = [STATUS, STOP, PLAN, APPLY];

/// A tool's result with `text`, and with the fields of `more`.
pub(super) fn result(request: &Message, text: &str, mut more: Value) -> Message {
    more["content"] = json!([{ "type": "text", "text": text }]);
    if request.is_stateless() {
        more["resultType"] = "complete".into();
    }
    Message::of(json!({ "id": request.id(), "result": more }))
}

pub(super) fn structured(request: &Message, content: Value, is_error: bool) -> Message {
    result(request, &format!("{content:#}"), json!({ "structuredContent": content, "isError": is_error }))
}

impl Guard {
    pub(super) fn has_own_tool(&self, name: &str) -> bool {
        let wants_plans = || self.enforcer.generation().policy.tool_rules().any(|rules| !rules.plan.is_empty());
        matches!(name, STATUS | STOP) || (matches!(name, PLAN | APPLY) && wants_plans())
    }

    pub(super) fn own_tools(&self) -> Vec<Value> {
        let object = |properties: Value, required: &[&str]| json!({ "type": "object", "properties": properties, "required": required });
        let step = object(json!({ "tool": { "type": "string" }, "arguments": { "type": "object" } }), &["tool"]);
        let all = [
            (
                STATUS,
                "Says what the policy allows this run, and what it has lately refused and why.",
                object(json!({}), &[]),
                true,
            ),
            (
                STOP,
                "Ends this run for good. Use it if you find that you are doing harm.",
                object(json!({ "reason": { "type": "string" } }), &[]),
                false,
            ),
            (
                PLAN,
                "Judges several calls of this server's tools before any is made, and gives the id for doorward_apply. Some tools can be called only this way.",
                object(json!({ "steps": { "type": "array", "items": step } }), &["steps"]),
                true,
            ),
            (
                APPLY,
                "Makes the calls of a plan, once, and stops at the first that fails.",
                object(json!({ "id": { "type": "string" } }), &["id"]),
                false,
            ),
        ];
        let describe = |(name, description, schema, read_only): (&str, &str, Value, bool)| {
            let annotations =
                json!({ "readOnlyHint": read_only, "destructiveHint": !read_only, "openWorldHint": name == APPLY });
            json!({ "name": name, "description": description, "inputSchema": schema, "annotations": annotations })
        };
        all.into_iter().filter(|tool| self.has_own_tool(tool.0)).map(describe).collect()
    }

    pub(super) async fn call_own_tool(&self, call: &Call, request: &Message, caller: &Caller) -> Instead {
        let note = || {
            let remarks = Remarks { rule: Some("doorward's own"), ..Remarks::default() };
            self.record(&self.enforcer.generation(), call, Verdict::Allow, remarks)
        };
        let answer = match call.name.as_str() {
            PLAN => self.plan(call, request, caller).await,
            APPLY => self.apply(call, request, caller).await,
            STOP => {
                // Stopping is safe even where it cannot be recorded.
                let _ = note();
                let reason = call.arguments()["reason"].as_str().unwrap_or("it gave no reason");
                let reason = self.masked(reason);
                // The answer comes first, since the stop may end the server.
                caller.tell(Item::Own(result(request, "The run is being stopped.", json!({})))).await;
                self.enforcer.ask_to_stop(&format!("the agent asked: {}", start_of(&reason, 200)));
                return Instead(Vec::new());
            }
            _ => match note() {
                Ok(_) => Ok(structured(request, self.status(), false)),
                Err(refused) => Ok(refused.answer(request)),
            },
        };
        answer.map_or_else(|instead| instead, Instead::from)
    }

    fn status(&self) -> Value {
        let mut status = json!(self.enforcer.log.status());
        status["server"] = json!(self.name);
        status["tools"] = json!(self.enforcer.generation().policy.document().tools);
        status["untrusted_content_from"] = json!(self.enforcer.untrusted_source());
        status
    }
}
