//! Two nodes, each with a disk of its own, on a real PostgreSQL.

use std::collections::BTreeSet;

use prove::{Lab, LabUser, Live, eventually};
use serde_json::{Value, json};

use super::{Daemon, TUNNEL, allowing, authorization_seen, labelled, lending, save_authority};
use crate::record::search::start_postgres;
use crate::{SECRET, lab, serve_banner};

pub(crate) fn node(user: &LabUser, number: u16) -> Daemon {
    let mut user = user.clone();
    user.set("DOORWARD_HOME", user.path(&format!("~/node-{number}")).display().to_string());
    Daemon::start_at(&user, 7000 + 10 * number, "", "")
}

/// Requests with paths of their own, through both nodes, until its input ends.
fn start_load(user: &LabUser, login: &str) -> Live {
    user.write(
        "~/load.py",
        format!(
            r#"{TUNNEL}
import itertools, os, sys, threading, time
def load(port, client):
    for number in itertools.islice(itertools.count(), 20000):
        try:
            with tunnel(port, "{login}", "allowed.test:80") as peer:
                peer.sendall(f"GET /load/{{port}}/{{client}}/{{number}} HTTP/1.1\r\nHost: allowed.test\r\n\r\n".encode()); peer.recv(999)
        except (OSError, TypeError): pass
        time.sleep(0.02)
for port, client in itertools.product((7011, 7021), range(3)): threading.Thread(target=load, args=(port, client), daemon=True).start()
sys.stdin.read(); os._exit(0)"#
        ),
    );
    user.start("exec python3 ~/load.py")
}

fn await_more_through(lab: &Lab, node: &Daemon) {
    let prefix = format!("/load/{}/", node.port + 1);
    let count = || lab.requests().iter().filter(|request| request.target.starts_with(&prefix)).count();
    let before = count();
    eventually(|| count() > before + 20);
}

/// By the database alone, as a machine that was no node sees it.
fn all_that_the_origin_saw_is_in_a_record_that_verifies(lab: &Lab, user: &LabUser, key: &Value) {
    let verify = format!("verify job --index --key {key}");
    eventually(|| user.doorward(&verify).status == 0);
    let lines = Vec::from_iter(
        user.ok("log job --verdict allow --json").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    let paths = BTreeSet::from_iter(lines.iter().filter_map(|line| line["path"].as_str()));
    assert!(lab.requests().iter().all(|request| paths.contains(&*request.target)));
    assert!(lines.iter().filter(|line| line["kind"] == "connect").count() >= lab.connections().len());
}

#[test]
fn any_node_serves_any_client_and_any_route() {
    lab(|lab, user| {
        serve_banner(lab);
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        save_authority(&one);
        let lent = one.login("lent", &lending(SECRET));
        assert_eq!(authorization_seen(lab, &two, &lent), format!("Bearer {SECRET}"));
        assert_eq!(two.user.ok("evidence key"), one.get("/v1/status")["key"]);
        let stored = user.outside("$(ls /usr/lib/postgresql/*/bin/pg_dump | tail -n 1) -h ~ -U lab postgres");
        assert!(
            stored.contains("lent")
                && ![SECRET, &lent[5..], "PRIVATE KEY"].iter().any(|secret| stored.contains(secret))
        );

        let login = one.login("job", &labelled(json!({ "team": "a" })));
        assert_eq!(two.push("job", &labelled(json!({ "team": "a" })))["reason"], "unchanged");
        // An answer that names no lagging node promises that the other has it in force.
        let settle = |answer: Value, wanted: &str| match answer["lagging"] == json!([]) {
            true => assert_eq!(two.outcome(&login), wanted),
            false => eventually(|| two.outcome(&login) == wanted),
        };
        let mut tunnel = two.hold_tunnel(&login);
        settle(one.ok("POST", "/v1/halt", &json!({ "labels": { "team": "a" } })), "403 halted");
        assert!(!tunnel.is_open());
        settle(one.ok("POST", "/v1/resume", &json!({ "all": true })), "200");
        one.user.ok("halt --run job");
        eventually(|| two.outcome(&login) == "403 halted");
        two.user.ok("resume --all");
        eventually(|| one.outcome(&login) == "200");
        settle(one.push("job", &allowing(&[])), "403 not-listed");

        one.push("job", &json!({ "policy": { "network": { "ask": ["allowed.test"] } } }));
        eventually(|| two.get("/v1/runs/job")["ask"] == json!(["allowed.test"]));
        let (mut client, question) = super::control::ask(&two, &login, &one);
        one.user.ok(&format!("reject {}", question["id"].as_str().unwrap()));
        assert_eq!(client.until(";"), "403 approval-rejected");
        let (mut client, question) = super::control::ask(&two, &login, &one);
        one.ok(
            "POST",
            &format!("/v1/approvals/{}", question["id"].as_str().unwrap()),
            &json!({ "answer": "approve", "for": "1h" }),
        );
        assert_eq!([client.until(";"), one.outcome(&login)], ["200"; 2]);

        settle(one.ok("POST", "/v1/kill", &json!({ "run": "job" })), "403 halted");
        let seal = two.delete("job")["seal"].clone();
        let end = two.lines("job", "run.end").into_iter().find(|end| end["run"] == seal).unwrap();
        assert!(end["chains"].as_array().unwrap().len() == 1 && end["chains"][0]["sealed"] == true, "{end}");
        two.user.outside(&format!("{} > job.zip", two.curl("/v1/runs/job/evidence")));
        for (who, what) in [(&one.user, "job"), (&*user, "job.zip"), (user, "job --index")] {
            assert_eq!(who.ok(&format!("verify {what}")).matches("intact").count(), 2, "{what}");
        }
        assert_eq!(
            two.user.doorward("verify job").status,
            3,
            "a chain that does not seal its run must not pass for all of it"
        );
        assert_eq!(
            user.ok("log --label team=a --reason halted --json").lines().count(),
            two.lines("job", "connect").iter().filter(|line| line["reason"] == "halted").count()
        );
        user.execute("DOORWARD_API_TOKEN=dummy-another-operator-token doorward serve")
            .fails(2, &["DOORWARD_STORE_KEY"]);
    });
}

#[test]
fn a_node_prunes_its_chains_once_another_has_sealed_their_run() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let names = ["early", "late", "open"];
        let logins = names.map(|name| one.login(name, &allowing(&["allowed.test"])));
        logins.iter().for_each(|login| assert_eq!(two.outcome(login), "200"));
        let own = two.user.clone();
        two.end("TERM");
        one.delete("early");
        let two = node(user, 2);
        assert_eq!(two.outcome(&logins[2]), "200");
        for name in names {
            if name != "early" {
                own.doorward(&format!("log prune {name}"))
                    .fails(2, &[if name == "late" { "may go on" } else { "is live" }]);
                one.delete(name);
            }
            eventually(|| own.doorward(&format!("log prune {name}")).status == 0);
            assert_eq!(one.user.doorward(&format!("verify {name}")).status, 0);
        }
    });
}

#[test]
fn a_node_that_is_killed_under_load_loses_no_line() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let (login, key) = (one.login("job", &allowing(&["allowed.test"])), one.get("/v1/status")["key"].clone());
        let mut load = start_load(user, &login);
        await_more_through(lab, &two);
        two.end("KILL");
        await_more_through(lab, &one);
        let two = node(user, 2);
        await_more_through(lab, &two);
        // This time it stays down until the run is sealed, so the seal can name only what it had sent.
        one.end("KILL");
        two.delete("job");
        load.finish();
        assert_eq!(two.user.doorward("verify job").status, 3);
        let _one = node(user, 1);
        all_that_the_origin_saw_is_in_a_record_that_verifies(lab, user, &key);
    });
}

#[test]
fn without_the_database_nodes_refuse_and_then_catch_up() {
    lab(|lab, user| {
        serve_banner(lab);
        let mut database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let (login, key) = (one.login("job", &labelled(json!({}))), one.get("/v1/status")["key"].clone());
        let (mut load, mut tunnel) = (start_load(user, &login), two.hold_tunnel(&login));
        let postgres = "$(ls /usr/lib/postgresql/*/bin/postgres | tail -n 1)";
        let all_of_it = format!("{0} $(cat /proc/{0}/task/{0}/children)", database.id());
        for falls_silent in [true, false] {
            await_more_through(lab, &two);
            user.outside(&if falls_silent {
                format!("kill -STOP {all_of_it}")
            } else {
                format!("kill -QUIT {}", database.id())
            });
            for node in [&one, &two] {
                eventually(|| node.outcome(&login) == "403 record-unavailable");
                assert_eq!(
                    [node.call("GET", "/healthz", &Value::Null).0, node.call("PUT", "/v1/runs/job", &allowing(&[])).0],
                    [503; 2]
                );
                assert_eq!(node.get("/v1/status")["ready"], false);
            }
            assert!(!tunnel.is_open());
            if falls_silent {
                user.outside(&format!("kill -CONT {all_of_it}"));
            } else {
                database.finish();
                database = user.start(&format!("eval exec {postgres} $(cut -d ' ' -f 2- ~/data/postmaster.opts)"));
            }
            [&one, &two].iter().for_each(|node| eventually(|| node.outcome(&login) == "200"));
        }
        await_more_through(lab, &two);
        one.delete("job");
        load.finish();
        all_that_the_origin_saw_is_in_a_record_that_verifies(lab, user, &key);
    });
}

#[test]
fn a_restored_database_hears_of_open_chains_and_another_node_seals_for_a_dead_one() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        let [one, two, three] = [1, 2, 3].map(|number| node(user, number));
        let login = one.login("job", &allowing(&["allowed.test"]));
        eventually(|| user.doorward("verify job --index").status == 3);
        user.outside("$(ls /usr/lib/postgresql/*/bin/pg_dump | tail -n 1) --clean -h ~ -U lab postgres > backup.sql");
        assert_eq!([two.outcome(&login), three.outcome(&login)], ["200"; 2]);
        let chains = || one.call("GET", "/v1/runs/job", &Value::Null).1["chains"].as_array().map(Vec::len);
        let connections = || user.doorward("log job --kind connect --json").out.lines().count();
        eventually(|| connections() == 2);
        // A restore shows in the beats that it takes back.
        let beats = |bound: &str| {
            user.outside(&format!("psql -At -h ~ -U lab postgres -c 'select {bound}(beat) from doorward_nodes'"))
        };
        let latest = beats("max");
        eventually(|| beats("min") > latest);
        // The nodes' own statements can cross its locks.
        eventually(|| user.execute("psql -q1 -v ON_ERROR_STOP=1 -h ~ -U lab postgres -f backup.sql").status == 0);
        eventually(|| chains() == Some(3) && connections() == 2);

        // The third is silent, so the first still waits for it when it dies.
        three.signal("STOP");
        let _deleting = one.user.start(&format!("{} -X DELETE", one.curl("/v1/runs/job")));
        eventually(|| two.outcome(&login) == "407 unauthenticated");
        one.end("KILL");
        three.signal("CONT");
        eventually(|| [&two, &three].iter().any(|node| node.log().contains("run.sealed")));
        assert!(
            two.lines("job", "run.end")
                .iter()
                .any(|end| end["chains"].as_array().is_some_and(|named| named.len() >= 2))
        );
    });
}
