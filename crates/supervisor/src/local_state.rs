//! Keeps a local run's policy in step with its files, its live rules and the stored halts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use config::{Additions, Effective, HaltChange, Halts, LoadError, RegistryLookup, RunScope, Sources};
use control::{ControlError, Controller, Grants, LiveStatus, Request, Response, StateStore};
use enforce::{PolicyEdit, Reply};
use policy::{Layer, List, Policy, Rule, SpendLimit, UserError};
use sandbox::lock;

use crate::policy_files::PolicyFiles;
use crate::watchdog::Watchdog;

const RETRY_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct LocalState {
    pub sources: Sources,
    pub watchdog: Arc<Watchdog>,
    run_scope: RunScope,
    /// The run itself, then its children.
    runs: Mutex<Vec<Weak<LocalRun>>>,
    /// The halts that could not be stored. It is held from reading the others to applying all, so that an old
    /// reading never wins.
    unstored: Mutex<Halts>,
    inputs: Mutex<Inputs>,
}

/// The run, or one of its child runs.
pub(crate) struct LocalRun {
    pub controller: Arc<Controller>,
    pub labels: BTreeMap<String, String>,
    pub narrowing: Narrowing,
}

/// What a child run and its ancestors take away from the outermost run's policy.
#[derive(Clone, Default)]
pub(crate) struct Narrowing {
    pub bindings: Vec<Layer>,
    pub without: BTreeSet<String>,
}

/// What the policy in force is made of.
struct Inputs {
    /// The run's own, less the rules of its flags that were withdrawn.
    sources: Sources,
    files: PolicyFiles,
    grants: Grants<Instant>,
    /// From `doorward budget`.
    budget: SpendLimit,
    revoked: BTreeSet<String>,
    /// When to try again what could not be applied.
    retry_at: Option<Instant>,
}

impl LocalRun {
    pub(crate) fn outermost(controller: Arc<Controller>, labels: BTreeMap<String, String>) -> Self {
        Self { controller, labels, narrowing: Narrowing::default() }
    }

    pub(crate) fn narrowed_by(&self, bindings: &[Layer], without: &BTreeSet<String>) -> Narrowing {
        Narrowing {
            bindings: [&self.narrowing.bindings, bindings].concat(),
            without: &self.narrowing.without | without,
        }
    }
}

impl Inputs {
    fn additions(&self, narrowing: &Narrowing) -> Additions {
        let Narrowing { bindings, without } = narrowing.clone();
        let mut grants = self.grants.document();
        grants.limits.set_spending(self.budget);
        Additions { revoked: self.revoked.clone(), bindings, without, grants, ..Additions::default() }
    }
}

impl LocalState {
    /// Files are looked at, not subscribed to: that works however an editor saves, and on any disk.
    pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(200);

    pub(crate) fn new(
        sources: Sources,
        run_scope: RunScope,
        files: PolicyFiles,
        run: &Arc<LocalRun>,
    ) -> std::io::Result<Arc<Self>> {
        let revoked = run.controller.enforcer.generation().policy.revoked_bundles().map(str::to_owned).collect();
        let state = Arc::new(Self {
            sources: sources.clone(),
            watchdog: Watchdog::new(&run.controller, run_scope.clone())?,
            run_scope,
            runs: vec![Arc::downgrade(run)].into(),
            unstored: Mutex::default(),
            inputs: Inputs {
                sources,
                files,
                grants: Grants::default(),
                budget: SpendLimit::default(),
                revoked,
                retry_at: None,
            }
            .into(),
        });
        state.apply_halts();
        run.controller.record_grants(&lock(&state.inputs).grants);
        Ok(state)
    }

    /// Never returns.
    pub(crate) fn watch(&self) {
        loop {
            // What goes wrong is in the record and the status.
            let _ = self.refresh();
            self.watchdog.start_threads();
            let expiry = lock(&self.inputs).grants.next_expiry();
            let left = expiry.map_or(Duration::MAX, |expiry| expiry.saturating_duration_since(Instant::now()));
            std::thread::sleep(left.min(Self::LOOK_EVERY));
        }
    }

    pub(crate) fn carry_out(&self, request: Request) -> Result<Response, ControlError> {
        control::answer(&self.outermost().ok_or(ControlError::Ended)?, self, request)
    }

    fn runs(&self) -> Vec<Arc<LocalRun>> {
        let mut runs = lock(&self.runs);
        runs.retain(|run| run.strong_count() > 0);
        runs.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn outermost(&self) -> Option<Arc<Controller>> {
        self.runs().first().map(|run| run.controller.clone())
    }

    /// A halt never waits for a policy that is slow to load.
    fn apply_halts(&self) {
        let unstored = lock(&self.unstored);
        let halts = Halts::read(&self.run_scope.places).map(|stored| stored.with(&unstored));
        for run in self.runs() {
            run.controller.set_halt(match &halts {
                Ok(halts) => halts.cause(&run.controller.names, &run.labels),
                Err(error) => Some(error.what.clone()),
            });
        }
    }

    /// Fails if not even the files last in force go with the live rules and the revocations.
    fn update(&self, inputs: &mut Inputs) -> Result<(), LoadError> {
        let runs = self.runs();
        let Some((run, children)) = runs.split_first() else { return Ok(()) };
        let (controller, additions) = (&run.controller, inputs.additions(&run.narrowing));
        let compile =
            |files| inputs.sources.compile(&self.run_scope.places, files, &additions, RegistryLookup::Network);
        let (wanted, mut problems) =
            match inputs.files.read(&self.run_scope, &controller.enforcer.generation().policy, &compile) {
                Ok(read) => read,
                Err(error) => {
                    runs.iter().for_each(|run| run.controller.reject_policy(&error.to_string()));
                    return Ok(());
                }
            };
        let reason = if inputs.retry_at.take().is_some() { "retry-after-failure" } else { "policy-changed" };
        let Effective { policy, mut files, bundle_files, .. } = wanted;
        let mut outcome = Ok(());
        if let Err(error) = controller.apply(policy, &self.run_scope, reason) {
            problems.push(format!(
                "the changed policy cannot be applied, so the last one stays and it is tried again: {error}"
            ));
            inputs.retry_at = Some(Instant::now() + RETRY_EVERY);
            // A deny, an expiry or a revocation must not wait for that.
            files = inputs.files.in_force.clone();
            outcome = compile(files.clone())
                .and_then(|last| Ok(controller.apply(last.policy, &self.run_scope, "policy-changed")?));
        }
        inputs.files.put_in_force(files, bundle_files);
        controller.enforcer.log.set_problem((!problems.is_empty()).then(|| problems.join("\n")));
        for child in children {
            let policy = self.compile_for(inputs, &child.narrowing);
            // Its last policy may be wider than its parent's now is.
            if let Err(error) = policy.and_then(|policy| Ok(child.controller.apply(policy, &self.run_scope, reason)?)) {
                child.controller.reject_policy(&error.to_string());
            }
        }
        outcome
    }

    fn compile_for(&self, inputs: &Inputs, narrowing: &Narrowing) -> Result<Policy, LoadError> {
        let (files, additions) = (inputs.files.in_force.clone(), inputs.additions(narrowing));
        Ok(inputs.sources.compile(&self.run_scope.places, files, &additions, RegistryLookup::Local)?.policy)
    }

    /// Puts a `change` of the live rules, the flags or the budget in force, or else leaves them as they were.
    fn change_rules(&self, change: impl FnOnce(&mut Inputs) -> Result<(), ControlError>) -> Result<(), ControlError> {
        let (mut inputs, run) = (lock(&self.inputs), self.outermost().ok_or(ControlError::Ended)?);
        if let Some(why) = run.enforcer.generation().broken.clone() {
            return Err(ControlError::PolicyInvalid(why));
        }
        let before = (inputs.grants.clone(), inputs.sources.clone(), inputs.budget);
        change(&mut inputs)?;
        if let Err(error) = self.update(&mut inputs) {
            (inputs.grants, inputs.sources, inputs.budget) = before;
            // That is how things stood.
            let _ = self.update(&mut inputs);
            return Err(error.into());
        }
        run.record_grants(&inputs.grants);
        Ok(())
    }

    /// Fails on a name in `without` that is no bundle.
    pub(crate) fn check_without(&self, without: &BTreeSet<String>) -> Result<(), UserError> {
        config::check_bundle_names(without, &lock(&self.inputs).files.in_force, &self.run_scope.places)
    }

    /// The policy that a child run would have.
    pub(crate) fn policy_for(&self, narrowing: &Narrowing) -> Result<Policy, LoadError> {
        self.compile_for(&lock(&self.inputs), narrowing)
    }

    /// Takes in a child run, with no change of policy in between. `make` is given its policy.
    pub(crate) fn adopt<T>(
        &self,
        parent: &LocalRun,
        (labels, narrowing): (BTreeMap<String, String>, Narrowing),
        make: impl FnOnce(Policy) -> anyhow::Result<(Arc<Controller>, T)>,
    ) -> anyhow::Result<(Arc<LocalRun>, T)> {
        let inputs = lock(&self.inputs);
        let (controller, more) = make(self.compile_for(&inputs, &narrowing)?)?;
        if let Some(why) = &parent.controller.enforcer.generation().broken {
            controller.reject_policy(why);
        }
        let child = Arc::new(LocalRun { controller, labels, narrowing });
        lock(&self.runs).push(Arc::downgrade(&child));
        self.apply_halts();
        Ok((child, more))
    }
}

impl StateStore for LocalState {
    fn read_halts(&self, change: Option<&HaltChange>) -> Result<bool, ControlError> {
        let is_changed = change.is_some_and(|change| {
            let mut unstored = lock(&self.unstored);
            let before = unstored.clone();
            change.apply(&mut unstored);
            *unstored != before
        });
        self.apply_halts();
        Ok(is_changed)
    }

    fn refresh(&self) -> Result<(), ControlError> {
        self.apply_halts();
        let (mut inputs, now) = (lock(&self.inputs), Instant::now());
        let stored = Halts::read(&self.run_scope.places).map_or_else(|_| inputs.revoked.clone(), |halts| halts.revoked);
        let revoked = &stored | &lock(&self.unstored).revoked;
        let takes_away = inputs.grants.expire(now) || !revoked.is_subset(&inputs.revoked);
        let is_due = takes_away || inputs.revoked != revoked || inputs.retry_at.is_some_and(|at| at <= now);
        inputs.revoked = revoked;
        if (inputs.files.have_changed(&self.run_scope) || is_due)
            && let Err(error) = self.update(&mut inputs)
            && takes_away
        {
            // The last policy still allows what was revoked or has expired.
            self.runs().iter().for_each(|run| run.controller.reject_policy(&error.to_string()));
        }
        let run = self.outermost().ok_or(ControlError::Ended)?;
        run.record_grants(&inputs.grants);
        run.enforcer.log.problem().map_or(Ok(()), |problem| Err(ControlError::NotInForce(problem)))
    }

    fn grant(&self, list: List, rule: &Rule, lasts: Option<Duration>) -> Result<(), ControlError> {
        self.change_rules(|inputs| {
            let until =
                lasts.map(|lasts| Instant::now().checked_add(lasts).ok_or(ControlError::TooLong)).transpose()?;
            inputs.grants.add(list, rule, until);
            Ok(())
        })
    }

    fn withdraw(&self, list: List, rule: &Rule) -> Result<(), ControlError> {
        self.change_rules(|inputs| {
            let lists = if list == List::Deny { &[List::Deny][..] } else { &[List::Allow, List::AllowPrivate] };
            let flags = &mut inputs.sources.flags.grants.network;
            let were_flags = lists.iter().filter(|list| flags.list_mut(**list).remove(rule)).count();
            let was_there = inputs.grants.remove(list, rule) || were_flags > 0;
            was_there.then_some(()).ok_or_else(|| ControlError::NoSuchGrant(rule.to_string()))
        })
    }

    fn set_budget(&self, limit: SpendLimit) -> Result<(), ControlError> {
        self.change_rules(|inputs| {
            inputs.budget = limit.or(inputs.budget);
            Ok(())
        })
    }

    fn answer(&self, id: &str, reply: Reply, by: &str, via: &str) -> Result<Option<PathBuf>, ControlError> {
        let questions = self.outermost().ok_or(ControlError::Ended)?.enforcer.questions();
        let question = questions.iter().find(|question| question.has_id(id)).ok_or(ControlError::QuestionClosed)?;
        if reply != Reply::Always {
            return question.answer(reply, by, via).then_some(None).ok_or(ControlError::QuestionClosed);
        }
        // Held until the answer is in, so that the edit does not make the question moot first.
        let mut inputs = lock(&self.inputs);
        let PolicyEdit { list, rule, was_asked } = question.lasting().ok_or(ControlError::NoLastingRule)?;
        let file =
            config::approve_rule(&self.run_scope.places, self.sources.named.as_deref(), *list, rule, *was_asked)?;
        question.answer(reply, by, via);
        // What is not in force is in the status.
        let _ = self.update(&mut inputs);
        Ok(Some(file))
    }

    /// A local run ends with its processes.
    fn store_end(&self, _: &str) -> Result<(), ControlError> {
        Ok(())
    }

    fn hear_heartbeat(&self) -> Result<(), ControlError> {
        self.watchdog.hear_heartbeat();
        Ok(())
    }

    fn complete(&self, status: &mut LiveStatus) {
        status.token = Some(self.watchdog.token.clone());
    }
}
