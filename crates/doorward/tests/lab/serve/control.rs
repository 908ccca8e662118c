//! Halts, the kill switch, approvals and the console, by the routes and by the commands.

use prove::{PROBE, eventually};
use serde_json::{Value, json};

use super::{Daemon, allowing, labelled, lending};
use crate::switch::faults::{FILL, flood, small_disk};
use crate::{SECRET, lab, serve_banner};

#[test]
fn halts_are_the_same_by_route_and_by_command_and_outlast_a_crash() {
    lab(|lab, user| {
        serve_banner(lab);
        let daemon = Daemon::start(user, "--allow allowed.test");
        let one = daemon.login("one", &labelled(json!({ "team": "a", "site": "x" })));
        let two = daemon.login("two", &labelled(json!({ "team": "a", "site": "y" })));
        let halted = |daemon: &Daemon| {
            [&one, &two, ""]
                .map(|login| daemon.outcome(login))
                .map(|said| if said == "200" { "open" } else { said.trim_start_matches("403 ") }.to_owned())
                .join(" ")
        };
        for (selector, wanted) in [
            (json!({ "run": "one" }), "halted open open"),
            (json!({ "labels": { "team": "a", "site": "x" } }), "halted open open"),
            (json!({ "labels": { "team": "a" } }), "halted halted open"),
            (json!({ "all": true }), "halted halted halted"),
        ] {
            let mut tunnel = daemon.hold_tunnel(&one);
            daemon.ok("POST", "/v1/halt", &selector);
            assert_eq!((tunnel.is_open(), halted(&daemon)), (false, wanted.into()));
            daemon.ok("POST", "/v1/resume", &selector);
            assert_eq!(halted(&daemon), "open open open");
        }
        daemon.ok("POST", "/v1/halt", &json!({ "labels": { "team": "a", "site": "x" } }));
        user.doorward("resume --label team=a").fails(0, &["these stand: --label site=x --label team=a"]);
        user.doorward("resume --label site=y --label site=x").fails(2, &["`site` has two values"]);
        user.ok("resume --label site=x --label team=a");
        assert_eq!(halted(&daemon), "open open open");
        for vague in [
            json!({}),
            json!({ "all": false }),
            json!({ "labels": {} }),
            json!({ "all": true, "run": "one" }),
            json!([]),
        ] {
            assert_eq!(daemon.call("POST", "/v1/halt", &vague).0, 400, "{vague}");
        }

        daemon.ok("POST", "/v1/halt", &json!({ "run": "one" }));
        user.ok("halt --label site=y");
        assert_eq!(halted(&daemon), "halted halted open");
        daemon.push("two", &allowing(&["allowed.test"]));
        assert_eq!(daemon.outcome(&daemon.login("late", &labelled(json!({ "site": "y" })))), "403 halted");
        daemon.end("KILL");
        let daemon = Daemon::start(user, "--allow allowed.test");
        assert_eq!(halted(&daemon), "halted halted open");
        user.ok("resume --run one");
        assert_eq!(halted(&daemon), "open halted open");
        daemon.ok("POST", "/v1/resume", &json!({ "all": true }));
        assert_eq!(halted(&daemon), "open open open");

        user.write("~/doorward/halts.json", "{");
        eventually(|| halted(&daemon) == "halted halted halted");
    });
}

#[test]
fn a_kill_is_for_good_and_seals_the_record() {
    lab(|lab, user| {
        serve_banner(lab);
        user.write("~/doorward/policy.toml", "[[when]]\nlabels = { armed = 'yes' }\nkill.on = ['secret-found']");
        let daemon = Daemon::start(user, "--allow allowed.test");
        let [routed, typed, spared] =
            ["routed", "typed", "spared"].map(|name| daemon.login(name, &labelled(json!({ "is": name }))));
        let mut tunnel = daemon.hold_tunnel(&routed);
        assert_eq!(daemon.ok("POST", "/v1/kill", &json!({ "labels": { "is": "routed" } }))["runs"], json!(["routed"]));
        user.ok("kill typed");
        let mut armed = lending(SECRET);
        armed["labels"] = json!({ "armed": "yes" });
        let armed = daemon.login("armed", &armed);
        assert_eq!(daemon.outcome(&armed), "200");
        daemon.probe(&armed, &format!("-d {SECRET} http://allowed.test/"));
        daemon.ok("POST", "/v1/resume", &json!({ "all": true }));
        for (name, login) in [("routed", &routed), ("typed", &typed), ("armed", &armed)] {
            eventually(|| user.doorward(&format!("verify {name}")).status == 0);
            assert_eq!((daemon.outcome(login), daemon.lines(name, "kill").len()), ("403 halted".into(), 5));
            assert_eq!(daemon.call("PUT", &format!("/v1/runs/{name}"), &allowing(&[])).0, 409);
        }
        assert!(!tunnel.is_open() && daemon.outcome(&spared) == "200" && daemon.outcome("") == "200");
        assert_eq!(daemon.call("POST", "/v1/kill", &json!({ "run": "absent" })).0, 404);

        daemon.ok("POST", "/v1/kill", &json!({ "all": true }));
        daemon.end("KILL");
        let daemon = Daemon::start(user, "--allow allowed.test");
        assert_eq!([daemon.outcome(&spared), daemon.outcome("")], ["403 halted"; 2]);
        daemon.ok("POST", "/v1/resume", &json!({ "run": "anonymous" }));
        assert_eq!([daemon.outcome(""), daemon.outcome(&daemon.login("new", &labelled(json!({}))))], ["200"; 2]);
    });
}

#[test]
fn an_armed_trigger_kills_a_client_whatever_the_steps() {
    lab(|_, user| {
        let steps = ["kill", "freeze", "seal"];
        let when = steps.map(|step| format!("[[when]]\nlabels = {{ step = '{step}' }}\nkill.steps = ['{step}']\n"));
        user.write(
            "~/doorward/policy.toml",
            format!("kill = {{ on = ['refusal-burst'], burst = 1 }}\n{}", when.concat()),
        );
        let daemon = Daemon::start(user, "");
        for step in steps {
            let login = daemon.login(step, &labelled(json!({ "step": step })));
            assert_eq!(daemon.outcome(&login), "200");
            daemon.probe(&login, "http://denied.test/");
            assert_eq!(daemon.outcome(&login), "403 halted", "{step}");
            eventually(|| daemon.call("PUT", &format!("/v1/runs/{step}"), &labelled(json!({}))).0 == 409);
        }
    });
}

#[test]
fn a_halt_by_label_holds_a_run_whose_labels_are_pushed_away_until_it_is_lifted() {
    lab(|_, user| {
        let (daemon, halt) = (Daemon::start(user, ""), json!({ "labels": { "team": "a" } }));
        let [login, other] = ["job", "other"].map(|name| daemon.login(name, &labelled(json!({ "team": "a" }))));
        daemon.push("other", &labelled(json!({ "team": "b" })));
        daemon.ok("POST", "/v1/halt", &halt);
        for labels in [json!({ "team": "b" }), json!({})] {
            assert!(daemon.push("job", &labelled(labels))["notes"].to_string().contains("halt --label team=a"));
            assert_eq!([daemon.outcome(&login), daemon.outcome(&other)], ["403 halted", "200"]);
        }
        daemon.end("KILL");
        let daemon = Daemon::start(user, "");
        assert_eq!(daemon.outcome(&login), "403 halted");
        user.ok("resume --label team=a");
        assert_eq!(daemon.outcome(&login), "200");
        daemon.ok("POST", "/v1/halt", &halt);
        assert_eq!(daemon.outcome(&login), "200");
    });
}

#[test]
fn a_stop_that_cannot_be_stored_holds_says_so_and_is_stored_later() {
    lab(|lab, user| {
        serve_banner(lab);
        small_disk(user);
        let daemon = Daemon::start(user, "");
        let names = ["routed", "typed", "killed", "spared"];
        let logins = names.map(|name| daemon.login(name, &labelled(json!({}))));
        let mut tunnels = logins.each_ref().map(|login| daemon.hold_tunnel(login));
        user.execute(FILL);
        for (route, run) in [("/v1/halt", "routed"), ("/v1/kill", "killed")] {
            let (status, answer) = daemon.call("POST", route, &json!({ "run": run }));
            assert!(status == 503 && answer.to_string().contains("not stored yet"), "{status} {answer}");
        }
        user.doorward("halt --run typed").fails(2, &["not stored"]);
        assert_eq!(tunnels.each_mut().map(|tunnel| tunnel.is_open()), [false, false, false, true]);
        user.outside("rm $DOORWARD_HOME/filler");
        eventually(|| user.read("~/doorward/halts.json").is_some_and(|halts| halts.contains("typed")));
        eventually(|| daemon.call("PUT", "/v1/runs/killed", &labelled(json!({}))).0 == 409);
        daemon.end("KILL");
        let daemon = Daemon::start(user, "");
        assert_eq!(logins.map(|login| daemon.outcome(&login)), ["403 halted", "403 halted", "403 halted", "200"]);
    });
}

#[test]
fn neither_idle_clients_nor_a_suspended_daemon_hold_up_a_kill() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let login = daemon.login("job", &labelled(json!({})));
        let _idle = flood(user, "idle");
        assert_eq!(daemon.outcome(&login), "200");
        daemon.signal("STOP");
        user.doorward("halt --run job").fails(2, &["not confirmed", "does not answer"]);
        user.ok("kill job");
        assert_eq!(daemon.get("/v1/runs/job")["state"], "killed");
    });
}

#[test]
fn only_anonymous_clients_themselves_can_pull_their_switch() {
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "kill = { on = ['refusal-burst'], burst = 3 }\nlimits.idle = '1ms'");
        let daemon = Daemon::start(user, "--allow allowed.test");
        assert_eq!([(); 4].map(|()| daemon.outcome("stale:login")), ["407 unauthenticated"; 4]);
        assert!(daemon.outcome("") == "200" && daemon.log().contains("never the clients without credentials"));
        eventually(|| daemon.probe("", "http://denied.test/") == "403 halted");
        assert_eq!(
            daemon.ok("POST", "/v1/resume", &json!({ "all": true }))["notes"],
            json!(["anonymous is still killed"])
        );
    });
}

#[test]
fn revocations_and_live_rules_reach_pushed_runs_and_are_stored() {
    lab(|_, user| {
        user.write("~/doorward/bundles/lab.toml", "bundles.lab.network.allow = ['allowed.test']");
        let daemon = Daemon::start(user, "");
        let body = json!({ "policy": { "use": ["lab"] } });
        let (login, bundle) = (daemon.login("job", &body), json!({ "bundle": "lab" }));
        assert_eq!(daemon.ok("POST", "/v1/revoke", &bundle)["notes"], json!([]));
        assert_eq!(daemon.outcome(&login), "403 denied");
        user.ok("restore lab");
        assert_eq!(daemon.outcome(&login), "200");
        user.ok("revoke lab");
        assert_eq!(daemon.outcome(&login), "403 denied");
        daemon.ok("POST", "/v1/restore", &bundle);
        assert_eq!(daemon.outcome(&login), "200");

        assert!(user.ok("ps").contains("job") && user.ok("status job").contains("allowed.test"));
        user.ok("deny allowed.test --run job");
        user.ok("allow neighbour.test --run job");
        user.ok("allow --private intranet.test --run job");
        user.ok("allow denied.test --run job --for 1ms");
        daemon.push("job", &body);
        daemon.end("KILL");
        let daemon = Daemon::start(user, "");
        let outcomes = ["allowed", "neighbour", "intranet", "denied"]
            .map(|host| daemon.probe(&login, &format!("http://{host}.test/")));
        assert_eq!(outcomes, ["403 denied", "200", "403 private-address", "403 not-listed"]);
        user.ok("deny --remove allowed.test --run job");
        assert_eq!(daemon.outcome(&login), "200");
        user.doorward("deny --remove allowed.test --run job").fails(2, &["neither a flag nor `--run`"]);
        user.doorward("exec job -- true").fails(125, &["a daemon's client"]);
        assert_eq!(user.ok("ps --all").matches(" job ").count(), 1, "its ended chain is no run of its own");
    });
}

/// Starts a request that must wait, and returns it with its question as `listing` shows it.
pub(super) fn ask(through: &Daemon, login: &str, listing: &Daemon) -> (prove::Live, Value) {
    let client =
        through.user.start(&format!("{PROBE} {} http://allowed.test/; echo ';'", through.proxy("http", login)));
    eventually(|| listing.get("/v1/runs/job/approvals") != json!([]));
    (client, listing.get("/v1/approvals")[0].clone())
}

#[test]
fn a_question_is_answered_by_route_or_command() {
    lab(|lab, user| {
        let daemon = Daemon::start(user, "");
        let login = daemon.login("job", &json!({ "policy": { "network": { "ask": ["allowed.test"] } } }));
        daemon.push("other", &allowing(&[]));
        let (mut client, question) = ask(&daemon, &login, &daemon);
        assert_eq!([&question["name"], &question["host"]], ["job", "allowed.test"]);
        assert_eq!(daemon.get("/v1/runs/other/approvals"), json!([]));
        let path = format!("/v1/approvals/{}", question["id"].as_str().unwrap());
        assert_eq!(daemon.call("POST", &path, &json!({ "answer": "maybe" })).0, 400);
        daemon.ok("POST", &path, &json!({ "answer": "reject", "by": "the duty operator" }));
        assert_eq!((client.until(";"), lab.connections()), ("403 approval-rejected".into(), vec![]));
        assert_eq!(daemon.call("POST", &path, &json!({ "answer": "approve" })).0, 404);
        assert_eq!(daemon.lines("job", "approval")[1]["by"], "the duty operator");

        let (mut client, question) = ask(&daemon, &login, &daemon);
        let id = question["id"].as_str().unwrap();
        user.doorward(&format!("approve {id} --always")).fails(2, &["push the rule"]);
        user.ok(&format!("approve {id} --for 1h"));
        assert_eq!(client.until(";"), "200");
        daemon.end("KILL");
        assert_eq!(Daemon::start(user, "").outcome(&login), "200");
    });
}

#[test]
fn the_console_is_served_behind_the_token_or_a_link_and_changes_no_file() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let login = daemon.login("job-7", &allowing(&["allowed.test"]));
        let id = daemon.get("/v1/runs/job-7")["run"].as_str().unwrap().to_owned();
        let browse = |more: &str, path: &str| {
            user.outside(&format!(
                "curl -s -b ~/jar -c ~/jar -o ~/page -w '%{{http_code}}' {more} 'localhost:7002{path}'"
            ))
        };
        assert_eq!(browse("", "/console"), "401");
        let link = daemon.ok("POST", "/v1/console", &Value::Null)["path"].as_str().unwrap().to_owned();
        assert_eq!(browse("", &link), "200");
        let key = user.outside(r#"sed -n 's/.*name="key" content="\(.*\)".*/\1/p' ~/page"#);
        assert_eq!(user.outside(&format!("curl -s -o /dev/null -w '%{{http_code}}' 'localhost:7002{link}'")), "401");
        for page in ["/console", &format!("/console/runs/{id}")] {
            assert!(browse("", page) == "200" && user.read("~/page").unwrap().contains("job-7"));
        }
        assert_eq!([browse("", "/console/egress"), browse("", "/v1/status")], ["200", "401"]);

        let post = |more: &str, path: &str| browse(&format!("-H 'Doorward-Key: {key}' {more}"), path);
        let halt = format!("-d halted=true -d run={id}");
        assert_eq!(post(&format!("{halt} -H 'Origin: http://denied.test'"), "/console/halt"), "403");
        assert_eq!(daemon.outcome(&login), "200");
        assert_eq!((post(&halt, "/console/halt"), daemon.outcome(&login)), ("200".into(), "403 halted".into()));
        let edit = "-d file=$DOORWARD_HOME/policy.toml -d mark=absent -d text=version=1";
        assert_eq!(
            [post(edit, "/console/egress"), post(&format!("{edit} -d save=true"), "/console/egress")],
            ["200", "403"]
        );
        assert!(
            user.read("~/page").unwrap().contains("changes no file") && !user.path("~/doorward/policy.toml").exists()
        );
    });
}
