//! What can pull the kill switch. Each is recorded, armed or not.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use policy::{Reason, Step, Trigger};
use record::Event;

use crate::live::Pull;
use crate::{Steward, Warden, lock};

/// A trigger that goes on firing is recorded no more often than this.
const RECORD_EVERY: Duration = Duration::from_secs(10);
const MOST_REFUSALS_KEPT: usize = 100_000;

#[derive(Default)]
pub(crate) struct Triggers {
    pub steward: OnceLock<Weak<Steward>>,
    pub has_dropped_credentials: AtomicBool,
    /// When each was last recorded, armed or not.
    recorded: Mutex<HashMap<(Trigger, bool), Instant>>,
    refusals: Mutex<VecDeque<Instant>>,
}

impl Warden {
    /// If the trigger is armed, the door is closed when this returns, and the other steps are under way.
    /// It is the outermost run's switch, whichever child run fires it.
    pub fn raise(&self, trigger: Trigger, detail: &str) {
        let (run, triggers) = (self.outermost(), &self.shared.triggers);
        let generation = run.generation();
        let kill = &generation.policy.document().kill;
        let armed = kill.on.contains(&trigger);
        {
            let mut recorded = lock(&triggers.recorded);
            if recorded.get(&(trigger, armed)).is_some_and(|last| last.elapsed() < RECORD_EVERY) {
                return;
            }
            recorded.insert((trigger, armed), Instant::now());
        }
        let (name, detail) = (trigger.to_string(), generation.scanner().masked(detail));
        self.ledger.note(&Event::Trigger { trigger: &name, armed, detail: &detail });
        if armed {
            let reason = if trigger == Trigger::PostureFailed { Reason::PostureFailed } else { Reason::Halted };
            let pull = Pull { cause: format!("the trigger `{name}`: {detail}"), reason, steps: kill.chosen_steps() };
            let steward = triggers.steward.get().and_then(Weak::upgrade);
            // A daemon cannot reach its client's processes, so there the closed door is what every step comes to.
            if steward.is_none() || pull.steps.contains(&Step::Close) {
                run.close_for_good(reason, &pull.cause);
            }
            steward.inspect(|steward| steward.pull_apart(pull));
        }
    }

    pub(crate) fn count_towards_burst(&self) {
        let (most, within) = self.outermost().generation().policy.document().kill.burst();
        let is_burst = {
            let mut times = lock(&self.shared.triggers.refusals);
            while times.front().is_some_and(|first| first.elapsed() > within.0) {
                times.pop_front();
            }
            times.push_back(Instant::now());
            let is_burst = times.len() >= (most as usize).min(MOST_REFUSALS_KEPT);
            if is_burst {
                times.clear();
            }
            is_burst
        };
        if is_burst {
            self.raise(Trigger::RefusalBurst, &format!("{most} refusals within {within}"));
        }
    }

    /// Asks the command to end, and kills what is left after a few seconds. It is all that a run may ask
    /// of its own switch.
    pub fn ask_to_stop(&self, cause: &str) {
        let steward = self.shared.triggers.steward.get().and_then(Weak::upgrade);
        steward.inspect(|steward| steward.stop_gently(self, &self.generation().scanner().masked(cause)));
    }

    pub(crate) fn has_dropped_credentials(&self) -> bool {
        self.shared.triggers.has_dropped_credentials.load(Relaxed)
    }
}
