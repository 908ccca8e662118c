//! A run's life is recorded alike by its supervisor and by the daemon.

use prove::{LabUser, eventually};
use serde_json::{Value, json};

use super::Daemon;
use crate::lab;

const URL: &str = "http://allowed.test/";

/// Changes the policy of the run `job`, grants it a host, halts it, fires a trigger, and lets its time run out.
fn live(user: &LabUser, set_policy: &dyn Fn(&str), probe: &mut dyn FnMut(&str) -> String) {
    set_policy("network.allow = ['allowed.test']");
    eventually(|| user.ok("status job").contains("allowed.test"));
    assert_eq!(probe(URL), "200");
    user.ok("allow neighbour.test --run job");
    assert_eq!(probe("http://neighbour.test/"), "200");
    user.ok("halt --run job");
    assert_eq!(probe(URL), "403 halted");
    user.ok("resume --run job");
    assert_eq!(probe("http://denied.test/"), "403 not-listed");
    set_policy("limits.duration = '1ms'");
    eventually(|| user.doorward("verify job").status == 0);
}

/// Without the lines of traffic, programs and a project's files, and each kind once where it repeats.
fn kinds(user: &LabUser) -> String {
    let lines = user.ok("log job --json");
    let kind = |line| serde_json::from_str::<Value>(line).unwrap()["kind"].as_str().unwrap().to_owned();
    let mut kinds = Vec::from_iter(lines.lines().map(kind));
    kinds.retain(|kind| {
        !["connect", "request", "untrusted", "close", "unsent", "traffic", "exec", "checkpoint", "changes"]
            .contains(&kind.as_str())
    });
    kinds.dedup();
    kinds.join(" ")
}

#[test]
fn the_same_life_gives_the_same_kinds_of_line_under_run_and_under_serve() {
    const KINDS: &str =
        "run.start policy grants policy grants halt grants halt grants trigger policy limit kill run.end";
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "kill = { burst = 1 }");

        let mut shell = user.shell(&format!("--name job {}", user.policy("")));
        live(user, &|text| drop(user.policy(text)), &mut |url| shell.probe(url));
        assert_eq!((shell.await_end(), kinds(user).as_str()), (124, KINDS));

        let daemon = Daemon::start(user, "");
        let login = daemon.login("job", &json!({ "policy": "" }));
        live(user, &|text| drop(daemon.push("job", &json!({ "policy": text }))), &mut |url| daemon.probe(&login, url));
        assert_eq!(kinds(user), KINDS);
    });
}

#[test]
fn an_armed_trigger_gives_the_same_kinds_of_line_under_run_and_under_serve() {
    const KINDS: &str = "run.start policy grants trigger kill run.end";
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "kill = { on = ['refusal-burst'], burst = 1 }");
        user.run("--name job", &format!("curl -s {URL}; sleep 600")).fails(124, &["refusal-burst"]);
        assert_eq!(kinds(user), KINDS);

        let daemon = Daemon::start(user, "");
        daemon.probe(&daemon.login("job", &json!({ "policy": "" })), URL);
        eventually(|| user.doorward("verify job").status == 0);
        assert_eq!((kinds(user).as_str(), daemon.lines("job", "kill").len()), (KINDS, 5));
    });
}

#[test]
fn a_run_that_expired_while_its_daemon_was_down_records_its_own_limit() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        daemon.push("job", &json!({ "policy": "limits.duration = '1h'" }));
        daemon.end("TERM");
        let overdue = "import sqlite3; sqlite3.connect('../doorward/daemon.sqlite', isolation_level=None)\
            .execute('update doorward_served set expires = 0')";
        user.outside(&LabUser::python(overdue));
        user.write("~/doorward/policy.toml", "limits.duration = '2h'");
        let daemon = Daemon::start(user, "");
        eventually(|| daemon.lines("job", "run.end").len() == 2);
        assert_eq!(Vec::from_iter(daemon.lines("job", "limit").iter().map(|line| line["value"].clone())), ["1h"]);
    });
}
