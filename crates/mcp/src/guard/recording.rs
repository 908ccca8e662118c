//! Writes verdicts and found secrets to the record, and counts refusals.

use std::io;

use enforce::Generation;
use policy::{OnFound, Reason, Verdict};

use super::refusal::Refused;
use super::state::Guard;
use crate::call::Call;
use crate::call_line::{CallLine, LineDetails};
use crate::redact::{Findings, refusing, scan};
use crate::text::truncate;

impl Guard {
    /// How refusals and questions name it.
    pub(super) fn target_of(&self, call: &Call) -> String {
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
    pub(super) fn unrecorded(&self, call: &Call, error: &io::Error) -> Refused {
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
