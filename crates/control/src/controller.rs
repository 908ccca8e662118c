//! Puts in force what happens to one run, and records it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use config::RunScope;
use enforce::{Enforcer, Expiry, Generation, KillOrder, KillSwitch};
use export::Recorder;
use policy::{Policy, Reason, Step, UserError};
use record::{Event, RunEnd};
use sandbox::{StopMethod, lock};

use crate::backend::Backend;
use crate::error::{ControlError, StepError};
use crate::grants::{Grants, LiveGrant, Moment};
use crate::kill_switch::{self, Progress, Taken};
use crate::start::Started;

/// How long a command that was asked to end has to do so.
const GRACE: Duration = Duration::from_secs(3);

/// Of a run, or of one of its child runs.
pub struct Controller {
    pub enforcer: Arc<Enforcer>,
    /// Its id, its name, and those of its ancestors, by which it can be halted.
    pub names: Vec<String>,
    /// The outermost run's.
    pub recorder: Arc<Recorder>,
    backend: Arc<dyn Backend>,
    is_child: bool,
    /// The outermost run, then its child runs.
    family: Arc<Mutex<Vec<Weak<Self>>>>,
    progress: Mutex<Progress>,
    /// The live rules, and the last `grants` line.
    grants: Mutex<(Vec<LiveGrant>, Option<Event>)>,
}

impl Controller {
    pub fn new(started: Started, names: Vec<String>, backend: Arc<dyn Backend>) -> Arc<Self> {
        Self::join(Arc::default(), started, names, backend)
    }

    /// `names` are the child's own.
    pub fn for_child(&self, enforcer: Arc<Enforcer>, names: Vec<String>, backend: Arc<dyn Backend>) -> Arc<Self> {
        let started = Started { enforcer, recorder: self.recorder.clone() };
        Self::join(self.family.clone(), started, [names, self.names.clone()].concat(), backend)
    }

    fn join(
        family: Arc<Mutex<Vec<Weak<Self>>>>,
        started: Started,
        names: Vec<String>,
        backend: Arc<dyn Backend>,
    ) -> Arc<Self> {
        let (Started { enforcer, recorder }, (progress, grants)) = (started, Default::default());
        let is_child = !lock(&family).is_empty();
        let controller = Arc::new(Self { enforcer, names, recorder, backend, is_child, family, progress, grants });
        controller.enforcer.attach(Arc::<Self>::downgrade(&controller));
        lock(&controller.family).push(Arc::downgrade(&controller));
        controller
    }

    /// The outermost run, then its child runs that are live.
    pub fn family(&self) -> Vec<Arc<Self>> {
        let mut family = lock(&self.family);
        family.retain(|controller| controller.strong_count() > 0);
        family.iter().filter_map(Weak::upgrade).collect()
    }

    /// Has every open connection and every question of the family judged again.
    fn wake_family(&self) {
        self.family().iter().for_each(|controller| controller.enforcer.judge_all_again());
    }

    fn settle(&self) {
        self.backend.settle(&self.enforcer.generation().policy);
    }

    /// Does nothing if it is the policy in force.
    pub fn apply(&self, policy: Policy, run_scope: &RunScope, reason: &str) -> Result<(), UserError> {
        let last = self.enforcer.generation();
        if last.digest() == policy.digest() { Ok(()) } else { self.put_in_force(last.next(policy, run_scope)?, reason) }
    }

    /// On an error the last generation stays.
    pub fn put_in_force(&self, next: Generation, reason: &str) -> Result<(), UserError> {
        let (last, policy) = (self.enforcer.generation(), next.policy.clone());
        let applied = self.backend.prepare(&policy).and_then(|()| self.enforcer.put_in_force(next, reason));
        tracing::info!(run = self.names[0], accepted = applied.is_ok(), "the policy has changed");
        if applied.is_ok() && self.backend.runs_client() {
            let log = &self.enforcer.log;
            if !policy.has_the_walls_of(&last.policy) {
                log.notify(
                    "file rules and the environment are fixed at the start, so their change applies from the next run",
                );
            }
            if policy.document().limits.of_resources() != last.policy.document().limits.of_resources() {
                log.notify("the limits on memory, processes and CPUs are fixed at the start, so their change applies from the next run");
            }
            if policy.document().kill.listen != last.policy.document().kill.listen {
                log.notify("`kill.listen` is fixed at the start, so its change applies from the next run");
            }
        }
        self.settle();
        applied
    }

    /// Closes the door until another policy is put in force.
    pub fn reject_policy(&self, why: &str) {
        tracing::warn!(run = self.names[0], "the policy is invalid, so the door is closed");
        self.enforcer.reject_policy(&self.enforcer.generation().scanner().masked(why));
        self.settle();
    }

    /// Records the live rules, with the bundles and the halt, if any of that has changed.
    pub fn record_grants<T: Moment>(&self, live: &Grants<T>) {
        let mut grants = lock(&self.grants);
        grants.0 = live.listed();
        self.write_grants(&mut grants);
    }

    /// The live rules, and the approvals for a time.
    pub fn live_grants(&self) -> Vec<LiveGrant> {
        let approved = Vec::from_iter(self.family().iter().flat_map(|controller| controller.enforcer.approved()));
        lock(&self.grants).0.iter().cloned().chain(approved.iter().map(LiveGrant::from)).collect()
    }

    fn write_grants(&self, (live, recorded): &mut (Vec<LiveGrant>, Option<Event>)) {
        let live = live.iter().map(|grant| format!("{} {}", grant.list, grant.what)).collect();
        let policy = &self.enforcer.generation().policy;
        let (bundles, revoked) =
            (policy.document().uses.clone(), policy.revoked_bundles().map(str::to_owned).collect());
        let line = Event::Grants { bundles, revoked, live, halted: self.enforcer.is_halted() };
        if recorded.as_ref() != Some(&line) && self.enforcer.log.append(&line).is_ok() {
            *recorded = Some(line);
        }
    }

    /// `None` lifts the halt.
    pub fn set_halt(&self, cause: Option<String>) {
        if self.enforcer.set_halt(cause) {
            tracing::info!(run = self.names[0], halted = self.enforcer.is_halted(), "the halt has changed");
            self.settle();
            let mut grants = lock(&self.grants);
            // A child run has no such line, and a run's first comes with its live rules.
            if grants.1.is_some() {
                self.write_grants(&mut grants);
            }
        }
    }

    /// Blocks the door while a signal that must pass does not.
    pub fn set_failed_posture(&self, cause: Option<String>) {
        if self.enforcer.set_failed_posture(cause) {
            self.wake_family();
        }
    }

    /// Blocks the door while the run's state cannot be read, since a halt would go unheard.
    pub fn set_outage(&self, cause: Option<String>) {
        let (is_out, text) =
            (cause.is_some(), cause.clone().unwrap_or_else(|| "this node has its database again".into()));
        if self.enforcer.set_outage(cause) {
            tracing::warn!(run = self.names[0], reachable = !is_out, "the database's state has changed");
            self.enforcer.log.note(&Event::Notice { text });
        }
    }

    pub fn relabel(&self, labels: &BTreeMap<String, String>) {
        let labels = self.enforcer.generation().scanner().masked_labels(labels);
        self.enforcer.log.note(&Event::Labels { labels: labels.clone() });
        self.enforcer.log.change_status(|status| status.labels = labels);
    }

    /// Nothing opens it again. The first cause is the one that stays.
    pub fn close_door(&self, reason: Reason, cause: &str) {
        if self.enforcer.block_for_good(reason, cause) {
            self.wake_family();
        }
    }

    /// Closes the door, and stops the run. Only the first call does anything.
    pub fn expire(self: &Arc<Self>, expiry: &Expiry) {
        if std::mem::replace(&mut lock(&self.progress).has_expired, true) {
            return;
        }
        let (limit, cause) = (expiry.limit, expiry.cause());
        tracing::info!(run = self.names[0], limit = limit.key(), "the time is up");
        self.close_door(Reason::Expired, &cause);
        if let Some(value) = expiry.value.clone() {
            self.enforcer.log.note(&Event::Limit { limit: limit.key().into(), value, reason: Reason::Expired });
        }
        self.stop_gently(&cause);
    }

    /// Asks the command to end, and kills what is left after a few seconds.
    pub fn stop_gently(self: &Arc<Self>, cause: &str) {
        {
            let mut progress = lock(&self.progress);
            if progress.is_over || progress.stopped_by.is_some() {
                return;
            }
            progress.stopped_by = Some(cause.into());
            self.enforcer.log.note(&kill_switch::line(cause, "ask", &self.stop_client(StopMethod::Ask)));
        }
        self.kill_after(GRACE, KillOrder::all_steps(cause, Reason::Halted));
    }

    fn kill_after(self: &Arc<Self>, delay: Duration, order: KillOrder) {
        let controller = Arc::downgrade(self);
        // What fails is in the record.
        self.backend
            .later(delay, Box::new(move || drop(controller.upgrade().map(|controller| controller.kill(&order)))));
    }

    /// Takes the order's steps, and returns once they are taken.
    pub fn kill(&self, order: &KillOrder) -> Result<(), ControlError> {
        let mut progress = lock(&self.progress);
        if !progress.has_work_in(order) {
            return Ok(());
        }
        let (log, KillOrder { cause, steps, .. }) = (&self.enforcer.log, order);
        let outcome = progress.take_steps(order, |step| self.take(step, order), |line| log.note(line));
        if !steps.contains(&Step::Kill) {
            let taken = Vec::from_iter(Step::ALL.iter().filter(|step| steps.contains(step)).map(Step::to_string));
            log.notify(&format!("{cause} has pulled the kill switch ({})", taken.join(", ")));
            if steps.contains(&Step::Freeze) {
                self.backend
                    .tell(&format!("{cause} has frozen the run\n    hint: `doorward kill {}` ends it", self.names[0]));
            }
        }
        outcome
    }

    fn take(&self, step: Step, order: &KillOrder) -> Result<Taken, StepError> {
        tracing::info!(run = self.names[0], %step, "taking a step of the kill switch");
        match step {
            Step::Close => self.close_door(order.reason, &order.cause),
            Step::Freeze => return self.stop_client(StopMethod::Freeze),
            Step::Kill => return self.stop_client(StopMethod::Kill),
            Step::DropCredentials | Step::Seal if self.is_child => {
                return Ok(Taken::Skipped("that is the outermost run's"));
            }
            Step::DropCredentials => {
                let held = self.family().iter().filter(|controller| controller.enforcer.drop_credentials()).count();
                self.wake_family();
                if held == 0 {
                    return Ok(Taken::Skipped("the run has none"));
                }
            }
            Step::Seal => self.recorder.seal_now(order.steps.contains(&Step::Kill))?,
        }
        Ok(Taken::Done)
    }

    fn stop_client(&self, how: StopMethod) -> Result<Taken, StepError> {
        Ok(match self.backend.runs_client() {
            false => Taken::Skipped("the daemon does not run its clients"),
            true if self.backend.stop(how)? => Taken::Done,
            true => Taken::Skipped("the command is not running"),
        })
    }

    /// Starts the run's command, with no kill under way meanwhile. Returns `None` if the run was stopped before that.
    pub fn unless_stopped<T>(&self, start: impl FnOnce() -> T) -> Option<T> {
        let mut progress = lock(&self.progress);
        if progress.is_pulled() {
            progress.stopped_by.get_or_insert_with(|| "the kill switch was pulled".into());
        }
        progress.is_over = progress.stopped_by.is_some();
        (!progress.is_over).then(start)
    }

    /// Call it once the client has ended. It refuses what waits for a person, waits for a kill that is under way,
    /// and returns why doorward stopped the run, if it did.
    pub fn finish(&self) -> Option<String> {
        self.enforcer.stop_asking();
        let mut progress = lock(&self.progress);
        progress.is_over = true;
        progress.stopped_by.clone()
    }

    /// Writes the record's last lines. Returns what the person must be told.
    pub fn seal(&self, end: RunEnd) -> Vec<String> {
        self.recorder.end(end)
    }
}

impl KillSwitch for Controller {
    fn trigger(self: Arc<Self>, mut order: KillOrder) {
        // Where the client cannot be frozen or killed, only the whole switch stops it.
        if !self.backend.runs_client() {
            order.steps = Step::ALL.into();
        }
        if order.steps.contains(&Step::Close) {
            self.close_door(order.reason, &order.cause);
        }
        self.kill_after(Duration::ZERO, order);
    }

    fn ask_to_stop(self: Arc<Self>, cause: &str) {
        self.stop_gently(cause);
    }
}
