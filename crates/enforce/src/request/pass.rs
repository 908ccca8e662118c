//! The right to send one request, and what the door may ask of it while that is under way.

use std::sync::{Arc, OnceLock};

use http::header::HeaderMap;
use policy::{ModelTarget, OnFound, Origin, Question, Reason, Request, SecretActions, Trigger};
use record::Event;
use sandbox::lock;
use secrets::Scanner;

use crate::generation::Generation;
use crate::pass::Pass;
use crate::refusal::Refusal;
use crate::request_head::{Finding, RequestFacts, scan_headers};

pub struct RequestPass {
    pub(crate) pass: Arc<Pass>,
    pub(super) generation: Arc<Generation>,
    pub(crate) recorded: record::Recorded,
    pub(crate) facts: RequestFacts,
    pub(crate) model_target: Option<ModelTarget>,
    /// A subscription pays for what it asks of a model.
    pub(crate) is_on_subscription: bool,
    pub(super) origin: Origin,
    pub(super) actions: SecretActions,
    pub(super) refusal: OnceLock<Refusal>,
}

impl RequestPass {
    pub fn connection(&self) -> &Pass {
        &self.pass
    }

    /// The id by which commands know its run.
    pub fn run(&self) -> &str {
        &self.pass.enforcer.log.run
    }

    pub fn carries_credential(&self) -> bool {
        self.facts.credential.is_some()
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

    /// The same for a git delta, which may hold only the part of a secret that its base lacks.
    pub fn scanner_of_parts(&self) -> Arc<Scanner> {
        self.generation.vault.scanner_of_parts()
    }

    /// Refuses it although it has its pass.
    pub fn refuse(&self, reason: Reason, detail: &str) -> Refusal {
        let subject = self.pass.request_subject(&self.facts.method, &self.facts.path, self.facts.size);
        self.withdraw(self.pass.enforcer.refuse_for(subject, reason, detail))
    }

    /// Makes `refusal` its answer, unless it was refused already.
    pub fn withdraw(&self, refusal: Refusal) -> Refusal {
        self.refusal.get_or_init(|| refusal).clone()
    }

    /// Turns credentials back into their stand-ins, if this host may have seen one.
    pub fn mask(&self) -> Option<Arc<Scanner>> {
        let lends = self.generation.policy.lends_to(&self.pass.host, self.pass.port, self.generation.is_set());
        let vault = &self.generation.vault;
        // A host may remember a credential that has been withdrawn since.
        (lends || vault.has_withdrawn_some() || vault.has_login_at(&self.pass.host)).then(|| vault.scanners().incoming)
    }

    /// Records a secret found after the head. It is an error unless `action` lets the request go on.
    pub fn found(&self, detector: &Arc<str>, place: &str, action: OnFound) -> Result<(), Refusal> {
        let enforcer = &self.pass.enforcer;
        let finding = Finding { detector: detector.clone(), place: place.to_owned(), action };
        enforcer.note_finding(&self.pass, self.recorded.seq(), &finding, action);
        let subject = self.pass.request_subject(&self.facts.method, &self.facts.path, self.facts.size);
        let detail = finding.detail();
        let refusal = if action == OnFound::Deny {
            enforcer.refuse_secret(subject, &detail)
        } else {
            enforcer.raise(Trigger::SecretFound, &detail);
            let Some(closed) = enforcer.blanket_refusal(&self.generation) else { return Ok(()) };
            enforcer.refuse_as(&self.generation, subject, &closed, None)
        };
        Err(self.withdraw(refusal))
    }

    /// Why the request was refused after it had its pass, if it was.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.get()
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
        self.pass.note_status(self.recorded.seq(), status.as_u16());
        self.pass.enforcer.note_content(self.origin, &self.pass.host, self.recorded.seq());
        if status == http::StatusCode::UNAUTHORIZED {
            self.explain_unauthorized().inspect(|why| self.pass.enforcer.log.remember(why));
            let lent = self.facts.credential.as_ref().and_then(|name| self.generation.vault.credential(name));
            lent.inspect(|credential| credential.note_rejected());
        }
    }

    /// The run holds only a stand-in, and so cannot tell why its request was not authentic.
    fn explain_unauthorized(&self) -> Option<String> {
        let (Pass { host, port, .. }, facts) = (&*self.pass, &self.facts);
        let request = Request::new(facts.method.as_str(), &facts.path, facts.envelope.secure);
        let question = Question { host, port: *port, resolved: self.pass.reached(), request: Some(&request) };
        let floor = self.pass.enforcer.floor(self.pass.subject()).ok().filter(|_| facts.credential.is_none())?;
        let kept = self.generation.policy.credential_kept_back(&question, &floor, self.generation.is_set())?;
        Some(format!(
            "{host} answered 401 to a {} without `{}`: a bundle lends its credential only to what it allows itself. \
             For a rule of yours, add a credential under `[credentials]`",
            facts.method, kept.name
        ))
    }
}

impl Drop for RequestPass {
    fn drop(&mut self) {
        lock(&self.pass.in_flight).retain(|request| !Arc::ptr_eq(&request.path, &self.facts.path));
    }
}
