//! Judges a call, asks a person if need be, and records the verdict before the server or the client learns of it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use enforce::{ApprovalSubject, Generation, QuestionDetails};
use policy::{OnFound, Reason, Verdict};

use super::judge::Stage;
use super::own_tools::Refused;
use super::state::{Guard, GuardMode};
use crate::call::Call;
use crate::call_line::{CallLine, LineDetails, digest_of};
use crate::message::truncate;
use crate::pass::Pass;
use crate::redact::{Findings, refusing, scan, without_secrets};

impl Guard {
    pub(super) async fn admit(&self, call: &Call, stage: Stage<'_>) -> Result<Pass, Refused> {
        let (plan, mut answered, mut approval) = match stage {
            Stage::Applied { plan, answered, approval } => (Some(plan), answered.to_vec(), approval.map(str::to_owned)),
            _ => (None, Vec::new(), None),
        };
        let mut call = std::borrow::Cow::Borrowed(call);
        loop {
            let generation = self.enforcer.generation();
            let details = LineDetails { plan, approval: approval.as_deref(), ..LineDetails::default() };
            let deny = |refused| self.deny(&call, refused, details);
            self.enforcer.note_activity();
            let judgement = self.judge(&generation, &call, stage).map_err(deny)?;
            if judgement.questions.iter().all(|question| answered.contains(question)) {
                let rates = if self.only_records() { Vec::new() } else { self.rates(&generation.policy, &call) };
                let counted = self.enforcer.within_rates(&rates, true);
                counted.map_err(|rate| deny(self.refused(&call, Reason::LimitReached, rate.to_string())))?;
                let details = LineDetails { rule: judgement.rule.as_deref(), ..details };
                let line = CallLine { server: &self.name, generation: &generation, call: &call, details };
                let pass = Pass::record(&self.enforcer.log, &line, judgement.redacted)
                    .map_err(|error| self.unrecorded(&call, &error))?;
                let seq = pass.seq();
                self.note_findings(&judgement.findings, seq, "the arguments");
                // A secret may have pulled the kill switch.
                if let Some(reason) = self.enforcer.blanket_refusal(&generation).and_then(|closed| closed.reason) {
                    return Err(deny(self.refused(&call, reason, "")));
                }
                self.last_seq.store(seq, Relaxed);
                return Ok(pass);
            }
            let why = judgement.questions.join("; ");
            self.record(&generation, &call, Verdict::Ask, LineDetails { detail: Some(&why), ..details })?;
            let still_asks = || {
                self.judge(&self.enforcer.generation(), &call, stage)
                    .is_ok_and(|now| now.questions == judgement.questions)
            };
            if let Some(id) = self.ask_person(&call, &why, still_asks).await.map_err(deny)? {
                (answered, approval) = (judgement.questions, Some(id));
            }
            // A person can take long enough for the tool to change.
            self.compare_with_pins(call.to_mut());
        }
    }

    /// The id of the approval, or `None` if the call must be judged again.
    pub(super) async fn ask_person(
        &self,
        call: &Call,
        why: &str,
        still_asks: impl Fn() -> bool,
    ) -> Result<Option<String>, Refused> {
        if self.mode == GuardMode::Unattended {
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
        let subject = ApprovalSubject { what: tool, why: why.into(), about, scope, fingerprint: None, always: None };
        let answer = tokio::select! {
            biased;
            answer = self.enforcer.consult(subject, still_asks) => answer,
            () = self.has_left() => return Err(self.refused(call, Reason::ApprovalTimeout, "the client has left")),
        };
        answer.map(|consent| consent.map(|it| it.id.to_string())).map_err(|no| self.refused(call, no.reason, no.detail))
    }

    /// How refusals and questions name it.
    fn target_of(&self, call: &Call) -> String {
        truncate(&format!("{}/{}", self.name, self.masked(&call.name)), 300).to_owned()
    }

    pub(super) fn refused(&self, call: &Call, reason: Reason, detail: impl AsRef<str>) -> Refused {
        Refused { target: self.target_of(call), reason, detail: self.masked(detail.as_ref()) }
    }

    /// Writes a line that lets nothing be sent, and returns its `seq`.
    pub(super) fn record(
        &self,
        generation: &Generation,
        call: &Call,
        verdict: Verdict,
        details: LineDetails<'_>,
    ) -> Result<u64, Refused> {
        let line = CallLine { server: &self.name, generation, call, details };
        line.append(&self.enforcer.log, verdict)
            .map(|recorded| recorded.seq())
            .map_err(|error| self.unrecorded(call, &error))
    }

    /// Refuses a call whose line could not be written.
    fn unrecorded(&self, call: &Call, error: &io::Error) -> Refused {
        let refused = self.refused(call, Reason::RecordUnavailable, error.to_string());
        self.enforcer.count_tool_refusal(&refused.target, refused.reason, Some(&refused.detail));
        refused
    }

    /// Records a refusal, and counts it.
    pub(super) fn deny(&self, call: &Call, refused: Refused, details: LineDetails<'_>) -> Refused {
        let (generation, detail) =
            (self.enforcer.generation(), Some(refused.detail.as_str()).filter(|it| !it.is_empty()));
        let seq = match self.record(
            &generation,
            call,
            Verdict::Deny,
            LineDetails { reason: Some(refused.reason), detail, ..details },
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

    pub(super) fn note_findings(&self, findings: &Findings, of: u64, place: &str) {
        let is_refused = refusing(findings).is_some();
        for (detector, action) in findings {
            let action = if is_refused { OnFound::Deny } else { *action };
            self.enforcer.note_tool_finding(&self.name, of, detector, place, action);
        }
    }
}
