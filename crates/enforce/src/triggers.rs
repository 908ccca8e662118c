//! What can pull the kill switch. Each is recorded, armed or not.

use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use policy::{Reason, Trigger};
use record::Event;
use sandbox::lock;

use crate::enforcer::{Enforcer, KillOrder, KillSwitch, RecentRefusals};

/// A trigger that goes on firing is recorded no more often than this.
const MIN_RECORD_INTERVAL: Duration = Duration::from_secs(10);
const MAX_REFUSALS_KEPT: usize = 100_000;

impl Enforcer {
    /// Only the first call does anything.
    pub fn attach(&self, kill_switch: Weak<dyn KillSwitch>) {
        self.kill_switch.get_or_init(|| kill_switch);
    }

    /// If the trigger is armed, the door is closed when this returns, and the other steps are under way.
    /// It is the outermost run's switch, whichever child run fires it.
    pub fn raise(&self, trigger: Trigger, detail: &str) {
        let run = self.outermost();
        let generation = run.generation();
        let kill = &generation.policy.document().kill;
        let armed = kill.on.contains(&trigger);
        {
            let mut recorded = lock(&self.shared.recorded_triggers);
            if recorded.get(&(trigger, armed)).is_some_and(|last| last.elapsed() < MIN_RECORD_INTERVAL) {
                return;
            }
            recorded.insert((trigger, armed), Instant::now());
        }
        let (name, detail) = (trigger.to_string(), generation.scanner().masked(detail));
        self.log.note(&Event::Trigger { trigger: name.clone(), armed, detail: detail.to_string() });
        if armed {
            let reason = if trigger == Trigger::PostureFailed { Reason::PostureFailed } else { Reason::Halted };
            let order =
                KillOrder { cause: format!("the trigger `{name}`: {detail}"), reason, steps: kill.chosen_steps() };
            match run.kill_switch.get().and_then(Weak::upgrade) {
                Some(kill_switch) => kill_switch.trigger(order),
                None => drop(run.block_for_good(reason, &order.cause)),
            }
        }
    }

    pub(crate) fn count_towards_burst(&self) {
        lock(&self.shared.recent_refusals).own.push_back(SystemTime::now());
        self.look_for_burst();
        self.tell_other_nodes(false);
    }

    pub(crate) fn look_for_burst(&self) {
        let ((max, within), now) = (self.outermost().generation().policy.document().kill.burst(), SystemTime::now());
        let is_old =
            |time: &mut SystemTime| now.duration_since(*time).unwrap_or_else(|ahead| ahead.duration()) > within.0;
        let is_burst = {
            let RecentRefusals { own, elsewhere, counted_until } = &mut *lock(&self.shared.recent_refusals);
            while own.pop_front_if(is_old).is_some() {}
            elsewhere.retain_mut(|time| !is_old(time) && Some(*time) > *counted_until);
            let is_burst = !own.is_empty() && own.len() + elsewhere.len() >= (max as usize).min(MAX_REFUSALS_KEPT);
            if is_burst {
                (*own, *counted_until) = (VecDeque::new(), Some(now));
            }
            is_burst
        };
        if is_burst {
            self.raise(Trigger::RefusalBurst, &format!("{max} refusals within {within}"));
        }
    }

    /// Asks the command to end, and kills what is left after a few seconds. It is all that a run may ask
    /// of its own switch.
    pub fn ask_to_stop(&self, cause: &str) {
        if let Some(kill_switch) = self.kill_switch.get().and_then(Weak::upgrade) {
            kill_switch.ask_to_stop(&self.generation().scanner().masked(cause));
        }
    }

    /// Forgets this run's credentials, and lends none to any of its family from now on. Returns whether it had any.
    pub fn drop_credentials(&self) -> bool {
        self.shared.has_dropped_credentials.store(true, Relaxed);
        self.generation().vault.forget_values()
    }

    pub fn has_dropped_credentials(&self) -> bool {
        self.shared.has_dropped_credentials.load(Relaxed)
    }
}
