//! Changes what a run's door lets through: a new policy, a broken one, a halt, or another block.

use std::sync::Arc;

use policy::{Decision, Reason, UserError};
use record::Event;
use sandbox::lock;

use crate::approvals::announce::Announcer;
use crate::enforcer::{Blocks, Enforcer};
use crate::generation::Generation;

impl Enforcer {
    /// The record has it before any decision can name it.
    pub fn put_in_force(&self, next: Generation, reason: &str) -> Result<(), UserError> {
        if self.parent.is_none() {
            Announcer::of(&next.policy.document().guard, &self.shared.run_scope)?;
        }
        self.log.record_policy(&next, reason)?;
        self.usage.set_limits(&next.policy.document().limits);
        self.generation.send_replace(Arc::new(next));
        Ok(())
    }

    /// Closes the door until the policy loads again.
    pub fn reject_policy(&self, why: &str) {
        let last = self.generation();
        if last.broken.is_none() {
            let next = last.next_broken(why);
            // The door closes even if the record cannot say so.
            let _ = self.log.record_policy(&next, "policy-changed");
            self.generation.send_replace(Arc::new(next));
        }
        self.log.set_problem(Some(format!("the door is closed until this is fixed: {why}")));
    }

    /// The refusal that everything gets while the door is closed or the policy is broken.
    pub fn blanket_refusal(&self, generation: &Generation) -> Option<Decision<'static>> {
        let closed = self.blocked_by().map(|(reason, _)| reason);
        closed.or(generation.broken.as_ref().map(|_| Reason::PolicyInvalid)).map(Decision::refusal)
    }

    /// What closes a run closes its children too.
    pub(crate) fn blocked_by(&self) -> Option<(Reason, String)> {
        self.with_ancestors().find_map(|enforcer| lock(&enforcer.blocks).first())
    }

    pub fn is_halted(&self) -> bool {
        lock(&self.blocks).halt.is_some()
    }

    /// Each of these returns whether it changes anything.
    pub fn set_halt(&self, cause: Option<String>) -> bool {
        let changed = self.change_blocks(|blocks| std::mem::replace(&mut blocks.halt, cause.clone()) != cause);
        if changed {
            self.log.note(&Event::Halt { halted: cause.is_some(), cause });
        }
        changed
    }

    pub fn set_failed_posture(&self, cause: Option<String>) -> bool {
        self.change_blocks(|blocks| std::mem::replace(&mut blocks.posture, cause.clone()) != cause)
    }

    pub fn set_outage(&self, cause: Option<String>) -> bool {
        self.change_blocks(|blocks| std::mem::replace(&mut blocks.outage, cause.clone()) != cause)
    }

    pub fn blocked_for_good(&self) -> Option<(Reason, String)> {
        lock(&self.blocks).for_good.clone()
    }

    pub fn block_for_good(&self, reason: Reason, cause: &str) -> bool {
        self.change_blocks(|blocks| {
            blocks.for_good.is_none() && blocks.for_good.replace((reason, cause.into())).is_none()
        })
    }

    fn change_blocks(&self, change: impl FnOnce(&mut Blocks) -> bool) -> bool {
        let changed = change(&mut lock(&self.blocks));
        if changed {
            self.judge_all_again();
        }
        changed
    }

    /// Wakes every open connection and every question, to see whether it may still be.
    pub fn judge_all_again(&self) {
        self.generation.send_modify(|_| ());
        let cause = self.blocked_by().map(|(_, cause)| cause);
        self.log.change_status(|status| status.halted_by = cause);
    }
}
