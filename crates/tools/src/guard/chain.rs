//! The chain that every call goes through. Its line is in the record, and so in the trace, before
//! the server or the client hears of the outcome. The pins are looked at before any rule.

use std::sync::atomic::Ordering::Relaxed;

use policy::{OnFound, Origin, Policy, Rate, Reason, Recorded, ToolDecision, Verdict};
use record::Event;
use serde_json::{Value, json};
use warden::{About, Generation, Matter};

use super::arguments;
use super::call::Call;
use super::secrets::{scan, without_secrets};
use super::{Duty, Guard};
use crate::message::{BAD_PARAMETERS, Message};
use crate::{sha256, start_of};

/// The key of `_meta`, or of an error's `data`, that holds the reason of a refusal.
pub(crate) const REFUSAL: &str = "doorward/refusal";
/// How the rule of a call begins that this run only witnessed.
pub(super) const JUDGED_BY: &str = "judged by run";

#[derive(Clone, Copy)]
pub(super) enum Stage<'a> {
    Alone,
    /// It is a step of a plan that is being made, after so many others.
    Planned {
        after: usize,
    },
    /// It is a step of this plan. The plan's approval has answered these questions.
    Applied {
        plan: &'a str,
        answered: &'a [String],
        approval: Option<&'a str>,
    },
}

/// A call that nothing refuses.
pub(super) struct Passed {
    rule: Option<String>,
    /// Why a person must be asked, if so.
    pub questions: Vec<String>,
    /// The files and URLs that its constrained arguments name.
    pub touches: Vec<String>,
    findings: Vec<String>,
    redacted: Option<Value>,
}

pub(super) struct Admitted {
    pub seq: u64,
    /// The parameters to send, if they are not the client's.
    pub redacted: Option<Value>,
}

pub(super) struct Refused {
    pub target: String,
    pub reason: Reason,
    /// It never quotes an argument.
    pub detail: String,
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

    pub(super) fn rates<'p>(&self, policy: &'p Policy, call: &Call) -> Vec<&'p Rate> {
        let readings = call.readings();
        let counts = |rate: &&Rate| readings.iter().any(|name| rate.tool.matches(&call.use_as(&self.name, name)));
        let all = policy.tool_rules().flat_map(|rules| &rules.rate).filter(|_| !call.is_sequel());
        Vec::from_iter(std::collections::BTreeSet::from_iter(all.filter(counts)))
    }

    /// Decides, and neither records nor counts anything.
    pub(super) fn judge(&self, generation: &Generation, call: &Call, stage: Stage<'_>) -> Result<Passed, Refused> {
        let (policy, refuse) = (&*generation.policy, |reason, detail: String| self.refused(call, reason, detail));
        if let Some(reason) = self.warden.closure(generation).and_then(|closed| closed.reason) {
            return Err(refuse(reason, String::new()));
        }
        let mut passed =
            Passed { rule: None, questions: Vec::new(), touches: Vec::new(), findings: Vec::new(), redacted: None };
        if let Duty::WitnessFor(run) = &self.duty {
            return Ok(Passed { rule: Some(format!("{JUDGED_BY} {run}")), ..passed });
        }
        if let Some(why) = &call.unpinned {
            return Err(refuse(Reason::ToolChanged, why.clone()));
        }
        // Redacting comes first, so that what is judged is what is sent.
        let cleaned = scan(&generation.scanner(), &call.params, &mut passed.findings);
        passed.redacted = cleaned.filter(|_| policy.on_found() == OnFound::Redact);
        if !call.is_sequel() {
            self.judge_by_the_rules(policy, call, stage, &mut passed)?;
        }
        if let Some(detector) = passed.findings.first().filter(|_| policy.on_found() == OnFound::Deny) {
            return Err(refuse(Reason::SecretFound, format!("{detector} in the arguments")));
        }
        Ok(passed)
    }

    fn judge_by_the_rules(
        &self,
        policy: &Policy,
        call: &Call,
        stage: Stage<'_>,
        passed: &mut Passed,
    ) -> Result<(), Refused> {
        let refuse = |reason, detail: String| self.refused(call, reason, detail);
        let ToolDecision { verdict, reason, rule } = call.by_the_lists(&self.name, policy);
        if let Some(reason) = reason {
            return Err(refuse(reason, rule.unwrap_or_else(|| "`tools.allow` does not name it".into())));
        }
        passed.questions.extend(rule.clone().filter(|_| verdict == Verdict::Ask));
        passed.rule = rule;

        let readings = call.readings();
        let uses = Vec::from_iter(readings.iter().map(|name| call.use_as(&self.name, name)));
        let arguments = passed.redacted.as_ref().map_or(call.arguments(), |params| &params["arguments"]);
        if let Some(rule) = call.plan_rule(&self.name, policy).filter(|_| matches!(stage, Stage::Alone)) {
            let how = "make it a step of `doorward_plan`, then call `doorward_apply`";
            return Err(refuse(Reason::PlanRequired, format!("{rule}: {how}")));
        }
        for rules in policy.tool_rules() {
            let needed = rules.posture.iter().filter(|need| uses.iter().any(|it| need.tool.matches(it)));
            if let Some(signal) = needed.flat_map(|need| &need.signals).find(|it| !self.warden.posture_passes(**it)) {
                return Err(refuse(Reason::PostureFailed, format!("it needs the signal `{signal}`")));
            }
            // A prompt's arguments are still being typed then.
            let is_completion = call.method == "completion/complete";
            let binds = |pattern: &policy::ToolPattern| !is_completion && uses.iter().any(|it| pattern.constrains(it));
            for constraint in rules.constraint.iter().filter(|it| binds(&it.tool)) {
                let checked = arguments::check(constraint, arguments, policy, &self.view).map_err(|why| {
                    refuse(Reason::ArgumentRefused, format!("the argument `{}` {why}", constraint.argument))
                })?;
                passed.touches.extend(checked.touches);
                passed.questions.extend(checked.questions);
            }
        }

        let earlier_steps = if let Stage::Planned { after } = stage { after } else { 0 };
        let is_tainted =
            self.warden.untrusted_source().is_some() || (earlier_steps > 0 && self.origin() == Origin::Untrusted);
        let why = "it is not read-only, and comes after untrusted content (`guard.after_untrusted`)";
        match policy.after_untrusted() {
            _ if !is_tainted || call.traits().read_only => {}
            Verdict::Allow => {}
            Verdict::Ask => passed.questions.push(why.into()),
            Verdict::Deny => return Err(refuse(Reason::UntrustedOrigin, why.into())),
        }
        self.warden.within_rates(&self.rates(policy, call), false).map_err(|rate| refuse(Reason::LimitReached, rate))
    }

    /// Judges, asks a person if need be, and records.
    pub(super) async fn admit(&self, call: &Call, stage: Stage<'_>) -> Result<Admitted, Refused> {
        let (plan, mut answered, mut approval) = match stage {
            Stage::Applied { plan, answered, approval } => (Some(plan), answered.to_vec(), approval.map(str::to_owned)),
            _ => (None, Vec::new(), None),
        };
        let mut call = std::borrow::Cow::Borrowed(call);
        loop {
            let generation = self.warden.generation();
            let remarks = Remarks { plan, approval: approval.as_deref(), ..Remarks::default() };
            let deny = |refused| self.deny(&call, refused, remarks);
            self.warden.note_activity();
            let passed = self.judge(&generation, &call, stage).map_err(deny)?;
            if passed.questions.iter().all(|question| answered.contains(question)) {
                let rates = if self.only_witnesses() { Vec::new() } else { self.rates(&generation.policy, &call) };
                let counted = self.warden.within_rates(&rates, true);
                counted.map_err(|rate| deny(self.refused(&call, Reason::LimitReached, rate)))?;
                let seq = self.record(
                    &generation,
                    &call,
                    Verdict::Allow,
                    Remarks { rule: passed.rule.as_deref(), ..remarks },
                )?;
                self.note_findings(&passed.findings, seq, "the arguments", generation.policy.on_found());
                // A secret may have pulled the kill switch.
                if let Some(reason) = self.warden.closure(&generation).and_then(|closed| closed.reason) {
                    return Err(deny(self.refused(&call, reason, "")));
                }
                self.last_seq.store(seq, Relaxed);
                return Ok(Admitted { seq, redacted: passed.redacted });
            }
            let why = passed.questions.join("; ");
            self.record(&generation, &call, Verdict::Ask, Remarks { detail: Some(&why), ..remarks })?;
            let still_asks = || {
                self.judge(&self.warden.generation(), &call, stage).is_ok_and(|now| now.questions == passed.questions)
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
        if self.duty == Duty::Unattended {
            return Err(self.refused(call, Reason::ApprovalTimeout, format!("a journey asks nobody: {why}")));
        }
        let tool = self.target_of(call);
        let arguments = without_secrets(&self.warden.generation().scanner(), call.arguments());
        // Each call is a question of its own, so one yes never lets two through. An approval for a
        // time covers the tool, but of plans only the very same.
        let scope = format!(
            "{tool} {} {why} {}",
            call.method,
            if self.has_own_tool(&call.name) { digest_of(&arguments) } else { String::new() }
        );
        let about = About { tool: Some(tool.clone()), arguments: Some(arguments), ..About::default() };
        let matter = Matter { what: tool, why: why.into(), about, scope, likeness: None, always: None };
        let answer = tokio::select! {
            biased;
            answer = self.warden.consult(matter, still_asks) => answer,
            () = self.has_left() => return Err(self.refused(call, Reason::ApprovalTimeout, "the client has left")),
        };
        answer.map(|consent| consent.map(|it| it.id.to_string())).map_err(|no| self.refused(call, no.reason, no.detail))
    }

    /// Records a refusal, and counts it.
    pub(super) fn deny(&self, call: &Call, refused: Refused, remarks: Remarks<'_>) -> Refused {
        let (generation, detail) =
            (self.warden.generation(), Some(refused.detail.as_str()).filter(|it| !it.is_empty()));
        let seq = match self.record(
            &generation,
            call,
            Verdict::Deny,
            Remarks { reason: Some(refused.reason), detail, ..remarks },
        ) {
            Ok(seq) => seq,
            Err(unrecorded) => return unrecorded,
        };
        self.warden.count_tool_refusal(&refused.target, refused.reason, detail);
        if refused.reason == Reason::SecretFound {
            let mut findings = Vec::new();
            scan(&generation.scanner(), &call.params, &mut findings);
            self.note_findings(&findings, seq, "the arguments", OnFound::Deny);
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
            server: &self.name,
            tool: start_of(&name, 1000),
            call: start_of(&call.method, 100),
            verdict,
            reason: remarks.reason,
            detail: remarks.detail,
            rule: remarks.rule,
            arguments: &digest_of(call.arguments()),
            values: self.recorded_values(generation, call.arguments()),
            plan: remarks.plan,
            approval: remarks.approval,
            policy: generation.digest(),
            generation: generation.number,
        };
        self.warden.ledger.append(&event).map_err(|error| {
            let refused = self.refused(call, Reason::RecordUnavailable, error.to_string());
            self.warden.count_tool_refusal(&refused.target, refused.reason, Some(&refused.detail));
            refused
        })
    }

    /// The arguments without their secrets, if the policy wants them recorded.
    pub(super) fn recorded_values(&self, generation: &Generation, arguments: &Value) -> Option<Value> {
        const MOST_BYTES: usize = 64 << 10;
        generation.policy.tool_rules().find(|rules| rules.record == Some(Recorded::Arguments))?;
        let values = without_secrets(&generation.scanner(), arguments);
        let text = values.to_string();
        Some(if text.len() > MOST_BYTES { json!(start_of(&text, MOST_BYTES)) } else { values })
    }
}

/// Of compact JSON with sorted keys. Canonical JSON would round large integers.
pub(super) fn digest_of(arguments: &Value) -> String {
    sha256(arguments.to_string().as_bytes())
}
