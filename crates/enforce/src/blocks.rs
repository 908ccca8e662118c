//! What closes a run's door, whatever its policy allows.

use policy::{Decision, Reason};
use record::Event;

use crate::Enforcer;
use crate::Generation;
use sandbox::lock;

#[derive(Default)]
pub(crate) struct Blocks {
    /// The kill switch, or the end of the run's time. Nothing lifts it.
    for_good: Option<(Reason, String)>,
    halt: Option<String>,
    posture: Option<String>,
    /// A daemon that has lost its database would not hear of a halt.
    outage: Option<String>,
}

impl Blocks {
    fn first(&self) -> Option<(Reason, String)> {
        let with = |reason, cause: &Option<String>| cause.clone().map(|cause| (reason, cause));
        self.for_good
            .clone()
            .or_else(|| with(Reason::Halted, &self.halt))
            .or_else(|| with(Reason::PostureFailed, &self.posture))
            .or_else(|| with(Reason::RecordUnavailable, &self.outage))
    }
}

impl Enforcer {
    /// The refusal that everything gets while the door is closed or the policy is broken.
    pub fn refusal_of_all(&self, generation: &Generation) -> Option<Decision<'static>> {
        let closed = self.blocked_by().map(|(reason, _)| reason);
        closed.or(generation.broken.as_ref().map(|_| Reason::PolicyInvalid)).map(Decision::refusal)
    }

    /// What closes a run closes its children too.
    pub(crate) fn blocked_by(&self) -> Option<(Reason, String)> {
        self.line().find_map(|enforcer| lock(&enforcer.blocks).first())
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
