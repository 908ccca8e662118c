//! What a push does, and what it cannot do.

use prove::{LabUser, eventually};
use serde_json::{Value, json};

use super::{Daemon, allowing, authorization_seen, labelled, lending, save_authority};
use crate::{SECRET, lab, serve_banner};

#[test]
fn an_unchanged_push_costs_nothing_and_a_changed_one_reaches_only_that_runs_connections() {
    lab(|lab, user| {
        serve_banner(lab);
        let daemon = Daemon::start(user, "");
        let first = daemon.push("job", &allowing(&["allowed.test:22", "neighbour.test"]));
        let login = format!("job:{}", first["token"].as_str().unwrap());
        let mut tunnels = [&login, &daemon.login("other", &labelled(json!({})))].map(|login| daemon.hold_tunnel(login));
        let revision = || {
            user.outside("python3 -c 'import sqlite3; print(*sqlite3.connect(\"../doorward/daemon.sqlite\").execute(\"select * from doorward_revision\"))'")
        };

        let before = revision();
        for same in [
            allowing(&["Neighbour.test.", "allowed.test:22", "neighbour.test"]),
            json!({ "policy": "network.allow = ['neighbour.test', 'allowed.test:22']" }),
        ] {
            let again = daemon.push("job", &same);
            assert_eq!(
                [&again["reason"], &again["token"], &again["policy"]],
                [&json!("unchanged"), &first["token"], &first["policy"]]
            );
        }
        assert_eq!((revision(), daemon.lines("job", "policy").len()), (before, 1));

        assert_eq!(daemon.push("job", &allowing(&["allowed.test:22"]))["reason"], "policy-changed");
        assert!(tunnels[0].is_open());
        let last = daemon.push("job", &allowing(&["allowed.test"]));
        assert_eq!(tunnels.each_mut().map(|tunnel| tunnel.is_open()), [false, true]);
        assert_eq!(
            (daemon.last_refusal("job")["reason"].clone(), daemon.outcome(&login)),
            (json!("not-listed"), "200".into())
        );
        let recorded = daemon.lines("job", "policy").pop().unwrap();
        assert_eq!(
            [&recorded["policy"], &recorded["generation"], &last["generation"]],
            [&last["policy"], &json!(3), &json!(3)]
        );
    });
}

#[test]
fn a_bad_push_closes_its_run_until_a_good_one_comes() {
    lab(|lab, user| {
        serve_banner(lab);
        let daemon = Daemon::start(user, "--label site=lab");
        let good = labelled(json!({}));
        let [login, other] = ["job", "other"].map(|name| daemon.login(name, &good));
        let holding = |policy: Value| json!({ "policy": policy });
        let from =
            |source: Value| holding(json!({ "credentials": { "x": { "from": source, "to": ["allowed.test"] } } }));
        let mut tunnel = daemon.hold_tunnel(&login);
        for (body, words) in [
            (holding(json!({ "netwrk": {} })), "netwrk"),
            (allowing(&["*"]), "unlisted"),
            (holding(json!({ "use": ["nmp"] })), "npm"),
            (holding(json!({ "files": { "write": [] } })), "cannot hold `files`"),
            (holding(json!({ "guard": { "approval_hook": ["touch", "ran"] } })), "cannot hold `guard.approval_hook`"),
            (holding(json!({ "record": { "witness": ["https://denied.test/"] } })), "cannot hold `record`"),
            (holding(json!({ "bundles": { "mine": {} } })), "cannot hold `bundles`"),
            (from(json!({ "command": ["touch", "ran"] })), "daemon's machine"),
            (from(json!({ "env": "HOME" })), "daemon's machine"),
            (from(json!({ "file": "/etc/hosts" })), "daemon's machine"),
            (from(json!({ "pushed": "absent" })), "was not given"),
            (lending("two\nlines"), "one line"),
            (json!({ "policy": {}, "secrets": SECRET }), "not a map"),
            (json!({ "policy": {}, "lables": {} }), "lables"),
            (json!({ "policy": [] }), "neither an object"),
            (labelled(json!({ "site": "other" })), "site=lab"),
            (json!(r#"{"policy": {"mode": "enforce", "mode": "dry-run"}}"#), "mode"),
            (json!("{\"policy\":"), "does not read"),
            (json!(" ".repeat(9 << 20)), "8 MiB"),
        ] {
            let (status, answer) = daemon.call("PUT", "/v1/runs/job", &body);
            let answer = answer.to_string();
            assert!(status == 400 && answer.contains(words) && !answer.contains(SECRET), "{words}: {status} {answer}");
            assert_eq!([daemon.outcome(&login), daemon.outcome(&other)], ["403 policy-invalid", "200"]);
            assert_eq!(daemon.push("job", &good)["reason"], "retry-after-failure");
        }
        assert!(daemon.outcome(&login) == "200" && !tunnel.is_open());

        for name in ["last", "anonymous", "a%3Ab", "-x"] {
            assert_eq!(daemon.call("PUT", &format!("/v1/runs/{name}"), &good).0, 400, "{name}");
        }
        assert_eq!(daemon.call("PUT", "/v1/runs/job", &allowing(&["*"])).0, 400);
        daemon.end("KILL");
        let daemon = Daemon::start(user, "");
        assert_eq!(
            (daemon.outcome(&login), daemon.get("/v1/runs/job")["state"].clone()),
            ("403 policy-invalid".into(), json!("policy-invalid"))
        );
    });
}

#[test]
fn the_daemons_settings_are_a_baseline_and_a_ceiling_chosen_by_labels() {
    lab(|_, user| {
        user.write(
            "~/doorward/policy.toml",
            "[[when]]\nlabels = { user = 'ci-*' }\nnetwork.allow = ['neighbour.test']",
        );
        let ceiling = "network.allow = ['allowed.test', 'neighbour.test']\n[[when]]\nlabels = { team = 'wide' }\nnetwork.allow = ['denied.test']";
        let daemon = Daemon::start(user, &format!("--ceiling {}", user.write("~/ceiling.toml", ceiling).display()));
        let push = |name: &str, labels: Value| {
            daemon.login(
                name,
                &json!({ "policy": allowing(&["allowed.test", "denied.test"])["policy"], "labels": labels }),
            )
        };
        let outcomes = |login: &str| {
            ["allowed", "neighbour", "denied"].map(|host| daemon.probe(login, &format!("http://{host}.test/")))
        };
        let login = push("job", json!({}));
        assert_eq!(outcomes(&login), ["200", "403 not-listed", "403 denied"]);
        assert_eq!(outcomes(&push("other", json!({ "user": "ci-7", "team": "wide" }))), ["200"; 3]);
        push("job", json!({ "team": "wide" }));
        assert_eq!(outcomes(&login), ["200", "403 not-listed", "200"]);
        assert!(user.ok("log --label team=wide --json").contains(daemon.get("/v1/runs/job")["run"].as_str().unwrap()));

        user.write("~/ceiling.toml", "network.deny = [");
        eventually(|| daemon.outcome(&login) == "403 policy-invalid");
        assert_eq!(daemon.call("PUT", "/v1/runs/job", &allowing(&[])).0, 503);
        user.write("~/ceiling.toml", "network.deny = ['denied.test']");
        eventually(|| outcomes(&login) == ["200", "403 not-listed", "403 denied"]);

        daemon.end("TERM");
        user.write("~/doorward/policy.toml", "kill.heartbeat = '1m'");
        user.doorward("serve --allow allowed.test").fails(2, &["`kill.heartbeat` cannot hold"]);
    });
}

#[test]
fn a_push_reaches_private_addresses_only_where_the_daemon_opens_them() {
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "bundles.inner.network.allow_private = ['machine.test:8080']");
        let daemon = Daemon::start(user, &format!("--ceiling {}", user.write("~/ceiling.toml", "").display()));
        let network = json!({ "allow": ["localhost:8080", "10.77.0.5"], "allow_private": ["intranet.test"], "unlisted": "allow" });
        let login = daemon.login("job", &json!({ "policy": { "use": ["inner"], "network": network } }));
        let urls = [
            "http://intranet.test/",
            "-d x http://intranet.test/",
            "http://10.77.0.5/",
            "http://localhost:8080/",
            "http://machine.test:8080/",
        ];
        let passing =
            || {
                urls.map(|url| daemon.probe(&login, url))
                    .map(|said| {
                        if said == "200" {
                            "yes"
                        } else {
                            said.strip_prefix("403 private-address").map_or("?", |_| "no")
                        }
                    })
                    .join(" ")
            };
        assert_eq!(passing(), "no no no no no");
        for (ceiling, wanted) in [
            (
                "network = { unlisted = 'allow', allow_private = ['GET intranet.test/**', 'machine.test:8080'] }",
                "yes no no no yes",
            ),
            ("network = { unlisted = 'allow', ask = ['10.77.0.5'], allow = ['localhost:8080'] }", "no no no yes no"),
        ] {
            user.write("~/ceiling.toml", ceiling);
            eventually(|| passing() == wanted);
        }
        user.write("~/ceiling.toml", "");
        user.write(
            "~/doorward/policy.toml",
            "use = ['inner']\nbundles.inner.network.allow_private = ['machine.test:8080']",
        );
        eventually(|| passing() == "no no no no yes");
    });
}

#[test]
fn a_pushed_secret_goes_to_its_host_and_nowhere_else() {
    lab(|lab, user| {
        user.set("LAB_KEY", "dummy-of-the-daemons-machine-0000");
        user.write(
            "~/doorward/bundles/lab.toml",
            "[bundles.lab]\nnetwork.allow = ['allowed.test']\ncredentials.key = { from = { env = 'LAB_KEY' }, to = ['allowed.test'] }",
        );
        let daemon = Daemon::start(user, "");
        save_authority(&daemon);
        let pushed = daemon.push("job", &lending(SECRET));
        let login = format!("job:{}", pushed["token"].as_str().unwrap());
        assert_eq!(authorization_seen(lab, &daemon, &login), format!("Bearer {SECRET}"));
        assert_eq!(pushed["variables"]["LAB_TOKEN"].as_str().unwrap().len(), SECRET.len());
        let echoed = user
            .outside(&format!("curl -sf --cacert ~/ca.pem {} https://allowed.test/echo", daemon.proxy("http", &login)));
        assert!(
            echoed.contains("Bearer") && !format!("{echoed} {pushed} {}", daemon.get("/v1/runs/job")).contains(SECRET)
        );

        assert_eq!(daemon.push("job", &json!({ "policy": lending("")["policy"] }))["reason"], "unchanged");
        daemon.push("job", &allowing(&[]));
        daemon.push("job", &json!({ "policy": lending("")["policy"] }));
        assert_eq!(authorization_seen(lab, &daemon, &login), format!("Bearer {SECRET}"));
        assert_eq!(daemon.push("job", &lending("dummy-rotated-0123456789"))["reason"], "policy-changed");
        assert_eq!(authorization_seen(lab, &daemon, &login), "Bearer dummy-rotated-0123456789");
        daemon.end("KILL");
        let daemon = Daemon::start(user, "");
        assert_eq!(authorization_seen(lab, &daemon, &login), "Bearer dummy-rotated-0123456789");
        assert_eq!(
            user.execute(&format!("grep -rlE '{SECRET}|dummy-rotated|PRIVATE KEY' $DOORWARD_HOME ~/log-7000")).out,
            ""
        );

        // A bundle that a push names gets the push's secret, and never the daemon's.
        let mut body = json!({ "policy": { "use": ["lab"], "network": { "inspect": "all" } } });
        assert_eq!(authorization_seen(lab, &daemon, &daemon.login("bundled", &body)), "");
        body["secrets"] = json!({ "LAB_KEY": SECRET, "SPARE": "dummy-spare" });
        assert!(daemon.push("bundled", &body)["notes"][0].as_str().unwrap().contains("SPARE"));
        assert_eq!(authorization_seen(lab, &daemon, &daemon.login("bundled", &body)), format!("Bearer {SECRET}"));
        user.write("~/doorward/policy.toml", "use = ['lab']");
        eventually(|| authorization_seen(lab, &daemon, &daemon.login("bundled", &body)).contains("daemons-machine"));

        let policy = user.policy("credentials.x = { from = { pushed = 'key' }, to = ['neighbour.test'] }");
        user.run(&policy, "true").fails(125, &["only a client of `doorward serve`"]);
    });
}

#[test]
fn a_run_expires_across_a_restart_and_holds_its_name_until_it_is_deleted() {
    lab(|lab, user| {
        serve_banner(lab);
        let daemon = Daemon::start(user, "");
        let limited = |limits: Value| json!({ "policy": { "network": labelled(json!({}))["policy"]["network"], "limits": limits } });
        let [brief, idle, lasting] = ["brief", "idle", "lasting"]
            .map(|name| daemon.login(name, &limited(json!({ "duration": "1h", "idle": "1h" }))));
        let mut tunnel = daemon.hold_tunnel(&idle);
        assert_eq!(daemon.outcome(&brief), "200");
        daemon.push("idle", &limited(json!({ "idle": "300ms" })));
        eventually(|| daemon.get("/v1/runs/idle")["state"] == "expired");
        assert!(!tunnel.is_open());
        daemon.push("brief", &limited(json!({ "duration": "4s" })));
        daemon.end("KILL");

        let idles = || {
            user.outside(&LabUser::python("import sqlite3; print(*sqlite3.connect('../doorward/daemon.sqlite').execute(\"select idles from doorward_served where name = 'lasting'\"))"))
        };
        let (before, daemon) = (idles(), Daemon::start(user, ""));
        eventually(|| daemon.outcome(&brief) == "403 expired");
        assert_eq!(idles(), before, "a restart is no activity");
        assert_eq!([daemon.outcome(&idle), daemon.outcome(&lasting)], ["403 expired", "200"]);
        eventually(|| user.doorward("verify brief").status == 0 && idles() != before);
        let cause = "its time is up (limits.duration = 4s)";
        assert_eq!(daemon.lines("brief", "run.end").last().unwrap()["cause"], cause);
        assert_eq!(daemon.get("/v1/runs/brief")["ended_by"], cause);
        assert_eq!(daemon.call("PUT", "/v1/runs/brief", &labelled(json!({}))).0, 409);
        daemon.delete("brief");
        let again = daemon.login("brief", &labelled(json!({})));
        assert_eq!([daemon.outcome(&again), daemon.outcome(&brief)], ["200", "407 unauthenticated"]);
    });
}
