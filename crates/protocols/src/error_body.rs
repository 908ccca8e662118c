//! A refusal in an API's own words, so that a client shows it as it shows the provider's errors.

use policy::{Api, Reason};
use serde_json::json;

/// The body of a 403.
pub fn error_body(api: Api, reason: Reason, message: &str) -> String {
    let body = match api {
        Api::Anthropic => json!({ "type": "error", "error": { "type": "permission_error", "message": message } }),
        Api::OpenAi => {
            json!({ "error": { "type": "permission_error", "code": reason, "param": null, "message": message } })
        }
        Api::Gemini => json!({ "error": { "code": 403, "status": "PERMISSION_DENIED", "message": message } }),
    };
    body.to_string()
}

/// The message that answers a call over a WebSocket. Codex takes any other status than 400 there for a broken
/// connection, and tries again.
pub fn error_event(reason: Reason, message: &str, lane: Option<&str>) -> String {
    let error = json!({ "type": "permission_error", "code": reason, "param": null, "message": message });
    let mut event = json!({ "type": "error", "status": 400, "error": error });
    lane.into_iter().for_each(|lane| event["stream_id"] = lane.into());
    event.to_string()
}
