//! What the guard answers itself: its own tools, and refusals.

use policy::Reason;
use serde_json::{Value, json};

use super::state::Guard;
use crate::message::{BAD_PARAMETERS, Message, REFUSAL};

const STATUS: &str = "doorward_status";
pub(super) const STOP: &str = "doorward_stop";
pub(super) const PLAN: &str = "doorward_plan";
pub(super) const APPLY: &str = "doorward_apply";
pub(super) const OWN_TOOL_NAMES: [&str; 4] = [STATUS, STOP, PLAN, APPLY];

/// A tool's result with `text`, and with the fields of `more`.
pub(super) fn tool_result(request: &Message, text: &str, mut more: Value) -> Message {
    more["content"] = json!([{ "type": "text", "text": text }]);
    if request.is_stateless() {
        more["resultType"] = "complete".into();
    }
    Message::of(json!({ "id": request.id(), "result": more }))
}

pub(super) fn structured_result(request: &Message, content: Value, is_error: bool) -> Message {
    tool_result(request, &format!("{content:#}"), json!({ "structuredContent": content, "isError": is_error }))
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
}

pub(super) struct Refused {
    pub target: String,
    pub reason: Reason,
    /// It never quotes an argument.
    pub detail: String,
}

impl Refused {
    fn text(&self) -> String {
        let Self { target, reason, detail } = self;
        let detail = if detail.is_empty() { String::new() } else { format!("\nDetail: {detail}") };
        format!("doorward refused {target} ({reason}): {}.{detail}", reason.meaning())
    }

    /// A model reads a tool's result, so there the refusal is one. Elsewhere it is an error.
    pub(super) fn answer(&self, request: &Message) -> Message {
        let reason = json!({ REFUSAL: self.reason });
        if request.method() == Some("tools/call") {
            return tool_result(request, &self.text(), json!({ "isError": true, "_meta": reason }));
        }
        let error = json!({ "code": BAD_PARAMETERS, "message": self.text(), "data": reason });
        Message::of(json!({ "id": request.id(), "error": error }))
    }
}
