//! Decisions against a real record. Hosts are addresses, so nothing is looked up, and nothing is dialled.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use config::{Places, RunScope};
use http::request::Parts;
use policy::{Host, Layer, Policy, Reason, UserError};
use record::{Key, RunStart, RunState, Runs, SharedWriter};
use sandbox::lock;
use serde_json::{Value, json};

use crate::{
    Enforcer, Generation, KillOrder, KillSwitch, LogSubscriber, Pass, Proxies, Refusal, Reply, RequestContext,
    RequestPass, RunLog, Status,
};

const A: &str = "203.0.113.1";
const B: &str = "203.0.113.2";
const UNLISTED: &str = "203.0.113.3";
const ALLOW: &str = "network.allow = ['203.0.113.1', '203.0.113.2']\n";
const ASK: &str = "network.ask = ['203.0.113.1']\n";
const CREDENTIAL: &str = "credentials.api = { from = { pushed = 'key' }, to = ['203.0.113.1'] }\n";
const SECRET: &str = "dummy-7f3a9c1e5b2d";

struct Run {
    enforcer: Arc<Enforcer>,
    writer: Arc<SharedWriter>,
    record: record::Run,
    scope: RunScope,
    _folder: tempfile::TempDir,
}

fn compile(text: &str) -> Policy {
    let document = policy::load("test", format!("version = 1\n{text}").as_bytes()).unwrap().document;
    let no_bundles = |name: &str| Err(UserError::unknown("bundle", name, &[]));
    Policy::compile(vec![Layer { name: "test".into(), document }], &policy::Context::default(), no_bundles).unwrap()
}

fn nobody() -> LogSubscriber {
    LogSubscriber::Status(Box::new(|_| ()))
}

impl Run {
    fn new(policy: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = || folder.path().to_owned();
        let places = Places { home: None, settings: path(), state: path(), working: path(), project: path() };
        let scope = RunScope::of_client(&places, &BTreeMap::from([("key".into(), SECRET.into())]));
        let (key, start) =
            (Key::find_or_make(&path()).unwrap(), RunStart::new("external", RunState::Enforced, Vec::new()));
        let (record, writer) = Runs::new(&path()).begin(key.into(), false, &start).unwrap();
        let writer = Arc::new(SharedWriter::new(writer));
        let log = RunLog::new(writer.clone(), Status::at_start(&record.id, &start), start.state, nobody());
        let first = Generation::first(compile(&policy.concat()), &scope, Vec::new()).unwrap();
        let enforcer = Enforcer::new(log, first, Proxies::default(), &scope).unwrap();
        Self { enforcer, writer, record, scope, _folder: folder }
    }

    fn child(&self, policy: &str) -> Arc<Enforcer> {
        let log = self.enforcer.log.for_child(Status { run: "child".into(), ..Status::default() }, nobody());
        self.enforcer.for_child(log, compile(policy), &self.scope).unwrap()
    }

    fn change_policy(&self, policy: &str) {
        let next = self.enforcer.generation().next(compile(policy), &self.scope).unwrap();
        self.enforcer.put_in_force(next, "policy-changed").unwrap();
    }

    fn text(&self) -> String {
        std::fs::read_to_string(self.record.record()).unwrap()
    }

    /// One field of each line of a kind, as the file has them now.
    fn recorded(&self, kind: &str, field: &str) -> Value {
        let lines = Vec::from_iter(self.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        lines.iter().filter(|line| line["kind"] == kind).map(|line| line[field].clone()).collect()
    }
}

async fn connect(enforcer: &Arc<Enforcer>, address: &str) -> Result<Arc<Pass>, Refusal> {
    enforcer.connect(Host::parse(address).unwrap(), 443, Default::default()).await
}

fn refusal<T>(outcome: Result<T, Refusal>) -> (Reason, String) {
    outcome.err().map(|refusal| (refusal.reason, refusal.detail.unwrap_or_default())).unwrap()
}

fn poll<F: Future>(work: Pin<&mut F>) -> Poll<F::Output> {
    work.poll(&mut Context::from_waker(Waker::noop()))
}

/// The head as it would be sent.
async fn get(pass: &Arc<Pass>, url: &str, secure: bool) -> Result<(Parts, Arc<RequestPass>), Refusal> {
    let (mut head, ()) = http::Request::get(url).body(()).unwrap().into_parts();
    let request = pass
        .enforcer
        .request(pass, &mut head, RequestContext { sent_as: None, secure, graphql_query: false }, None)
        .await?;
    Ok((head, request))
}

#[tokio::test]
async fn a_pass_exists_only_after_its_line_and_its_end_is_recorded() {
    let run = Run::new(&[ALLOW]);
    let pass = connect(&run.enforcer, A).await.unwrap();
    assert_eq!((run.recorded("connect", "seq"), run.recorded("close", "of")), (json!([pass.seq()]), json!([])));
    assert_eq!(refusal(connect(&run.enforcer, UNLISTED).await).0, Reason::NotListed);
    assert_eq!(run.recorded("connect", "verdict"), json!(["allow", "deny"]));
    let seq = pass.seq();
    drop(pass);
    assert_eq!((run.recorded("close", "of"), run.enforcer.open_connections()), (json!([seq]), 0));
}

#[tokio::test]
async fn what_cannot_be_recorded_is_refused() {
    let run = Run::new(&[ALLOW]);
    let pass = Arc::new(connect(&run.enforcer, A).await.unwrap());
    assert!(get(&pass, "/", true).await.is_ok());
    run.writer.take();
    assert_eq!(refusal(connect(&run.enforcer, A).await).0, Reason::RecordUnavailable);
    assert_eq!(refusal(get(&pass, "/", true).await).0, Reason::RecordUnavailable);
    assert_eq!(run.enforcer.open_connections(), 1);
}

#[tokio::test]
async fn the_gravest_block_is_the_reason_and_a_broken_policy_comes_last() {
    let run = Run::new(&[ALLOW]);
    let (enforcer, cause) = (&run.enforcer, |text: &str| Some(text.to_owned()));
    let refused = async || refusal(connect(enforcer, A).await);
    enforcer.reject_policy("a typo");
    assert_eq!(refused().await.0, Reason::PolicyInvalid);
    enforcer.set_outage(cause("outage"));
    assert_eq!(refused().await, (Reason::RecordUnavailable, "outage".into()));
    enforcer.set_failed_posture(cause("posture"));
    assert_eq!(refused().await, (Reason::PostureFailed, "posture".into()));
    enforcer.set_halt(cause("halt"));
    assert_eq!(refused().await, (Reason::Halted, "halt".into()));

    assert!(enforcer.set_halt(None) && enforcer.set_failed_posture(None) && enforcer.set_outage(None));
    assert_eq!(refused().await.0, Reason::PolicyInvalid);
    run.change_policy(ALLOW);
    assert!(connect(enforcer, A).await.is_ok());

    assert!(enforcer.set_halt(cause("halt")) && enforcer.block_for_good(Reason::LimitReached, "time"));
    assert!(!enforcer.block_for_good(Reason::Halted, "later"));
    assert_eq!(refused().await, (Reason::LimitReached, "time".into()));
}

#[test]
fn a_problem_that_is_over_is_told_as_past() {
    let run = Run::new(&[""]);
    let log = &run.enforcer.log;
    log.set_problem(Some("the file is gone\n    hint: make one".into()));
    assert_eq!(log.summary().notices, ["the file is gone\n    hint: make one"]);
    log.set_problem(None);
    assert_eq!(log.summary().notices, ["for a while, and no longer: the file is gone"]);
}

#[tokio::test]
async fn a_halt_withdraws_open_passes_and_blocks_child_runs() {
    let run = Run::new(&[ALLOW]);
    let (child, pass) = (run.child(ALLOW), connect(&run.enforcer, A).await.unwrap());
    let mut withdrawn = pin!(pass.withdrawn());
    run.change_policy(ALLOW);
    assert!(poll(withdrawn.as_mut()).is_pending() && connect(&child, A).await.is_ok());
    run.enforcer.set_halt(Some("halt".into()));
    assert!(poll(withdrawn).is_ready());
    assert_eq!(refusal(connect(&child, A).await).0, Reason::Halted);
}

#[tokio::test]
async fn a_new_policy_cuts_a_connection_only_for_a_request_that_is_still_under_way() {
    for is_under_way in [true, false] {
        let run = Run::new(&["network.allow = ['GET 203.0.113.1/old', 'GET 203.0.113.1/new']"]);
        let pass = Arc::new(connect(&run.enforcer, A).await.unwrap());
        let _request = Some(get(&pass, "/old", true).await.unwrap()).filter(|_| is_under_way);
        run.change_policy("network.allow = ['GET 203.0.113.1/new']");
        assert_eq!(poll(pin!(pass.withdrawn())).is_ready(), is_under_way);
    }
}

#[tokio::test]
async fn a_childs_connections_count_against_its_parents_limits() {
    let run = Run::new(&[ALLOW, "limits = { connections = 3, connections_per_host = 2 }"]);
    let child = run.child(ALLOW);
    let _held = (connect(&run.enforcer, A).await.unwrap(), connect(&child, A).await.unwrap());
    assert_eq!(refusal(connect(&child, A).await), (Reason::LimitReached, "limits.connections_per_host = 2".into()));
    let third = connect(&child, B).await.unwrap();
    assert_eq!(refusal(connect(&child, B).await), (Reason::LimitReached, "limits.connections = 3".into()));
    assert_eq!((run.enforcer.open_connections(), child.open_connections()), (3, 2));
    drop(third);
    assert!(connect(&run.enforcer, B).await.is_ok());
}

#[tokio::test]
async fn a_childs_upload_counts_against_its_parents_limit() {
    let run = Run::new(&[ALLOW, "limits.upload = '1kB'"]);
    let (own, childs) = (connect(&run.enforcer, A).await.unwrap(), connect(&run.child(ALLOW), A).await.unwrap());
    assert_eq!(own.allow_sending(700).unwrap(), 700);
    own.give_back(100);
    assert_eq!(childs.allow_sending(700).unwrap(), 400);
    assert!(childs.allow_sending(1).is_err() && own.allow_sending(1).is_err());
    assert_eq!(childs.over_limit().map(|refusal| refusal.reason), Some(Reason::LimitReached));
    assert_eq!(refusal(connect(&run.enforcer, B).await), (Reason::LimitReached, "limits.upload = 1 kB".into()));
    assert_eq!(run.recorded("limit", "limit"), json!(["upload"]));
}

#[tokio::test]
async fn the_first_answer_settles_a_question_for_all_that_wait() {
    for (reply, event, reason) in
        [(Reply::Once, "approved", None), (Reply::No, "rejected", Some(Reason::ApprovalRejected))]
    {
        let run = Run::new(&[ASK]);
        let (mut one, mut other) = (pin!(connect(&run.enforcer, A)), pin!(connect(&run.enforcer, A)));
        assert!(poll(one.as_mut()).is_pending() && poll(other.as_mut()).is_pending());
        let [question] = &run.enforcer.questions()[..] else { panic!("alike connections are one question") };
        assert_eq!((question.pending().waiting, run.recorded("connect", "verdict")), (2, json!([])));
        assert!(question.answer(reply, "ann", "test") && !question.answer(Reply::Once, "bob", "test"));
        assert_eq!([one.await, other.await].map(|outcome| outcome.err().map(|refusal| refusal.reason)), [reason; 2]);
        assert_eq!(run.recorded("approval", "event"), json!(["asked", event]));
        assert!(poll(pin!(connect(&run.enforcer, A))).is_pending(), "the next connection is asked about anew");
    }
}

#[tokio::test]
async fn an_approval_for_a_time_covers_later_connections_of_that_run_alone() {
    let run = Run::new(&[ASK]);
    let mut first = pin!(connect(&run.enforcer, A));
    assert!(poll(first.as_mut()).is_pending());
    run.enforcer.questions()[0].answer(Reply::For(Duration::from_secs(3600)), "ann", "test");
    assert!(first.await.is_ok());
    assert!(matches!(poll(pin!(connect(&run.enforcer, A))), Poll::Ready(Ok(_))));
    assert!(poll(pin!(connect(&run.child(ASK), A))).is_pending());
}

#[tokio::test]
async fn a_question_is_withdrawn_when_nothing_waits_for_it() {
    let run = Run::new(&[ASK]);
    let mut waiting = Box::pin(connect(&run.enforcer, A));
    assert!(poll(waiting.as_mut()).is_pending());
    let question = run.enforcer.questions().remove(0);
    assert_eq!(run.enforcer.log.status().waiting_for_approval, ["203.0.113.1:443"]);
    drop(waiting);
    assert_eq!(run.recorded("approval", "event"), json!(["asked", "withdrawn"]));
    assert!(run.enforcer.log.status().waiting_for_approval.is_empty() && !question.answer(Reply::Once, "ann", "test"));
}

#[derive(Default)]
struct Orders(Mutex<Vec<String>>);

impl KillSwitch for Orders {
    fn trigger(self: Arc<Self>, order: KillOrder) {
        lock(&self.0).push(order.cause);
    }

    fn ask_to_stop(self: Arc<Self>, cause: &str) {
        lock(&self.0).push(cause.into());
    }
}

#[tokio::test]
async fn a_childs_burst_of_refusals_pulls_the_outermost_kill_switch_if_that_is_armed() {
    for (on, armed) in [("kill.on = ['refusal-burst']\n", true), ("", false)] {
        let (run, orders) =
            (Run::new(&[ALLOW, on, "kill.burst = 3\nkill.burst_within = '1h'"]), Arc::new(Orders::default()));
        run.enforcer.attach(Arc::<Orders>::downgrade(&orders));
        let child = run.child(ALLOW);
        for _ in 0..3 {
            assert_eq!(run.recorded("trigger", "armed"), json!([]));
            run.enforcer.refuse_unauthenticated(&Host::parse(A).unwrap(), 443, Reason::Unauthenticated, "not counted");
            assert_eq!(refusal(connect(&child, UNLISTED).await).0, Reason::NotListed);
        }
        assert_eq!(run.recorded("trigger", "armed"), json!([armed]));
        assert_eq!(
            *lock(&orders.0),
            Vec::from_iter(armed.then_some("the trigger `refusal-burst`: 3 refusals within 1h"))
        );
    }
}

#[tokio::test]
async fn a_credential_is_added_only_for_its_host_and_only_over_tls() {
    let run = Run::new(&[ALLOW, CREDENTIAL]);
    for (address, secure, expected) in [(A, true, Some(format!("Bearer {SECRET}"))), (A, false, None), (B, true, None)]
    {
        let (head, _) = get(&connect(&run.enforcer, address).await.unwrap(), "/", secure).await.unwrap();
        assert_eq!(head.headers.get("authorization").map(|value| value.to_str().unwrap()), expected.as_deref());
    }
    assert_eq!(run.recorded("request", "credential"), json!(["api", null, null]));
    assert!(!run.text().contains(SECRET));
}

#[tokio::test]
async fn dropped_credentials_are_refused() {
    let run = Run::new(&[ALLOW, CREDENTIAL]);
    let pass = Arc::new(connect(&run.enforcer, A).await.unwrap());
    assert!(get(&pass, "/", true).await.is_ok() && run.enforcer.drop_credentials());
    assert_eq!(refusal(get(&pass, "/", true).await).0, Reason::CredentialUnavailable);
}
