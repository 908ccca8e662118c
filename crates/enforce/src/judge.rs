//! Puts a question to the policy, with the blocks and the approvals that bear on it.

use std::net::IpAddr;
use std::sync::Arc;

use policy::{AddressClass, Decision, Floor, Host, Question, Reason, Verdict};

use crate::approvals::consent::Consents;
use crate::decisions::Subject;
use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::refusal::Refusal;

/// Whether the person who approved the host could not know that it leads there.
pub(crate) fn turns_out_private(host: &Host, address: IpAddr, floor: &Floor) -> bool {
    matches!(host, Host::Name(name) if !name.is_localhost()) && floor.space(address) == AddressClass::Private
}

impl Enforcer {
    pub(crate) fn judge<'g>(&self, generation: &'g Generation, question: &Question<'_>, floor: &Floor) -> Decision<'g> {
        self.blanket_refusal(generation).unwrap_or_else(|| generation.policy.judge(question, floor))
    }

    /// As `judge`, with an `ask` that `consents` answer as an `allow`.
    pub(crate) fn judge_with<'g>(
        &self,
        generation: &'g Generation,
        question: &Question<'_>,
        floor: &Floor,
        consents: &Consents,
    ) -> Decision<'g> {
        let decision = self.judge(generation, question, floor);
        if decision.passes() || decision.verdict != Verdict::Ask {
            return decision;
        }
        let consent = match question.resolved.filter(|&address| turns_out_private(question.host, address, floor)) {
            Some(private) => {
                consents.address.as_ref().filter(|(approved, _)| *approved == private).map(|(_, consent)| consent)
            }
            None => consents.name.as_ref(),
        };
        match consent.is_some_and(|consent| self.approvals.still_consents(consent))
            && !generation.policy.asks_about_request(question, floor)
        {
            true => Decision { verdict: Verdict::Allow, ..decision },
            false => decision,
        }
    }

    /// Whether a rule allows it by name. This decides nothing, and is not recorded.
    pub fn has_a_rule_for(&self, host: &Host, port: u16) -> bool {
        let generation = self.generation();
        let decision =
            generation.policy.judge(&Question { host, port, resolved: None, request: None }, &Floor::default());
        decision.entry.is_some() && decision.verdict != Verdict::Deny
    }

    pub(crate) fn floor(&self, subject: Subject<'_>) -> Result<Arc<Floor>, Refusal> {
        let unknown = |error| {
            self.refuse_for(subject, Reason::LimitReached, &format!("this machine's addresses cannot be read: {error}"))
        };
        crate::resolver::floor().map_err(unknown)
    }
}
