//! The `tool` line that the record gets for each verdict on a call.

use std::io;

use enforce::{Generation, RunLog};
use policy::{Reason, Verdict};
use record::{Event, Recorded};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::call::Call;
use crate::message::truncate;
use crate::redact::without_secrets;

const MAX_RECORDED_ARGUMENTS: usize = 64 << 10;

/// What a line says beside the call.
#[derive(Clone, Copy, Default)]
pub(crate) struct LineDetails<'a> {
    pub reason: Option<Reason>,
    pub detail: Option<&'a str>,
    pub rule: Option<&'a str>,
    pub plan: Option<&'a str>,
    pub approval: Option<&'a str>,
}

pub(crate) struct CallLine<'a> {
    pub server: &'a str,
    pub generation: &'a Generation,
    pub call: &'a Call,
    pub details: LineDetails<'a>,
}

impl CallLine<'_> {
    pub(crate) fn append(&self, log: &RunLog, verdict: Verdict) -> io::Result<Recorded> {
        let Self { server, generation, call, details } = *self;
        let name = generation.scanner().masked(&call.name);
        log.append(&Event::Tool {
            server: server.into(),
            tool: truncate(&name, 1000).into(),
            call: truncate(&call.method, 100).into(),
            verdict,
            reason: details.reason,
            detail: details.detail.map(Into::into),
            rule: details.rule.map(Into::into),
            arguments: digest_of(call.arguments()),
            values: recorded_values(generation, call.arguments()),
            plan: details.plan.map(Into::into),
            approval: details.approval.map(Into::into),
            policy: generation.digest().to_string(),
            generation: generation.number,
        })
    }
}

/// The arguments without their secrets, if the policy wants them recorded.
pub(crate) fn recorded_values(generation: &Generation, arguments: &Value) -> Option<Value> {
    generation.policy.tool_rules().find(|rules| rules.record == Some(policy::ArgumentsKept::Arguments))?;
    let values = without_secrets(&generation.scanner(), arguments);
    let text = values.to_string();
    Some(if text.len() > MAX_RECORDED_ARGUMENTS { json!(truncate(&text, MAX_RECORDED_ARGUMENTS)) } else { values })
}

/// Of compact JSON with sorted keys. Canonical JSON would round large integers.
pub(crate) fn digest_of(value: &Value) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, value.to_string().as_bytes())))
}
