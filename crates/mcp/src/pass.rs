//! Recorded first. A server is sent nothing but an [`Outgoing`]. One that holds a call is made only from that call's
//! [`Pass`], and a pass only by writing the line that allows the call.

use std::io;
use std::sync::Arc;

use enforce::RunLog;
use policy::Verdict;
use record::Recorded;
use serde_json::{Map, Value, json};

use crate::call::{Call, call_names, is_call};
use crate::call_line::CallLine;
use crate::message::Message;
use crate::pins::Kind;

/// The proof that the record allows one call. Sending the call uses it up.
pub(crate) struct Pass {
    recorded: Recorded,
    call: Call,
    /// The parameters to send, if they are not the client's.
    redacted: Option<Value>,
}

impl Pass {
    pub(crate) fn record(log: &RunLog, line: &CallLine<'_>, redacted: Option<Value>) -> io::Result<Self> {
        Ok(Self { recorded: line.append(log, Verdict::Allow)?, call: line.call.clone(), redacted })
    }

    pub(crate) fn seq(&self) -> u64 {
        self.recorded.seq()
    }

    pub(crate) fn redacts(&self) -> bool {
        self.redacted.is_some()
    }

    fn allows(&self, request: &Message, name: &str) -> bool {
        request.method() == Some(&self.call.method) && self.call.name == name && *self.call.params == *request.params()
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("no line in the record allows this call")]
pub(crate) struct MissingPass;

/// A message that may be sent to the server.
pub(crate) struct Outgoing(Message);

impl Outgoing {
    /// A client's request, with the pass of each call in it, in their order.
    pub(crate) fn call(mut request: Message, passes: Vec<Pass>) -> Result<Self, MissingPass> {
        let names = call_names(&request).map_err(|_| MissingPass)?;
        if names.len() != passes.len() || !passes.iter().zip(&names).all(|(pass, name)| pass.allows(&request, name)) {
            return Err(MissingPass);
        }
        if let Some(params) = passes.into_iter().rev().find_map(|pass| pass.redacted) {
            request.set(&["params"], params);
        }
        Ok(Self(request))
    }

    /// The guard's request for a step of a plan.
    pub(crate) fn plan_step(Pass { call, redacted, .. }: Pass, id: Value, meta: &Map<String, Value>) -> Self {
        Self::own_request(id, &call.method, redacted.unwrap_or_else(|| Arc::unwrap_or_clone(call.params)), meta)
    }

    /// A client's answer, notification, or request that makes the server do nothing new.
    pub(crate) fn non_call(message: Message) -> Result<Self, MissingPass> {
        if is_call(&message) { Err(MissingPass) } else { Ok(Self(message)) }
    }

    /// The guard's request for a page of one of the server's lists.
    pub(crate) fn list_request(kind: Kind, params: Value, id: Value, meta: &Map<String, Value>) -> Self {
        Self::own_request(id, kind.method(), params, meta)
    }

    fn own_request(id: Value, method: &str, mut params: Value, meta: &Map<String, Value>) -> Self {
        if !meta.is_empty() {
            params["_meta"] = meta.clone().into();
        }
        Self(Message::of(json!({ "id": id, "method": method, "params": params })))
    }

    pub(crate) fn message(&self) -> &Message {
        &self.0
    }

    pub(crate) fn into_message(self) -> Message {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_no_call_is_sent_without_a_pass() {
        for (message, refusal) in [
            (json!({ "id": 1, "method": "tools/list" }), None),
            (json!({ "method": "notifications/initialized" }), None),
            (json!({ "id": 1, "result": {} }), None),
            (json!({ "id": 1, "method": "tools/call", "params": { "name": "send" } }), Some(MissingPass)),
            (json!({ "method": "tools/call", "params": { "name": "send" } }), Some(MissingPass)),
            (json!({ "id": 1, "method": "notifications/initialized" }), Some(MissingPass)),
            (json!({ "id": 1, "method": "vendor/unknown" }), Some(MissingPass)),
        ] {
            let message = Message::of(message);
            assert_eq!(Outgoing::non_call(message.clone()).err(), refusal, "{}", message.text);
            if message.is_request() {
                assert_eq!(Outgoing::call(message.clone(), Vec::new()).err(), refusal, "{}", message.text);
            }
        }
    }
}
