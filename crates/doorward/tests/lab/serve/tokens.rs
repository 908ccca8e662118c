//! Who may call the routes, and the record of who did.

use prove::eventually;
use serde_json::{Value, json};

use super::control::ask;
use super::{Caller, Daemon, labelled, lending, node};
use crate::record::search::start_postgres;
use crate::{SECRET, lab};

const ROLES: [&str; 4] = ["viewer", "approver", "operator", "admin"];
const NOTHING: &Value = &Value::Null;

/// The manual's table: the least role, whether a token with labels may, the method and the path.
fn routes_in_the_manual() -> Vec<(usize, bool, &'static str, &'static str)> {
    let rows = include_str!("../../../../../docs/serve.md").lines().filter_map(|row| {
        let mut cells = row.split('|').skip(1).map(str::trim);
        let (role, routes) = cells.next().zip(cells.next())?;
        let least = ROLES.iter().position(|known| *known == role.trim_end_matches('*'))?;
        let routes = routes.split(", ").filter_map(|route| route.trim_matches('`').split_once(' '));
        Some(routes.map(move |(method, path)| (least, !role.ends_with('*'), method, path)))
    });
    rows.flatten().collect()
}

#[test]
fn every_route_answers_every_role_as_the_manuals_table_says() {
    lab(|_, user| {
        let (daemon, routes) = (Daemon::start(user, ""), routes_in_the_manual());
        let described = daemon.get("/v1/openapi.yaml").as_str().unwrap().matches("operationId:").count();
        assert_eq!(routes.len(), described - 1, "the table has all but /healthz");
        let push = json!({ "policy": { "network": { "ask": ["allowed.test"] } }, "labels": { "team": "a" } });
        for (rank, role) in ROLES.into_iter().enumerate() {
            for labels in ["", "--label team=a"] {
                let caller = daemon.acting_as(&format!("{role}-{} --role {role} {labels}", labels.len()));
                let (_client, question) = ask(&daemon, &daemon.login("job", &push), &daemon);
                for &(least, with_labels, method, route) in &routes {
                    let body = match (method, route) {
                        ("PUT", _) => push.clone(),
                        ("POST", "/v1/approvals/ID") => json!({ "answer": "reject" }),
                        ("POST", "/v1/halt" | "/v1/resume" | "/v1/kill") => json!({ "run": "job" }),
                        ("POST", "/v1/revoke" | "/v1/restore") => json!({ "bundle": "npm" }),
                        ("POST", "/v1/tokens") => json!({ "name": "job", "role": "viewer" }),
                        _ => Value::Null,
                    };
                    let path = route.replace("NAME", "job").replace("ID", question["id"].as_str().unwrap());
                    match (rank >= least, with_labels || labels.is_empty()) {
                        (false, _) => caller.is_refused(method, &path, &body, (403, &format!("role {}", ROLES[least]))),
                        (_, false) => caller.is_refused(method, &path, &body, (403, "a token without labels")),
                        _ => _ = caller.ok(method, &path, &body),
                    }
                }
                daemon.call("DELETE", "/v1/runs/job", NOTHING);
            }
        }
    });
}

#[test]
fn the_runs_of_others_do_not_exist_for_a_token_with_labels() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "--allow allowed.test");
        let web = daemon.acting_as("web --role operator --label team=web");
        let mut theirs = lending(SECRET);
        (theirs["labels"], theirs["policy"]["network"]["ask"]) = (json!({ "team": "data" }), json!(["neighbour.test"]));
        let (theirs, ours) = (daemon.login("theirs", &theirs), web.login("ours", &labelled(json!({ "team": "web" }))));
        assert_eq!([&theirs, &ours, ""].map(|login| daemon.outcome(login)), ["200"; 3]);
        let _asking = user.start(&format!("curl {} http://neighbour.test/", daemon.proxy("http", &theirs)));
        eventually(|| daemon.get("/v1/approvals") != json!([]));
        daemon.ok("POST", "/v1/halt", &json!({ "run": "theirs-to-come" }));

        let id = daemon.get("/v1/runs/theirs")["run"].as_str().unwrap().to_owned();
        for run in ["theirs", &id, "anonymous"] {
            for more in ["", "/record", "/evidence", "/approvals"] {
                web.is_refused("GET", &format!("/v1/runs/{run}{more}"), NOTHING, (404, "there is no run"));
            }
            web.is_refused("DELETE", &format!("/v1/runs/{run}"), NOTHING, (404, "there is no run"));
            web.is_refused("POST", &format!("/v1/runs/{run}/token"), NOTHING, (404, "there is no run"));
            for route in ["/v1/halt", "/v1/resume", "/v1/kill"] {
                web.is_refused("POST", route, &json!({ "run": run }), (404, "there is no run"));
            }
        }
        let question = format!("/v1/approvals/{}", daemon.get("/v1/approvals")[0]["id"].as_str().unwrap());
        assert_eq!(web.call("POST", &question, &json!({ "answer": "approve" })).0, 404);
        for list in ["/v1/runs", "/v1/status", "/v1/events", "/v1/usage?by=run", "/v1/approvals"] {
            eventually(|| daemon.get(list).to_string().contains("theirs"));
            let seen = web.get(list).to_string();
            assert!(!["theirs", &id, "\"data\"", "\"operator\""].iter().any(|it| seen.contains(it)), "{list}: {seen}");
            eventually(|| list == "/v1/approvals" || web.get(list).to_string().contains("ours"));
        }

        web.is_refused("PUT", "/v1/runs/theirs", &labelled(json!({ "team": "web" })), (404, ""));
        for (name, labels) in [("ours", json!({ "team": "data" })), ("ours", json!({})), ("new", json!({}))] {
            web.is_refused("PUT", &format!("/v1/runs/{name}"), &labelled(labels), (403, "team=web"));
        }
        web.is_refused("PUT", "/v1/runs/theirs", &json!("no JSON"), (404, ""));
        web.push("ours", &labelled(json!({ "team": "web", "site": "x" })));
        assert_eq!(web.ok("POST", "/v1/kill", &json!({ "all": true }))["runs"], json!(["ours"]));
        assert_eq!([&theirs, &ours, ""].map(|login| daemon.outcome(login)), ["200", "403 halted", "200"]);
    });
}

#[test]
fn a_halt_is_lifted_only_by_a_token_as_wide_as_the_one_that_set_it() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let team = daemon.acting_as("team --role operator --label team=web");
        let site = daemon.acting_as("site --role operator --label team=web --label site=x");
        let job = daemon.login("job", &labelled(json!({ "team": "web", "site": "x" })));
        let other = daemon.login("other", &labelled(json!({ "team": "data", "site": "x" })));
        for selector in [json!({ "run": "job" }), json!({ "labels": { "site": "x" } }), json!({ "all": true })] {
            for (wide, narrow) in [(&*daemon, &team), (&team, &site)] {
                wide.ok("POST", "/v1/halt", &selector);
                assert!(wide.token() == daemon.token() || daemon.outcome(&other) == "200", "{selector}");
                narrow.is_refused("POST", "/v1/resume", &selector, (403, "as wide as"));
                // Nor by making it its own first, nor by a push.
                narrow.ok("POST", "/v1/halt", &selector);
                narrow.ok("POST", "/v1/resume", &selector);
                narrow.push("job", &labelled(json!({ "team": "web", "site": "x" })));
                assert_eq!(daemon.outcome(&job), "403 halted", "{selector}");
                narrow.ok("POST", "/v1/halt", &selector);
                wide.ok("POST", "/v1/resume", &json!({ "all": true }));
                assert_eq!(daemon.outcome(&job), "200", "{selector}");
            }
        }
    });
}

#[test]
fn a_token_is_stored_as_a_hash_and_stops_on_every_node_when_it_expires_or_is_revoked() {
    lab(|lab, user| {
        let _database = start_postgres(lab, user);
        let (one, two) = (node(user, 1), node(user, 2));
        let (kept, brief) =
            (one.acting_as("kept --role viewer"), one.acting_as("brief --role admin --label team=a --expires 1s"));
        let elsewhere = two.with_token(kept.token());
        let link = elsewhere.ok("POST", "/v1/console", NOTHING)["path"].as_str().unwrap().to_owned();
        let console = |path: &str| {
            user.outside(&format!("curl -s -b ~/jar -c ~/jar -o /dev/null -w '%{{http_code}}' '127.0.0.1:7022{path}'"))
        };
        assert_eq!([console(&link), console("/console")], ["200"; 2]);
        let stored = user.outside("$(ls /usr/lib/postgresql/*/bin/pg_dump | tail -n 1) -h ~ -U lab postgres");
        let listed = user.ok("token list");
        assert!([&stored, &listed].iter().all(|text| text.contains("kept") && !text.contains(&kept.token()[4..])));
        user.doorward("token create kept --role admin").fails(2, &["already"]);

        user.ok("token revoke kept");
        [&kept, &elsewhere].iter().for_each(|it| it.is_refused("GET", "/v1/runs", NOTHING, (401, "revoked")));
        assert_eq!(console("/console"), "401");
        user.doorward("token revoke kept").fails(2, &["no token kept"]);
        eventually(|| brief.call("GET", "/v1/runs", NOTHING).0 != 200);
        two.with_token(brief.token()).is_refused("GET", "/v1/runs", NOTHING, (401, "expired"));
    });
}

/// Each as `by via action target refused`.
pub(super) fn operator_lines(caller: &Caller) -> Vec<String> {
    let shown = |line: &str| {
        let line: Value = serde_json::from_str(line).unwrap();
        let fields = ["by", "via", "action", "target", "refused"].map(|key| &line[key]).into_iter();
        Vec::from_iter(fields.filter(|it| !it.is_null()).map(|it| it.to_string().replace('"', ""))).join(" ")
    };
    caller.user.ok("log --kind operator --json").lines().map(shown).collect()
}

#[test]
fn every_change_and_every_refused_call_is_in_a_chain_that_verifies() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let (ops, ana) = (daemon.acting_as("ops --role operator"), daemon.acting_as("ana --role approver"));
        let push = json!({ "policy": { "network": { "ask": ["allowed.test"] } } });
        let (login, _) = (ops.login("job", &push), ops.push("job", &push));
        let (mut client, question) = ask(&daemon, &login, &daemon);
        let answer = json!({ "answer": "approve", "by": "somebody else" });
        ana.ok("POST", &format!("/v1/approvals/{}", question["id"].as_str().unwrap()), &answer);
        assert_eq!(client.until(";"), "200");
        assert_eq!(daemon.lines("job", "approval").last().unwrap()["by"], "ana");
        ana.is_refused("POST", "/v1/halt", &json!({ "all": true }), (403, "role operator"));
        ops.ok("POST", "/v1/halt", &json!({ "run": "job" }));
        user.ok("resume --run job");
        eventually(|| daemon.get("/v1/runs/job")["state"] == "enforced");
        ops.ok("POST", "/v1/runs/job/token", NOTHING);
        ops.delete("job");
        user.outside(&format!("{} > /dev/null", daemon.with_token("wrong").curl("/v1/runs/[1-2000]")));
        let caller = daemon.with_token("");
        daemon.end("TERM");

        let lines = operator_lines(&caller);
        let wanted = [
            "lab command line token.create ops",
            "lab command line token.create ana",
            "ops routes push job",
            "ana routes answer job",
            "ana routes halt /v1/halt 403",
            "ops routes halt job",
            "lab command line resume job",
            "ops routes rotate job",
            "ops routes delete job",
            "unknown routes read /v1/runs/{name} 401",
        ];
        assert!(lines[..wanted.len()] == wanted && lines.len() < 100, "{lines:#?}");
        let chain = user.ok("log --kind operator --json | jq -r .run | sort -u");
        assert!(user.ok(&format!("verify {chain}")).contains("intact"));
        user.outside(&format!("sed -i 's/\"by\":\"ops\"/\"by\":\"ana\"/' $DOORWARD_HOME/runs/{chain}/record.jsonl"));
        assert!(user.doorward(&format!("verify {chain}")).out.contains("broken at line"));
    });
}

#[test]
fn a_token_with_labels_gets_round_nothing_by_ids_or_by_the_daemons_own_labels() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let team = daemon.acting_as("team --role operator --label team=web");
        let site = daemon.acting_as("site --role operator --label team=web --label site=x");
        let push = labelled(json!({ "team": "web", "site": "x", "env": "prod" }));
        let (theirs, _) = (daemon.push("theirs", &labelled(json!({}))), site.push("job", &push));
        site.is_refused("PUT", &format!("/v1/runs/{}", theirs["run"].as_str().unwrap()), &push, (400, "a run's id"));

        daemon.ok("POST", "/v1/revoke", &json!({ "bundle": "internal" }));
        for env in ["prod", "staging"] {
            daemon.ok("POST", "/v1/halt", &json!({ "labels": { "env": env } }));
        }
        let halts = site.get("/v1/status")["halts"].clone();
        assert_eq!((&halts["labels"], &halts["revoked"]), (&json!([{ "env": "prod" }]), &json!([])));
        site.is_refused("POST", "/v1/halt", &json!({ "labels": { "a=b": "c" } }), (400, "do not fit"));
        daemon.ok("POST", "/v1/resume", &json!({ "all": true }));

        team.ok("POST", "/v1/halt", &json!({ "run": "job" }));
        site.is_refused("DELETE", "/v1/runs/job", NOTHING, (403, "a wider token has halted"));
        team.ok("POST", "/v1/resume", &json!({ "run": "job" }));
        site.delete("job");

        daemon.acting_as("own --role viewer --label user=lab").is_refused(
            "GET",
            "/v1/runs",
            NOTHING,
            (403, "every run"),
        );
        assert_eq!(daemon.acting_as("ana --role viewer --label user=ana").get("/v1/runs"), json!([]));
    });
}

#[test]
fn a_team_reads_the_lines_of_the_time_when_a_run_was_its_own() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let tokens = ["web", "data"].map(|team| {
            let login = daemon.login("job", &labelled(json!({ "team": team })));
            assert_eq!(daemon.probe(&login, &format!("http://of-{team}.test/")), "403 not-listed");
            daemon.acting_as(&format!("{team} --role viewer --label team={team}"))
        });
        daemon.delete("job");
        let hosts = |caller: &Caller| {
            let events = caller.all_events();
            Vec::from_iter(events.iter().filter_map(|event| Some(event["host"].as_str()?.to_owned()))).join(" ")
        };
        assert_eq!(tokens.each_ref().map(hosts), ["of-web.test", "of-data.test"]);
        // The index is only a copy of the records.
        user.outside("rm $DOORWARD_HOME/index.sqlite*");
        assert_eq!(hosts(&daemon), "of-web.test of-data.test");
    });
}

#[test]
fn the_console_records_what_it_refuses() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        daemon.push("theirs", &labelled(json!({ "team": "data" })));
        let web = daemon.acting_as("web --role viewer --label team=web");
        web.get("/console");
        web.is_refused("GET", "/console/runs/theirs", NOTHING, (404, "no run"));
        let caller = daemon.with_token("");
        daemon.end("TERM");
        let lines = Vec::from_iter(operator_lines(&caller).into_iter().filter(|line| line.starts_with("web")));
        assert_eq!(lines, ["web console read /console/runs/theirs 404"]);
    });
}
