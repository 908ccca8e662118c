//! The kill switch: its steps in their order, each done, skipped or failed.

use std::collections::BTreeSet;

use enforce::KillOrder;
use policy::Step;
use record::{Event, StepOutcome};

use crate::error::{ControlError, StepError};

pub(crate) enum Taken {
    Done,
    Skipped(&'static str),
}

/// How far a run has come towards its end.
#[derive(Default)]
pub(crate) struct Progress {
    done: BTreeSet<Step>,
    /// Why doorward stopped it.
    pub stopped_by: Option<String>,
    pub has_expired: bool,
    /// Its client has ended, so no step is left to take.
    pub is_over: bool,
}

impl Progress {
    pub(crate) fn is_pulled(&self) -> bool {
        !self.done.is_empty()
    }

    pub(crate) fn has_work_in(&self, order: &KillOrder) -> bool {
        !self.is_over && !order.steps.is_subset(&self.done)
    }

    /// Gives `record` a line for every step. A failure keeps no later step from being tried.
    pub(crate) fn take_steps(
        &mut self,
        order: &KillOrder,
        mut take: impl FnMut(Step) -> Result<Taken, StepError>,
        record: impl Fn(&Event),
    ) -> Result<(), ControlError> {
        let mut failures = Vec::new();
        for step in Step::ALL {
            let outcome = match order.steps.contains(&step) {
                false => Ok(Taken::Skipped("`kill.steps` leaves it out")),
                true if self.done.contains(&step) && step != Step::Seal => Ok(Taken::Skipped("it was done before")),
                true => take(step),
            };
            record(&line(&order.cause, &step.to_string(), &outcome));
            match outcome {
                Ok(_) => self.done.extend(order.steps.get(&step)),
                Err(why) => failures.push((step, why)),
            }
        }
        if order.steps.contains(&Step::Kill) {
            self.stopped_by.get_or_insert_with(|| order.cause.clone());
        }
        let is_killed = self.done.contains(&Step::Kill);
        if failures.is_empty() { Ok(()) } else { Err(ControlError::StepsFailed { is_killed, failures }) }
    }
}

pub(crate) fn line(cause: &str, step: &str, outcome: &Result<Taken, StepError>) -> Event {
    let (outcome, detail) = match outcome {
        Ok(Taken::Done) => (StepOutcome::Done, None),
        Ok(Taken::Skipped(why)) => (StepOutcome::Skipped, Some((*why).to_owned())),
        Err(why) => (StepOutcome::Failed, Some(why.to_string())),
    };
    Event::Kill { cause: cause.into(), step: step.into(), outcome, detail }
}
