//! A compiled policy together with what it needs from this machine.

use std::sync::Arc;

use config::RunScope;
use policy::{Decision, Digest, Floor, Lent, Policy, Question, UserError};
use secrecy::SecretString;

use secrets::Scanner;
use secrets::Vault;

pub struct Generation {
    pub policy: Arc<Policy>,
    /// From 1.
    pub number: u64,
    /// Why the policy no longer loads. Then `policy` is the last good one, and allows nothing.
    pub broken: Option<String>,
    digest: Digest,
    pub(crate) ever_asks: bool,
    pub(crate) vault: Arc<Vault>,
}

impl Generation {
    /// Reads the policy's credentials. `withheld` are the secrets kept out of the run's
    /// environment, by variable.
    pub fn first(
        policy: Policy,
        run_scope: &RunScope,
        withheld: Vec<(String, SecretString)>,
    ) -> Result<Self, UserError> {
        Ok(Self::new(Vault::open(&policy, run_scope, withheld)?, policy, 1))
    }

    /// Keeps the secrets that were read already, and reads any new ones.
    pub fn next(&self, policy: Policy, run_scope: &RunScope) -> Result<Self, UserError> {
        Ok(Self::new(self.vault.reopen(&policy, run_scope)?, policy, self.number + 1))
    }

    fn new(vault: Vault, policy: Policy, number: u64) -> Self {
        Self {
            ever_asks: policy.ever_asks(),
            digest: policy.digest().clone(),
            policy: Arc::new(policy),
            number,
            broken: None,
            vault: Arc::new(vault),
        }
    }

    pub(crate) fn next_broken(&self, why: &str) -> Self {
        let (policy, vault) = (self.policy.clone(), self.vault.clone());
        Self {
            policy,
            number: self.number + 1,
            broken: Some(why.to_owned()),
            digest: Digest::of_broken_policy(),
            ever_asks: false,
            vault,
        }
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The variables that hold stand-ins inside the run, with their values.
    pub fn stand_ins(&self) -> Vec<(String, String)> {
        self.vault.stand_ins()
    }

    /// Finds every kind of secret that this run must not send.
    pub fn scanner(&self) -> Arc<Scanner> {
        self.vault.scanners().outgoing
    }

    /// Whether `text` holds one of the credentials.
    pub fn holds_credential(&self, text: &[u8]) -> bool {
        self.vault.scanners().incoming.finds(text)
    }

    pub(crate) fn is_set(&self) -> impl Fn(&Lent) -> bool {
        |lent| self.vault.holds(lent)
    }
}

impl crate::Enforcer {
    pub(crate) fn judge<'g>(&self, generation: &'g Generation, question: &Question<'_>, floor: &Floor) -> Decision<'g> {
        self.refusal_of_all(generation).unwrap_or_else(|| generation.policy.judge(question, floor))
    }

    /// The record has it before any decision can name it.
    pub fn put_in_force(&self, next: Generation, reason: &str) -> Result<(), UserError> {
        if self.parent.is_none() {
            crate::approvals::Announcer::of(&next.policy.document().guard, &self.shared.run_scope)?;
        }
        self.log.announce(&next, reason)?;
        self.usage.follow(&next);
        self.generation.send_replace(Arc::new(next));
        Ok(())
    }

    /// Closes the door until the policy is mended.
    pub fn close(&self, why: &str) {
        let last = self.generation();
        if last.broken.is_none() {
            let next = last.next_broken(why);
            // The door closes even if the record cannot say so.
            let _ = self.log.announce(&next, "policy-changed");
            self.generation.send_replace(Arc::new(next));
        }
        self.log.set_problem(Some(format!("the door is closed until this is mended: {why}")));
    }
}
