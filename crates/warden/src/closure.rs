//! What closes a run's door, whatever its policy allows.

use policy::{Decision, Reason};
use record::Event;
use serde_json::json;

use crate::{Generation, Warden, lock};

#[derive(Default)]
pub(crate) struct Closures {
    /// The kill switch, or the end of the run's time. Nothing lifts it.
    for_good: Option<(Reason, String)>,
    halt: Option<String>,
    posture: Option<String>,
    /// A daemon that has lost its database would not hear of a halt.
    outage: Option<String>,
}

impl Closures {
    fn first(&self) -> Option<(Reason, String)> {
        let with = |reason, cause: &Option<String>| cause.clone().map(|cause| (reason, cause));
        self.for_good
            .clone()
            .or_else(|| with(Reason::Halted, &self.halt))
            .or_else(|| with(Reason::PostureFailed, &self.posture))
            .or_else(|| with(Reason::RecordUnavailable, &self.outage))
    }
}

impl Warden {
    /// The refusal that everything gets while the door is closed or the policy is broken.
    pub fn closure(&self, generation: &Generation) -> Option<Decision<'static>> {
        let closed = self.closed_by().map(|(reason, _)| reason);
        closed.or(generation.broken.as_ref().map(|_| Reason::PolicyInvalid)).map(Decision::refusal)
    }

    /// What closes a run closes its children too.
    pub(crate) fn closed_by(&self) -> Option<(Reason, String)> {
        self.line().find_map(|warden| lock(&warden.closures).first())
    }

    pub(crate) fn is_halted(&self) -> bool {
        lock(&self.closures).halt.is_some()
    }

    /// Each of these returns whether it changes anything.
    pub(crate) fn set_halt(&self, cause: Option<String>) -> bool {
        let changed = self.change_closures(|closures| std::mem::replace(&mut closures.halt, cause.clone()) != cause);
        if changed {
            self.ledger.note(&Event::Halt { halted: cause.is_some(), cause: cause.as_deref() });
        }
        changed
    }

    pub(crate) fn set_failed_posture(&self, cause: Option<String>) -> bool {
        self.change_closures(|closures| std::mem::replace(&mut closures.posture, cause.clone()) != cause)
    }

    pub(crate) fn set_outage(&self, cause: Option<String>) -> bool {
        self.change_closures(|closures| std::mem::replace(&mut closures.outage, cause.clone()) != cause)
    }

    pub(crate) fn closed_for_good(&self) -> Option<(Reason, String)> {
        lock(&self.closures).for_good.clone()
    }

    pub(crate) fn close_for_good(&self, reason: Reason, cause: &str) -> bool {
        self.change_closures(|closures| {
            closures.for_good.is_none() && closures.for_good.replace((reason, cause.into())).is_none()
        })
    }

    fn change_closures(&self, change: impl FnOnce(&mut Closures) -> bool) -> bool {
        let changed = change(&mut lock(&self.closures));
        if changed {
            self.judge_all_again();
        }
        changed
    }

    /// Wakes every open connection and every question, to see whether it may still be.
    pub(crate) fn judge_all_again(&self) {
        self.generation.send_modify(|_| ());
        self.ledger.set_status("halted_by", json!(self.closed_by().map(|(_, cause)| cause)));
    }
}
