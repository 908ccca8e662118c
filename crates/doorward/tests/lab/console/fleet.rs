//! The daemon's console in Chromium.

use prove::{PROBE, eventually};
use serde_json::{Value, json};

use super::browser::Browser;
use crate::lab;
use crate::record::search::start_postgres;
use crate::serve::{Caller, Daemon, labelled, node};

const ROWS: &str = "#runs tr:has(.label) td:is(:nth-child(1), :nth-child(2))";

fn link(caller: &Caller) -> String {
    format!(
        "http://127.0.0.1:{}{}",
        caller.port + 2,
        caller.ok("POST", "/v1/console", &Value::Null)["path"].as_str().unwrap()
    )
}

fn log_in(browser: &Browser, caller: &Caller) {
    browser.go(&link(caller));
    browser.sees("main", "Live runs");
}

#[test]
fn either_node_shows_each_run_once_and_as_the_routes_do() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let login = one.login("job", &labelled(json!({ "team": "old" })));
        let browser = Browser::open(user, &link(&two));
        browser.lists(ROWS, &["job team=old", "enforced"]);
        one.push("job", &labelled(json!({ "team": "new" })));
        browser.lists(ROWS, &["job team=new", "enforced"]);
        assert_eq!([&one, &two].map(|node| node.probe(&login, "http://denied.test/")), ["403 not-listed"; 2]);
        one.is_refused("PUT", "/v1/runs/job", &json!({ "policy": { "netwrk": {} } }), (400, "netwrk"));
        browser.lists(ROWS, &["job team=new", "policy-invalid"]);
        one.push("job", &labelled(json!({ "team": "new" })));

        two.end("TERM");
        let two = node(user, 2);
        log_in(&browser, &two);
        browser.lists(ROWS, &["job team=new", "enforced"]);
        browser.visit(&format!("/runs/{}", one.get("/v1/runs/job")["run"].as_str().unwrap()));
        browser.sees("#heading", "enforced");
        browser.lists("#hosts tbody :is(code, .refused)", &["denied.test:80", "2"]);
        browser.click("[data-opens=allow]");
        browser.lists("#lasts button", &["For this run", "15 min", "Cancel"]);
        browser.click("#for-run");
        eventually(|| one.probe(&login, "http://denied.test/") == "200");
        browser.sees("#toasts", "allowed denied.test");
        browser.value("scrollTo(0, 0)");
        browser.click("#heading [name=halted]");
        eventually(|| one.outcome(&login) == "403 halted");
    });
}

#[test]
fn it_offers_no_edit_of_a_file_and_only_what_a_tokens_role_and_labels_allow() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let policy = json!({ "network": { "ask": ["allowed.test"], "deny": ["denied.test"] } });
        let _clients = ["web", "data"].map(|team| {
            let login = daemon.login(&format!("of-{team}"), &json!({ "policy": policy, "labels": { "team": team } }));
            ["denied", "neighbour"].iter().for_each(|host| _ = daemon.probe(&login, &format!("http://{host}.test/")));
            user.start(&format!("{PROBE} -m 600 {} http://allowed.test/", daemon.proxy("http", &login)))
        });
        let browser = Browser::open(user, &link(&daemon));
        browser.lists("#runs td a", &["of-data", "of-web", "anonymous"]);
        browser.visit("/egress");
        assert_eq!(browser.value("save.hidden && !save.checkVisibility()"), true);

        let answers = ["Approve once", "15 min", "1 hour", "Reject"];
        let operates = [&["Halt all", "Halt", "Kill"][..], &answers, &["Allow this"]].concat();
        let post = |path: &str, body: &str| {
            let request = format!(
                "{{ method: 'POST', headers: {{ 'Doorward-Key': localStorage.getItem('key') }}, body: new URLSearchParams('{body}') }}"
            );
            browser.value(&format!("fetch('/console{path}', {request}).then(it => it.status)"))
        };
        for (role, buttons, halts) in
            [("viewer", &[][..], 403), ("approver", &answers, 403), ("operator", &operates, 200)]
        {
            log_in(&browser, &daemon.acting_as(&format!("{role} --role {role} --label team=web")));
            browser.lists("#runs td a", &["of-web"]);
            browser.lists("#top nav a", &["Runs", "Approvals 1", "Spending"]);
            browser.visit("/runs/of-web");
            browser.sees("#rows", "neighbour.test");
            browser.lists(":is(#top, #summary, #rows) :is(button, .button)", buttons);
            for path in
                ["/runs/of-data", "/runs/of-data/evidence", "/runs/of-data/transcript", "/egress", "/protection"]
            {
                let status = browser.value(&format!("fetch('/console{path}').then(it => it.status)"));
                assert_eq!(status, if path.starts_with("/runs") { 404 } else { 403 }, "{role} {path}");
            }
            assert_ne!(post("/runs/of-data/kill", ""), 200);
            assert_eq!(post("/halt", "run=all&halted=true"), halts);
        }
        let states = ["of-web", "of-data"].map(|name| daemon.get(&format!("/v1/runs/{name}"))["state"].clone());
        assert_eq!(states, ["halted", "enforced"]);
    });
}
