//! What a daemon's clients spend on models.

use prove::eventually;
use serde_json::{Value, json};

use super::nodes::node;
use super::{Daemon, save_authority};
use crate::lab;
use crate::models::{POLICY, long_call, serve_models};
use crate::record::search::start_postgres;

const SPENT: &str = "403 budget-spent";

pub(super) fn pushing(more: &str) -> Value {
    json!({ "policy": json!(policy::load("", format!("{POLICY}{more}").as_bytes()).ok().unwrap().document.normal()) })
}

pub(super) fn ask(daemon: &Daemon, login: &str) -> String {
    daemon.probe(login, &format!("--cacert ~/ca.pem {}", long_call()))
}

#[test]
fn a_clients_limit_outlasts_a_restart_and_shows_in_its_status_and_the_metrics() {
    lab(|lab, user| {
        serve_models(lab);
        let daemon = Daemon::start(user, "");
        save_authority(&daemon);
        let login = daemon.login("job", &pushing("limits.cost = '$0.03'"));
        assert_eq!([(); 3].map(|()| ask(&daemon, &login)), ["200", "200", SPENT]);
        let metrics = daemon.get("/metrics");
        let lines = ["doorward_model_cost_usd_total 0.04", "doorward_model_tokens_total{direction=\"output\"} 400"];
        assert!(lines.iter().all(|line| metrics.as_str().unwrap().contains(line)), "{metrics}");
        daemon.end("KILL");

        let daemon = Daemon::start(user, "");
        assert_eq!(ask(&daemon, &login), SPENT);
        assert_eq!(daemon.get("/v1/runs/job")["spent"], json!({ "cost_usd": 0.04, "tokens": 2400 }));
        user.ok("budget job 0.05");
        assert_eq!([(); 2].map(|()| ask(&daemon, &login)), ["200", SPENT]);
        assert!(user.ok("usage job").contains("$0.06"));
    });
}

#[test]
fn nodes_share_a_runs_limit_and_a_fleets_budget() {
    lab(|lab, user| {
        serve_models(lab);
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        save_authority(&one);
        let push = pushing("limits.cost = '$0.03'\nbudgets.all = { cost = '$0.05', per = 'month' }");
        let [first, second] = ["first", "second"].map(|name| one.login(name, &push));
        let calls = [(&one, &first), (&two, &first), (&one, &first), (&two, &second), (&one, &second)];
        assert_eq!(calls.map(|(node, login)| ask(node, login)), ["200", "200", SPENT, "200", SPENT]);
        eventually(|| two.get("/v1/runs/first")["spent"]["cost_usd"] == 0.04);
    });
}

#[test]
fn calls_go_by_a_nodes_share_while_the_budgets_are_locked_and_another_node_gets_what_is_unused() {
    lab(|lab, user| {
        serve_models(lab);
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        save_authority(&one);
        let login = one.login("job", &pushing("limits.cost = '$0.19'"));
        assert_eq!(ask(&one, &login), "200");
        eventually(|| two.get("/v1/runs/job")["spent"]["cost_usd"] == 0.02);

        let mut locker = user.start("exec psql -qAt -h ~ -U lab postgres");
        locker.send("BEGIN; LOCK doorward_spent, doorward_held; SELECT 'locked';");
        locker.until("locked");
        assert_eq!(ask(&one, &login), "200");
        locker.finish();
        assert_eq!([(); 8].map(|()| ask(&two, &login)), ["200"; 8]);
        assert_eq!([&two, &one].map(|node| ask(node, &login)), [SPENT; 2]);
    });
}
