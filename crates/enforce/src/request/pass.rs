//! The right to send one request, and what the door may ask of it while that is under way.

use super::Envelope;
use super::head::{Finding, scan_headers};
use crate::decisions::Subject;
use crate::{Generation, Pass, Refusal};
use http::header::HeaderMap;
use policy::{OnFound, Origin, Reason, SecretActions, Trigger, Verdict};
use record::Event;
use secrets::Scanner;
use std::sync::Arc;

pub struct RequestPass {
    pub(super) pass: Arc<Pass>,
    pub(super) generation: Arc<Generation>,
    pub(super) recorded: record::Recorded,
    pub(super) method: http::Method,
    pub(super) overrides: Vec<String>,
    pub(super) path: String,
    pub(super) envelope: Envelope,
    pub(super) origin: Origin,
    pub(super) actions: SecretActions,
    pub(super) credential: Option<String>,
    pub(super) was_approved: bool,
}

impl RequestPass {
    pub fn connection(&self) -> &Pass {
        &self.pass
    }

    /// A request that is under way must still be allowed, and with the credential that it carries.
    pub(crate) fn judge_again(&self, generation: &Generation) -> Result<(), Refusal> {
        let enforcer = &self.pass.enforcer;
        let subject = Subject { request: Some((self.method.as_str(), &self.path)), ..Subject::on(&self.pass) };
        let (decision, lent, _) = enforcer.judge_request(
            generation,
            &self.pass,
            subject,
            (&self.method, &self.path, &self.overrides),
            self.envelope,
        )?;
        let is_answered = decision.verdict == Verdict::Ask && self.was_approved;
        if !decision.passes() && !is_answered {
            return Err(enforcer.refuse_as(generation, subject, &decision, None));
        }
        self.credential.as_ref().map_or(Ok(()), |_| enforcer.may_lend(subject))?;
        match self.credential.as_ref().filter(|carried| lent.is_none_or(|lent| lent.name != **carried)) {
            Some(name) => Err(enforcer.refuse_for(
                subject,
                Reason::CredentialUnavailable,
                &format!("the credential `{name}` was withdrawn"),
            )),
            None => Ok(()),
        }
    }

    /// The policy's `secrets.on_found`, if it gives one.
    pub fn on_found(&self) -> Option<OnFound> {
        self.generation.policy.on_found()
    }

    /// What happens to a secret on its way to this request's host.
    pub fn secret_actions(&self) -> SecretActions {
        self.actions
    }

    pub fn scanner(&self) -> Arc<Scanner> {
        self.generation.scanner()
    }

    /// Turns credentials back into their stand-ins, if this host may have seen one.
    pub fn mask(&self) -> Option<Arc<Scanner>> {
        let lends = self.generation.policy.lends_to(&self.pass.host, self.pass.port, self.generation.is_set());
        // A host may remember a credential that has been withdrawn since.
        (lends || self.generation.vault.has_withdrawn_some()).then(|| self.generation.vault.scanners().incoming)
    }

    /// Records a secret found after the head. It is an error unless `action` lets the request go on.
    pub fn found(&self, detector: &Arc<str>, place: &str, action: OnFound) -> Result<(), Refusal> {
        let enforcer = &self.pass.enforcer;
        let finding = Finding { detector: detector.clone(), place: place.to_owned(), action };
        enforcer.note_finding(&self.pass, self.recorded.seq(), &finding, action);
        let subject = Subject { request: Some((self.method.as_str(), &self.path)), ..Subject::on(&self.pass) };
        let detail = finding.detail();
        if action == OnFound::Deny {
            return Err(enforcer.refuse_secret(subject, &detail));
        }
        enforcer.raise(Trigger::SecretFound, &detail);
        enforcer
            .refusal_of_all(&self.generation)
            .map_or(Ok(()), |closed| Err(enforcer.refuse_as(&self.generation, subject, &closed, None)))
    }

    /// Scans the trailers that follow a body.
    pub fn scan_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Refusal> {
        let mut findings = Vec::new();
        scan_headers(&self.generation.scanner(), trailers, self.actions, |_| false, &mut findings);
        findings.sort_by_key(|finding| finding.action != OnFound::Deny);
        findings.iter().try_for_each(|finding| self.found(&finding.detector, &finding.place, finding.action))
    }

    pub fn note_unscanned(&self, place: &str, why: &str) {
        self.pass.enforcer.log.note(&Event::Unscanned {
            of: self.recorded.seq(),
            place: place.into(),
            why: self.generation.scanner().masked(why).into(),
        });
    }

    /// Call it before the run gets any of the answer.
    pub fn note_answer(&self, status: http::StatusCode) {
        self.pass.enforcer.note_content(self.origin, &self.pass.host, self.recorded.seq());
        if let Some(name) = self.credential.as_ref().filter(|_| status == http::StatusCode::UNAUTHORIZED) {
            self.generation.vault.doubt(name);
        }
    }
}
