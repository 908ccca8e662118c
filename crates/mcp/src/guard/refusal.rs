//! A call's refusal, as its client gets it.

use policy::Reason;
use serde_json::json;

use super::Guard;
use super::call::Call;
use crate::message::{BAD_PARAMETERS, Message};
use crate::start_of;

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
            return super::own::result(request, &self.text(), json!({ "isError": true, "_meta": reason }));
        }
        let error = json!({ "code": BAD_PARAMETERS, "message": self.text(), "data": reason });
        Message::of(json!({ "id": request.id(), "error": error }))
    }
}

impl Guard {
    /// How refusals and questions name it.
    pub(super) fn target_of(&self, call: &Call) -> String {
        start_of(&format!("{}/{}", self.name, self.masked(&call.name)), 300).to_owned()
    }

    pub(super) fn refused(&self, call: &Call, reason: Reason, detail: impl AsRef<str>) -> Refused {
        Refused { target: self.target_of(call), reason, detail: self.masked(detail.as_ref()) }
    }
}
