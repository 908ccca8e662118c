//! Takes a call from its verdict, by way of a person if need be, to its line. That is in the record, and so
//! in the trace, before the server or the client hears of the outcome.

use std::sync::atomic::Ordering::Relaxed;

use enforce::{ApprovalSubject, Generation, QuestionDetails};
use policy::{Reason, Recorded, Verdict};
use record::Event;
use serde_json::{Value, json};

use super::call::Call;
use super::judge::Stage;
use super::refusal::Refused;
use super::secrets::{scan, without_secrets};
use super::{Guard, GuardMode};
use crate::{sha256, start_of};

pub(super) struct Admitted {
    pub seq: u64,
    /// The parameters to send, if they are not the client's.
    pub redacted: Option<Value>,
}

/// What a line says beside the call.
#[derive(Clone, Copy, Default)]
pub(super) struct Remarks<'a> {
    pub reason: Option<Reason>,
    pub detail: Option<&'a str>,
    pub rule: Option<&'a str>,
    pub plan: Option<&'a str>,
    pub approval: Option<&'a str>,
}

impl Guard {
    /// Judges, asks a person if need be, and records.
    pub(super) async fn admit(&self, call: &Call, stage: Stage<'_>) -> Result<Admitted, Refused> {
        let (plan, mut answered, mut approval) = match stage {
            Stage::Applied { plan, answered, approval } => (Some(plan), answered.to_vec(), approval.map(str::to_owned)),
            _ => (None, Vec::new(), None),
        };
        let mut call = std::borrow::Cow::Borrowed(call);
        loop {
            let generation = self.enforcer.generation();
            let remarks = Remarks { plan, approval: approval.as_deref(), ..Remarks::default() };
            let deny = |refused| self.deny(&call, refused, remarks);
            self.enforcer.note_activity();
            let passed = self.judge(&generation, &call, stage).map_err(deny)?;
            if passed.questions.iter().all(|question| answered.contains(question)) {
                let rates = if self.only_witnesses() { Vec::new() } else { self.rates(&generation.policy, &call) };
                let counted = self.enforcer.within_rates(&rates, true);
                counted.map_err(|rate| deny(self.refused(&call, Reason::LimitReached, rate)))?;
                let seq = self.record(
                    &generation,
                    &call,
                    Verdict::Allow,
                    Remarks { rule: passed.rule.as_deref(), ..remarks },
                )?;
                self.note_findings(&passed.findings, seq, "the arguments");
                // A secret may have pulled the kill switch.
                if let Some(reason) = self.enforcer.refusal_of_all(&generation).and_then(|closed| closed.reason) {
                    return Err(deny(self.refused(&call, reason, "")));
                }
                self.last_seq.store(seq, Relaxed);
                return Ok(Admitted { seq, redacted: passed.redacted });
            }
            let why = passed.questions.join("; ");
            self.record(&generation, &call, Verdict::Ask, Remarks { detail: Some(&why), ..remarks })?;
            let still_asks = || {
                self.judge(&self.enforcer.generation(), &call, stage).is_ok_and(|now| now.questions == passed.questions)
            };
            if let Some(id) = self.consult(&call, &why, still_asks).await.map_err(deny)? {
                (answered, approval) = (passed.questions, Some(id));
            }
            // A person can take long enough for the tool to change.
            self.compare_with_pins(call.to_mut());
        }
    }

    /// The id of the approval, or `None` if the call must be judged again.
    pub(super) async fn consult(
        &self,
        call: &Call,
        why: &str,
        still_asks: impl Fn() -> bool,
    ) -> Result<Option<String>, Refused> {
        if self.guard_mode == GuardMode::Unattended {
            return Err(self.refused(call, Reason::ApprovalTimeout, format!("a journey asks nobody: {why}")));
        }
        let tool = self.target_of(call);
        let arguments = without_secrets(&self.enforcer.generation().scanner(), call.arguments());
        // Each call is a question of its own, so one yes never lets two through. An approval for a
        // time covers the tool, but of plans only the very same.
        let scope = format!(
            "{tool} {} {why} {}",
            call.method,
            if self.has_own_tool(&call.name) { digest_of(&arguments) } else { String::new() }
        );
        let about = QuestionDetails {
            target: record::ApprovalTarget { tool: Some(tool.clone()), ..Default::default() },
            arguments: Some(arguments),
            ..QuestionDetails::default()
        };
        let matter = ApprovalSubject { what: tool, why: why.into(), about, scope, likeness: None, always: None };
        let answer = tokio::select! {
            biased;
            answer = self.enforcer.consult(matter, still_asks) => answer,
            () = self.has_left() => return Err(self.refused(call, Reason::ApprovalTimeout, "the client has left")),
        };
        answer.map(|consent| consent.map(|it| it.id.to_string())).map_err(|no| self.refused(call, no.reason, no.detail))
    }

    /// Records a refusal, and counts it.
    pub(super) fn deny(&self, call: &Call, refused: Refused, remarks: Remarks<'_>) -> Refused {
        let (generation, detail) =
            (self.enforcer.generation(), Some(refused.detail.as_str()).filter(|it| !it.is_empty()));
        let seq = match self.record(
            &generation,
            call,
            Verdict::Deny,
            Remarks { reason: Some(refused.reason), detail, ..remarks },
        ) {
            Ok(seq) => seq,
            Err(unrecorded) => return unrecorded,
        };
        self.enforcer.count_tool_refusal(&refused.target, refused.reason, detail);
        if refused.reason == Reason::SecretFound {
            let mut findings = Vec::new();
            scan(&generation.scanner(), self.secret_actions(&generation), &call.params, &mut findings);
            self.note_findings(&findings, seq, "the arguments");
        }
        refused
    }

    /// Writes the call's line, and returns its `seq`.
    pub(super) fn record(
        &self,
        generation: &Generation,
        call: &Call,
        verdict: Verdict,
        remarks: Remarks<'_>,
    ) -> Result<u64, Refused> {
        let name = generation.scanner().masked(&call.name);
        let event = Event::Tool {
            server: self.name.clone(),
            tool: start_of(&name, 1000).into(),
            call: start_of(&call.method, 100).into(),
            verdict,
            reason: remarks.reason,
            detail: remarks.detail.map(Into::into),
            rule: remarks.rule.map(Into::into),
            arguments: digest_of(call.arguments()),
            values: self.recorded_values(generation, call.arguments()),
            plan: remarks.plan.map(Into::into),
            approval: remarks.approval.map(Into::into),
            policy: generation.digest().to_string(),
            generation: generation.number,
        };
        self.enforcer.log.append(&event).map(|recorded| recorded.seq()).map_err(|error| {
            let refused = self.refused(call, Reason::RecordUnavailable, error.to_string());
            self.enforcer.count_tool_refusal(&refused.target, refused.reason, Some(&refused.detail));
            refused
        })
    }

    /// The arguments without their secrets, if the policy wants them recorded.
    pub(super) fn recorded_values(&self, generation: &Generation, arguments: &Value) -> Option<Value> {
        const MAX_BYTES: usize = 64 << 10;
        generation.policy.tool_rules().find(|rules| rules.record == Some(Recorded::Arguments))?;
        let values = without_secrets(&generation.scanner(), arguments);
        let text = values.to_string();
        Some(if text.len() > MAX_BYTES { json!(start_of(&text, MAX_BYTES)) } else { values })
    }
}

/// Of compact JSON with sorted keys. Canonical JSON would round large integers.
pub(super) fn digest_of(arguments: &Value) -> String {
    sha256(arguments.to_string().as_bytes())
}
