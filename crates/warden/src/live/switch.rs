//! The kill switch: one ladder of steps, each recorded as done, skipped or failed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use confine::Stopping;
use policy::{Reason, Step};
use record::Event;

use super::{Member, Steward};
use crate::{Warden, lock};

/// How long a command that was asked to end has to do so.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Pull {
    pub cause: String,
    /// What the closed door gives as its reason.
    pub reason: Reason,
    pub steps: BTreeSet<Step>,
}

/// How far a run has come towards its end.
#[derive(Default)]
pub struct Ending {
    done: BTreeSet<Step>,
    /// Why doorward stopped it.
    stopped_by: Option<String>,
    /// Its command has ended, so there is nothing left to pull.
    is_over: bool,
}

/// What a step that did not fail has to say. `None` if it was done.
type Skipped = Option<&'static str>;

impl Pull {
    pub(crate) fn whole(cause: impl Into<String>, reason: Reason) -> Self {
        Self { cause: cause.into(), reason, steps: Step::LADDER.into() }
    }
}

impl Member {
    /// Starts its command, with no ladder under way meanwhile, or says why the run was stopped before that.
    pub fn unless_stopped<T>(&self, start: impl FnOnce() -> T) -> Result<T, String> {
        let mut ending = lock(&self.ending);
        let pulled = || (!ending.done.is_empty()).then(|| "the kill switch was pulled".to_owned());
        let Some(cause) = ending.stopped_by.clone().or_else(pulled) else { return Ok(start()) };
        ending.is_over = true;
        Err(cause)
    }

    /// Call it once its command has ended. It waits for a ladder that is under way, and returns why
    /// doorward stopped the run, if it did.
    pub fn finish(&self) -> Option<String> {
        self.warden.stop_asking();
        let mut ending = lock(&self.ending);
        ending.is_over = true;
        ending.stopped_by.clone()
    }

    fn note_step(&self, cause: &str, step: &str, outcome: &Result<Skipped, String>) {
        let (outcome, detail) = match outcome {
            Ok(None) => ("done", None),
            Ok(why) => ("skipped", *why),
            Err(why) => ("failed", Some(why.as_str())),
        };
        self.warden.ledger.note(&Event::Kill { cause, step, outcome, detail });
    }

    fn stop_processes(&self, how: Stopping) -> Result<Skipped, String> {
        Ok((!self.premises.stop(how).map_err(|error| error.to_string())?).then_some("the command is not running"))
    }
}

impl Steward {
    /// Returns the steps that failed. A failure keeps no later step from being tried.
    pub(crate) fn pull(&self, member: &Member, pull: &Pull) -> Result<(), String> {
        let mut ending = lock(&member.ending);
        if ending.is_over || pull.steps.is_subset(&ending.done) {
            return Ok(());
        }
        let (kills, mut failures) = (pull.steps.contains(&Step::Kill), Vec::new());
        for step in Step::LADDER {
            let outcome = match pull.steps.contains(&step) {
                false => Ok(Some("`kill.steps` leaves it out")),
                true if ending.done.contains(&step) && step != Step::Seal => Ok(Some("it was done before")),
                true => self.take(step, member, pull),
            };
            member.note_step(&pull.cause, &step.to_string(), &outcome);
            match outcome {
                Ok(_) => ending.done.extend(pull.steps.get(&step)),
                Err(why) => failures.push(format!("the step `{step}` failed: {why}")),
            }
        }
        if kills {
            ending.stopped_by.get_or_insert_with(|| pull.cause.clone());
        } else {
            let steps =
                Vec::from_iter(Step::LADDER.iter().filter(|step| pull.steps.contains(step)).map(ToString::to_string));
            member.warden.ledger.notify(&format!("{} has pulled the kill switch ({})", pull.cause, steps.join(", ")));
            if pull.steps.contains(&Step::Freeze) {
                let run = &member.names[0];
                member
                    .premises
                    .tell(&format!("{} has frozen the run\n    hint: `doorward kill {run}` ends it", pull.cause));
            }
        }
        let lead = if ending.done.contains(&Step::Kill) { "it is killed, but " } else { "" };
        if failures.is_empty() { Ok(()) } else { Err(format!("{lead}{}", failures.join("; "))) }
    }

    fn take(&self, step: Step, member: &Member, pull: &Pull) -> Result<Skipped, String> {
        let warden = &member.warden;
        match step {
            Step::Close => {
                warden.close_for_good(pull.reason, &pull.cause);
                self.wake_all();
                Ok(None)
            }
            Step::Freeze => member.stop_processes(Stopping::Freeze),
            Step::DropCredentials | Step::Seal if warden.parent.is_some() => Ok(Some("that is the outermost run's")),
            Step::DropCredentials => {
                warden.shared.triggers.has_dropped_credentials.store(true, Relaxed);
                let held = self.members().iter().filter(|member| member.warden.generation().vault.empty_out()).count();
                self.wake_all();
                Ok((held == 0).then_some("the run has none"))
            }
            Step::Kill => member.stop_processes(Stopping::Kill),
            Step::Seal => self.recorder.seal_now(pull.steps.contains(&Step::Kill)).map(|()| None),
        }
    }

    pub(super) fn wake_all(&self) {
        self.members().iter().for_each(|member| member.warden.judge_all_again());
    }

    /// For the door's thread, which must not wait.
    pub(crate) fn pull_apart(self: &Arc<Self>, pull: Pull) {
        let steward = self.clone();
        let work = move || steward.members().first().map(|run| steward.pull(run, &pull));
        if std::thread::Builder::new().spawn(work.clone()).is_err() {
            work();
        }
    }

    pub(crate) fn stop_gently(self: &Arc<Self>, warden: &Warden, cause: &str) {
        let Some(member) = self.members().into_iter().find(|member| std::ptr::eq(&*member.warden, warden)) else {
            return;
        };
        {
            let mut ending = lock(&member.ending);
            if ending.is_over || ending.stopped_by.is_some() {
                return;
            }
            ending.stopped_by = Some(cause.into());
            member.note_step(cause, "ask", &member.stop_processes(Stopping::Ask));
        }
        let (steward, member, pull) = (self.clone(), Arc::downgrade(&member), Pull::whole(cause, Reason::Halted));
        let work = move || {
            std::thread::sleep(GRACE);
            member.upgrade().map(|member| steward.pull(&member, &pull))
        };
        if std::thread::Builder::new().spawn(work.clone()).is_err() {
            work();
        }
    }
}
