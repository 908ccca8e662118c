//! The controller, with a backend that has no process and whose time passes when the test says so.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use config::{Places, RunScope};
use enforce::{Generation, KillOrder, LogSubscriber, Proxies, Status, TimeLimit};
use policy::{Context, Layer, List, Policy, Reason, Rule, Step, Trigger, UserError};
use record::{Event, RunStart, RunState, StepOutcome};
use sandbox::{StopMethod, lock};
use tempfile::TempDir;

use crate::{Backend, ControlError, Controller, ExternalClient, Grants};

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct FakeBackend {
    stops: Mutex<Vec<&'static str>>,
    waiting: Mutex<Vec<Work>>,
    cannot_prepare: bool,
    cannot_freeze: bool,
}

impl FakeBackend {
    fn let_time_pass(&self) {
        let due = std::mem::take(&mut *lock(&self.waiting));
        due.into_iter().for_each(|work| work());
    }

    fn stops(&self) -> String {
        lock(&self.stops).join(" ")
    }
}

impl Backend for FakeBackend {
    fn runs_client(&self) -> bool {
        true
    }

    fn prepare(&self, _: &Policy) -> Result<(), UserError> {
        if self.cannot_prepare { Err(UserError::new("the port is taken", "free it")) } else { Ok(()) }
    }

    fn settle(&self, _: &Policy) {}

    fn stop(&self, how: StopMethod) -> io::Result<bool> {
        lock(&self.stops).push(match how {
            StopMethod::Ask => "ask",
            StopMethod::Freeze if self.cannot_freeze => return Err(io::Error::other("the keeper is silent")),
            StopMethod::Freeze => "freeze",
            StopMethod::Kill => "kill",
        });
        Ok(true)
    }

    fn tell(&self, _: &str) {}

    fn later(&self, _: Duration, work: Work) {
        lock(&self.waiting).push(work);
    }
}

fn policy(text: &str) -> Policy {
    let document = policy::load("test.toml", text.as_bytes()).map_err(|error| error.to_string()).unwrap().document;
    Policy::compile(vec![Layer { name: "test".into(), document }], &Context::default(), |_| Ok(Default::default()))
        .unwrap()
}

struct Run {
    controller: Arc<Controller>,
    run_scope: RunScope,
    lines: Arc<Mutex<Vec<Event>>>,
    _state: TempDir,
}

impl Run {
    fn start(text: &str, backend: Arc<dyn Backend>) -> Self {
        let state = TempDir::new().unwrap();
        let [settings, folder, project] = ["settings", "state", "project"].map(|name| state.path().join(name));
        let places = Places { home: None, settings, state: folder, working: project.clone(), project };
        let (run_scope, lines) = (RunScope::of_client(&places, &BTreeMap::new()), Arc::<Mutex<Vec<_>>>::default());
        let (first, heard) = (Generation::first(policy(text), &run_scope, Vec::new()).unwrap(), lines.clone());
        let subscriber = LogSubscriber::Lines(Arc::new(move |line| lock(&heard).push(line.clone())));
        let started = crate::start(start_line(), (None, None), (first, Proxies::default()), &run_scope, subscriber);
        let controller = Controller::new(started.unwrap(), vec!["job".into()], backend);
        lock(&lines).clear();
        Self { controller, run_scope, lines, _state: state }
    }

    fn with_process(text: &str, backend: FakeBackend) -> (Self, Arc<FakeBackend>) {
        let backend = Arc::new(backend);
        (Self::start(text, backend.clone()), backend)
    }

    fn child(&self, backend: Arc<dyn Backend>) -> Arc<Controller> {
        let (parent, subscriber) = (&self.controller.enforcer, LogSubscriber::Lines(Arc::new(|_| ())));
        let log = parent.log.for_child(Status::at_start("child", &start_line()), subscriber);
        let enforcer = parent.for_child(log, policy(""), &self.run_scope).unwrap();
        self.controller.for_child(enforcer, vec!["child".into()], backend)
    }

    fn expire(&self, limit: TimeLimit) {
        self.controller.expire(&limit.expiry(&self.controller.enforcer.generation().policy.document().limits));
    }

    /// The lines since the last call, in short.
    fn new_lines(&self) -> String {
        let short = |line: Event| match line {
            Event::Kill { step, outcome: StepOutcome::Done, .. } => step,
            Event::Kill { step, outcome: StepOutcome::Skipped, .. } => format!("({step})"),
            Event::Kill { step, .. } => format!("!{step}"),
            other => serde_json::json!(other)["kind"].as_str().unwrap().to_owned(),
        };
        Vec::from_iter(lock(&self.lines).drain(..).map(short)).join(" ")
    }
}

fn start_line() -> RunStart {
    RunStart::new("external", RunState::Enforced, Vec::new())
}

/// Why the door is closed, if it is.
fn refusal(controller: &Controller) -> Option<Reason> {
    controller.enforcer.blanket_refusal(&controller.enforcer.generation()).and_then(|decision| decision.reason)
}

fn kill_order() -> KillOrder {
    KillOrder::all_steps("a test", Reason::Halted)
}

#[test]
fn only_a_different_policy_is_a_new_generation() {
    let run = Run::start("network.allow = ['a.test']", Arc::new(ExternalClient));
    run.controller.apply(policy("network.allow = ['a.test']"), &run.run_scope, "policy-changed").unwrap();
    assert_eq!(run.new_lines(), "");
    run.controller.apply(policy("network.allow = ['b.test']"), &run.run_scope, "policy-changed").unwrap();
    assert_eq!((run.new_lines().as_str(), run.controller.enforcer.generation().number), ("policy", 2));
}

#[test]
fn a_policy_that_the_backend_cannot_serve_leaves_the_last_in_force() {
    for (cannot_prepare, generation) in [(false, 2), (true, 1)] {
        let (run, _) = Run::with_process("", FakeBackend { cannot_prepare, ..FakeBackend::default() });
        let applied = run.controller.apply(policy("network.allow = ['a.test']"), &run.run_scope, "policy-changed");
        assert_eq!(applied.err().map(|error| error.what), cannot_prepare.then(|| "the port is taken".into()));
        assert_eq!((run.controller.enforcer.generation().number, refusal(&run.controller)), (generation, None));
    }
}

#[test]
fn an_invalid_policy_closes_the_door_until_a_good_one_comes() {
    let run = Run::start("", Arc::new(ExternalClient));
    run.controller.reject_policy("line 1 does not parse");
    assert_eq!(refusal(&run.controller), Some(Reason::PolicyInvalid));
    run.controller.apply(policy(""), &run.run_scope, "retry-after-failure").unwrap();
    assert_eq!(refusal(&run.controller), None);
}

#[test]
fn a_halt_is_recorded_once_holds_the_children_and_can_be_lifted() {
    let run = Run::start("", Arc::new(ExternalClient));
    let child = run.child(Arc::new(ExternalClient));
    run.controller.record_grants(&Grants::<std::time::Instant>::default());
    assert_eq!(run.new_lines(), "policy grants");
    run.controller.set_halt(Some("halt --all".into()));
    run.controller.set_halt(Some("halt --all".into()));
    assert_eq!(run.new_lines(), "halt grants");
    assert_eq!([refusal(&run.controller), refusal(&child)], [Some(Reason::Halted); 2]);
    run.controller.set_halt(None);
    assert_eq!((run.new_lines().as_str(), refusal(&child)), ("halt grants", None));
}

#[test]
fn a_grant_that_expires_gives_back_the_one_before() {
    let (mut grants, rule) = (Grants::default(), Rule::parse("a.test", List::Deny, &mut Vec::new()).unwrap());
    grants.add(List::Deny, &rule, None);
    let second = |number| std::time::UNIX_EPOCH + std::time::Duration::from_secs(number);
    grants.add(List::Allow, &rule, Some(second(10)));
    let counts = |now| {
        let network = grants.at(second(now)).document().grants.network;
        [network.allow.len(), network.deny.len()]
    };
    assert_eq!((counts(9), counts(10), grants.next_expiry()), ([1, 0], [0, 1], Some(second(10))));
}

#[test]
fn a_kill_takes_its_steps_in_order_and_no_resume_undoes_it() {
    let (run, backend) = Run::with_process("", FakeBackend::default());
    run.controller.kill(&kill_order()).unwrap();
    run.controller.kill(&kill_order()).unwrap();
    assert_eq!([run.new_lines(), backend.stops()], ["close freeze (drop-credentials) kill seal", "freeze kill"]);
    run.controller.set_halt(None);
    assert_eq!((refusal(&run.controller), run.controller.finish()), (Some(Reason::Halted), Some("a test".into())));
}

#[test]
fn a_step_that_fails_is_reported_and_holds_up_no_other() {
    let (run, _) = Run::with_process("", FakeBackend { cannot_freeze: true, ..FakeBackend::default() });
    let error = run.controller.kill(&kill_order()).unwrap_err();
    assert!(matches!(&error, ControlError::StepsFailed { is_killed: true, failures } if failures[0].0 == Step::Freeze));
    assert_eq!(run.new_lines(), "close !freeze (drop-credentials) kill seal");
}

#[test]
fn killing_a_child_leaves_its_parent_open() {
    let (run, backend) = Run::with_process("", FakeBackend::default());
    let child = run.child(Arc::new(FakeBackend::default()));
    child.kill(&kill_order()).unwrap();
    assert_eq!(run.new_lines(), "policy close freeze (drop-credentials) kill (seal)");
    assert_eq!((refusal(&child), refusal(&run.controller), backend.stops()), (Some(Reason::Halted), None, "".into()));
}

#[test]
fn at_expiry_the_command_is_asked_to_end_and_killed_only_if_it_stays() {
    for (ends, stops) in [(true, "ask"), (false, "ask freeze kill")] {
        let (run, backend) = Run::with_process("limits.duration = '1h'", FakeBackend::default());
        run.expire(TimeLimit::Duration);
        run.expire(TimeLimit::Duration);
        assert_eq!((run.new_lines().as_str(), refusal(&run.controller)), ("limit ask", Some(Reason::Expired)));
        if ends {
            run.controller.finish();
        }
        backend.let_time_pass();
        assert_eq!(backend.stops(), stops);
    }
}

#[test]
fn a_client_that_doorward_does_not_run_expires_with_the_same_lines() {
    let run = Run::start("limits.idle = '1h'", Arc::new(ExternalClient));
    run.expire(TimeLimit::Idle);
    assert_eq!(run.new_lines(), "limit (ask) close (freeze) (drop-credentials) (kill) seal");
    assert_eq!(refusal(&run.controller), Some(Reason::Expired));
}

#[test]
fn an_armed_trigger_closes_the_door_before_its_other_steps() {
    for (on, closed, stops) in [("", None, ""), ("'secret-found'", Some(Reason::Halted), "freeze kill")] {
        let (run, backend) = Run::with_process(&format!("kill.on = [{on}]"), FakeBackend::default());
        run.controller.enforcer.raise(Trigger::SecretFound, "a key");
        assert_eq!((run.new_lines().as_str(), refusal(&run.controller)), ("trigger", closed));
        backend.let_time_pass();
        assert_eq!(backend.stops(), stops);
    }
}

#[test]
fn a_run_that_was_stopped_never_starts_its_command() {
    for is_killed in [false, true] {
        let (run, _) = Run::with_process("", FakeBackend::default());
        if is_killed {
            run.controller.kill(&kill_order()).unwrap();
        }
        assert_eq!(run.controller.unless_stopped(|| ()).is_none(), is_killed);
    }
}
