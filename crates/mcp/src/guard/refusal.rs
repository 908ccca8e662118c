//! A call's refusal, as its client gets it.

use policy::Reason;
use serde_json::json;

use super::own_tools::tool_result;
use crate::message::{BAD_PARAMETERS, Message};

/// The key of `_meta`, or of an error's `data`, that holds the reason of a refusal.
pub(crate) const REFUSAL: &str = "doorward/refusal";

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
