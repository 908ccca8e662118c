//! Takes a pass away when a halt, a new policy or the end of an approval no longer allows it.

use std::time::{Duration, Instant};

use policy::{Question, Reason, Verdict};
use sandbox::lock;
use tokio::time::timeout_at;

use crate::generation::Generation;
use crate::pass::Pass;
use crate::refusal::Refusal;
use crate::request_head::RequestFacts;

const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Pass {
    /// Ends when a halt or a change of policy takes the pass away. The connection must then be cut.
    pub async fn withdrawn(&self) {
        let mut changes = self.enforcer.generation.subscribe();
        let mut is_current = changes.borrow().number == self.judged_under && self.enforcer.blocked_by().is_none();
        loop {
            // The sender lives as long as the enforcer, which this pass keeps alive.
            if is_current {
                // Once an approval has run out, another may stand in for it, so it is looked at now and then.
                let until = self.consents.iter().filter_map(|consent| consent.until).min();
                let changed = match until
                    .map(|until| if until > Instant::now() { until } else { Instant::now() + RECHECK_INTERVAL })
                {
                    Some(until) => timeout_at(until.into(), changes.changed()).await.unwrap_or(Ok(())),
                    None => changes.changed().await,
                };
                if changed.is_err() {
                    return;
                }
            }
            is_current = true;
            if !sabotage::breaks("I8")
                && let Err(refusal) = self.judge_again()
            {
                return self.note_error(format_args!("cut: {}", refusal.reason));
            }
        }
    }

    /// Whether the policy in force now still lets an open connection be, and if not, why.
    fn judge_again(&self) -> Result<(), Refusal> {
        let enforcer = &self.enforcer;
        let (generation, subject) = (enforcer.generation(), self.subject());
        let resolved = self.reached().or(subject.address);
        let question = Question { host: &self.host, port: self.port, resolved, request: None };
        let decision = enforcer.judge_with(&generation, &question, &*enforcer.floor(subject)?, &self.consents);
        if !decision.passes() {
            return Err(enforcer.refuse_as(&generation, subject, &decision, None));
        }
        if self.is_tunnel()
            && (decision.inspect
                || (generation.policy.bounds_pushes() && !self.watches_pushes)
                || generation.policy.lends_to(&self.host, self.port, generation.is_set()))
        {
            return Err(enforcer.refuse_for(
                subject,
                Reason::NotHttp,
                "its host is inspected from now on, so this tunnel ends",
            ));
        }
        let in_flight = lock(&self.in_flight).clone();
        in_flight.iter().try_for_each(|request| self.judge_request_again(&generation, request))
    }

    /// A request that is under way must still be allowed, and with the credential that it carries.
    fn judge_request_again(&self, generation: &Generation, request: &RequestFacts) -> Result<(), Refusal> {
        let enforcer = &self.enforcer;
        let subject = self.request_subject(&request.method, &request.path, request.size);
        let (decision, lent, _) = enforcer.judge_request(
            generation,
            self,
            subject,
            (&request.method, &request.path, &request.overrides),
            request.envelope,
        )?;
        let is_answered = decision.verdict == Verdict::Ask && request.was_approved;
        if !decision.passes() && !is_answered {
            return Err(enforcer.refuse_as(generation, subject, &decision, None));
        }
        request.credential.as_ref().map_or(Ok(()), |_| enforcer.may_lend(subject))?;
        match request.credential.as_ref().filter(|carried| lent.is_none_or(|lent| *lent.name != ***carried)) {
            Some(name) => Err(enforcer.refuse_for(
                subject,
                Reason::CredentialUnavailable,
                &format!("the credential `{name}` was withdrawn"),
            )),
            None => Ok(()),
        }
    }
}
