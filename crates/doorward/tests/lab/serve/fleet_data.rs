//! What any node shows of the whole fleet, and how long it keeps that.

use prove::eventually;
use serde_json::{Value, json};

use super::models::{ask, pushing};
use super::{Daemon, labelled, lending, node, save_authority};
use crate::models::serve_models;
use crate::record::search::start_postgres;
use crate::{SECRET, lab, serve_banner};

#[test]
fn one_call_says_which_runs_sent_how_much_and_what_a_team_spent() {
    lab(|lab, user| {
        serve_models(lab);
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        save_authority(&one);
        for (name, team, calls) in [("small", "web", 1), ("large", "web", 2), ("other", "data", 4)] {
            let mut push = pushing("");
            (push["labels"], push["policy"]["network"]["allow"]) =
                (json!({ "team": team }), json!(["allowed.test", "neighbour.test"]));
            let login = one.login(name, &push);
            user.write("~/upload", vec![b'x'; 100_000]);
            for node in [&one, &two].into_iter().cycle().take(calls) {
                assert_eq!(ask(node, &login), "200");
                assert_eq!(node.probe(&login, "--data-binary @$HOME/upload http://neighbour.test/"), "200");
            }
        }
        let sums = |query: &str, field: &str, unit: f64| {
            let groups = two.get(&format!("'/v1/usage?{query}'"))["groups"].clone();
            let shown = |group: &Value| format!("{} {:.0}", group["key"], group[field].as_f64().unwrap() / unit);
            Vec::from_iter(groups.as_array().unwrap().iter().map(shown)).join(", ").replace('"', "")
        };
        eventually(|| sums("by=run&host=neighbour.test&since=7d", "sent", 1e5) == "other 4, large 2, small 1");
        assert_eq!(sums("by=label:team", "cost_usd", 0.01), "data 8, web 6");
        assert_eq!(sums("label=team=web", "cost_usd", 0.01), "lab-model 6");
        assert_eq!(sums("by=run&until=2020-01-01", "sent", 1.0), "");
        two.is_refused("GET", "/v1/usage?by=moon", &Value::Null, (400, "label:KEY"));
        two.is_refused("GET", "/v1/events?after=soon", &Value::Null, (400, "`next`"));

        let found = user.ok("log --host neighbour.test --label team=web");
        assert!(found.contains("small") && found.contains("large") && !found.contains("other"), "{found}");
        let names = Vec::from_iter(
            one.all_events().into_iter().filter(|it| it["kind"] == "model").map(|it| it["name"].clone()),
        );
        assert_eq!(names.iter().filter(|name| *name == "other").count(), 4);
    });
}

#[test]
fn a_node_that_never_served_a_run_lists_it_once_counts_it_and_kills_it() {
    lab(|lab, user| {
        serve_banner(lab);
        let _database = start_postgres(lab, user);
        let [one, two, three] = [1, 2, 3].map(|number| node(user, number));
        let login = one.login("job", &labelled(json!({ "team": "a" })));
        assert_eq!([&one, &two].map(|node| node.probe(&login, "http://denied.test/")), ["403 not-listed"; 2]);
        one.end("TERM");
        let one = node(user, 1);
        let mut tunnels = [&one, &two].map(|node| node.hold_tunnel(&login));
        for node in [&one, &two, &three] {
            eventually(|| {
                let status = node.get("/v1/runs/job");
                (&status["refusals"][0]["count"], &status["connections"]) == (&json!(2), &json!(2))
            });
            assert_eq!(node.user.ok("ps").matches("job").count(), 1);
            assert!(node.user.ok("status job").contains("enforced"));
        }
        three.user.ok("kill job");
        eventually(|| !tunnels.iter_mut().any(|tunnel| tunnel.is_open()));
        assert_eq!(two.get("/v1/runs/job")["state"], "killed");

        one.push("gone", &labelled(json!({})));
        one.delete("gone");
        let (listed, status) = (three.user.ok("ps --all"), three.user.ok("status gone"));
        assert!(["job", "gone"].map(|name| listed.matches(name).count()) == [1, 1], "{listed}");
        assert!(status.contains("deleted"), "{status}");
    });
}

#[test]
fn retention_removes_an_old_run_from_every_node_and_from_the_database() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        [1, 2].iter().for_each(|number| _ = user.write(&format!("~/node-{number}/policy.toml"), "record.keep = '2s'"));
        let (one, two) = (node(user, 1), node(user, 2));
        let logins = ["obsolete", "current"].map(|name| one.login(name, &labelled(json!({}))));
        logins.iter().for_each(|login| assert_eq!([one.outcome(login), two.outcome(login)], ["200"; 2]));
        let chains = |name: &str| {
            user.execute(&format!("head -qn 1 ~/node-*/runs/*/record.jsonl | grep -c '\"{name}\"'"))
                .out
                .trim()
                .to_owned()
        };
        let lines = |name: &str| two.all_events().iter().filter(|event| event["name"] == name).count();
        eventually(|| lines("obsolete") > 0 && chains("obsolete") == "2");
        one.delete("obsolete");
        eventually(|| lines("obsolete") == 0 && chains("obsolete") == "0");
        two.is_refused("GET", "/v1/runs/obsolete/record", &Value::Null, (404, "no run"));
        assert!(!two.get("/v1/usage?by=run").to_string().contains("obsolete"));
        assert!(chains("current") == "2" && lines("current") > 0 && two.outcome(&logins[1]) == "200");
        for node in [one, two] {
            let own = node.user.clone();
            node.end("TERM");
            // The run that goes on is not sealed yet.
            assert_eq!(own.doorward("verify").status, 3);
        }
    });
}

#[test]
fn a_pushs_answer_is_all_that_a_client_needs() {
    lab(|lab, user| {
        let daemon = Daemon::start(user, "");
        let mut push = lending(SECRET);
        (push["trust_path"], push["policy"]["network"]["allow"]) =
            (json!(user.path("~/trust.pem")), json!(["allowed.test", "neighbour.test"]));
        let answer = daemon.push("job", &push);
        assert!(!answer.to_string().contains(SECRET));
        user.write("~/trust.pem", answer["trust_bundle"].as_str().unwrap());
        let variables =
            answer["environment"].as_object().unwrap().iter().map(|(name, value)| format!("{name}={value} "));
        let client = format!("env -i PATH=$PATH {}", String::from_iter(variables));
        for program in [
            "curl -fs https://allowed.test/",
            "wget -qO- --ca-certificate ~/trust.pem https://allowed.test/",
            "python3 -c 'import urllib.request as it; print(it.urlopen(\"https://allowed.test/\").read().decode())'",
        ] {
            lab.forget();
            assert_eq!(user.outside(&format!("{client} {program}")), "hello");
            assert_eq!(lab.requests()[0].header("authorization"), Some(format!("Bearer {SECRET}")));
        }
        // This host is not inspected, so its own authority must be in the bundle too.
        assert_eq!(user.outside(&format!("{client} curl -fs --capath /none https://neighbour.test/")), "hello");
    });
}

#[test]
fn the_dashboard_asks_for_every_metric_and_for_no_other() {
    lab(|lab, user| {
        serve_models(lab);
        let daemon = Daemon::start(user, "");
        save_authority(&daemon);
        assert_eq!(ask(&daemon, &daemon.login("job", &pushing(""))), "200");
        user.write("metrics", daemon.get("/metrics").as_str().unwrap());
        user.write("grafana.json", include_str!("../../../../../deploy/grafana.json"));
        let script = r#"
import json, re
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
labels = {sample.name: set(sample.labels) for family in parse(open("metrics").read()) for sample in family.samples}
asked = set()
for panel in json.load(open("grafana.json"))["panels"]:
    for target in panel["targets"]:
        names = re.findall(r"doorward_\w+", target["expr"])
        used = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", target["expr"]))) + re.findall(r"(\w+)(?:=|!=|=~)\"", target["expr"])
        assert all(set(used) - {"instance"} <= labels[name] for name in names), target
        asked.update(names)
print(sorted(asked ^ set(labels)))"#;
        user.write("check.py", script);
        assert_eq!(user.outside("python3 check.py"), "[]");
    });
}
