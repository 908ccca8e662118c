//! Restarts, crashes, keys, metrics and logs.

use prove::{LabUser, eventually};
use serde_json::{Value, json};

use super::{Daemon, TOKEN, allowing, authorization_seen, labelled, lending, save_authority};
use crate::{SECRET, lab, serve_banner};

#[test]
fn a_runs_record_is_a_chain_for_each_start_and_its_seal_names_them_all() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let login = daemon.login("job", &allowing(&["allowed.test"]));
        let (key, first) =
            (daemon.get("/v1/status")["key"].clone(), daemon.get("/v1/runs/job")["run"].as_str().unwrap().to_owned());
        assert_eq!(key, user.ok("evidence key"));
        let mut daemon = daemon;
        for (signal, status) in [("KILL", -9), ("TERM", 0)] {
            assert_eq!(daemon.outcome(&login), "200");
            assert_eq!((daemon.end(signal), user.doorward("verify job").status), (status, 3));
            daemon = Daemon::start(user, "");
        }
        assert_eq!(daemon.probe(&login, "http://denied.test/"), "403 not-listed");
        let seal = daemon.delete("job")["seal"].as_str().unwrap().to_owned();
        assert_eq!(daemon.call("GET", "/v1/runs/job", &Value::Null).0, 404);

        let ends = daemon.lines("job", "run.end");
        assert!(ends[0]["cause"].as_str().unwrap().contains("died") && ends[0]["connections"] == 1, "{ends:?}");
        let named = ends[2]["chains"].as_array().unwrap();
        assert_eq!((named.len(), &named[0]["run"]), (2, &json!(first)));
        for chain in named {
            let file = format!("$DOORWARD_HOME/runs/{}/record.jsonl", chain["run"].as_str().unwrap());
            assert_eq!(
                chain["head"],
                user.outside(&format!("tail -n 1 {file} | tr -d '\\n' | sha256sum | cut -c 1-64"))
            );
        }
        assert_eq!(user.ok("log job --json").matches(r#""kind":"connect""#).count(), 3);
        assert_eq!(user.ok("log job --kind connect --json").lines().count(), 3);
        let suggested = user.ok("policy suggest job");
        assert!(suggested.contains("allowed.test") && suggested.contains("denied.test"), "{suggested}");
        daemon.user.outside(&format!(
            "{} > job.jsonl; {} > job.zip",
            daemon.curl("/v1/runs/job/record"),
            daemon.curl(&format!("/v1/runs/{first}/evidence"))
        ));
        user.ok("evidence seal job --output own.zip");
        let mut stranger = user.clone();
        stranger.set("DOORWARD_HOME", "/run/lab/stranger");
        for (who, what) in [
            (&*user, "job"),
            (user, "job --index"),
            (&stranger, "job.jsonl"),
            (&stranger, "job.zip"),
            (&stranger, "own.zip"),
        ] {
            assert_eq!(who.ok(&format!("verify {what} --key {key}")).matches("intact").count(), 3, "{what}");
        }
        assert_eq!(user.outside("python3 -m zipfile -e job.zip job; grep -c connect job/verdicts.jsonl"), "3");

        user.outside(&format!("grep -v '\"run\":\"{first}\",\"kind' job.jsonl > fewer.jsonl"));
        let done = stranger.doorward("verify fewer.jsonl");
        assert!(done.status == 1 && done.out.contains(&format!("the seal {seal} names it")), "{done:?}");
        user.outside(&format!("grep -v '\"run\":\"{seal}\",\"kind' job.jsonl > headless.jsonl"));
        assert_eq!(stranger.doorward("verify headless.jsonl").status, 3);
        user.outside(&format!("awk '!/\"run\":\"{first}\",\"kind/ || NR < 4' job.jsonl > cut.jsonl"));
        let done = stranger.doorward("verify cut.jsonl");
        assert!(done.status == 1 && done.out.contains("the chain was cut"), "{done:?}");
        user.outside(&format!("sed -i s/allowed.test/allowed.text/ $DOORWARD_HOME/runs/{first}/record.jsonl"));
        assert_eq!(
            (user.doorward("verify job").status, daemon.call("GET", "/v1/runs/job/evidence", &Value::Null).0),
            (1, 409)
        );
    });
}

#[test]
fn a_run_is_pruned_whole_and_only_once_it_has_ended() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let login = daemon.login("job", &allowing(&["allowed.test"]));
        daemon.login("abandoned", &allowing(&[]));
        assert_eq!(daemon.outcome(&login), "200");
        daemon.end("TERM");
        user.doorward("log prune --keep 0").fails(0, &["may go on, so it stays"]);
        user.doorward("log prune job").fails(2, &["may go on", "--force"]);
        assert!(user.ok("log prune --force abandoned").contains("pruned 1 of"));

        let daemon = Daemon::start(user, "");
        assert_eq!(daemon.outcome(&login), "200");
        user.ok("log prune --keep 0");
        user.doorward("log prune --force job").fails(2, &["is live"]);
        daemon.delete("job");
        daemon.end("TERM");
        assert_eq!(user.ok("verify job").matches("intact").count(), 2);
        user.ok("log prune --force abandoned anonymous");
        assert!(user.ok("log prune --keep 1").contains("pruned 0 of 1 runs"));
        assert_eq!(user.ok("log prune job").matches("which was intact").count(), 2);
        assert_eq!(user.outside("ls $DOORWARD_HOME/runs"), "");
    });
}

#[test]
fn the_bytes_of_a_connection_that_a_crash_cut_are_unknown_and_not_zero() {
    lab(|lab, user| {
        serve_banner(lab);
        let mut daemon = Daemon::start(user, "");
        let login = daemon.login("job", &labelled(json!({})));
        for is_open in [false, true] {
            let mut tunnel = daemon.hold_tunnel(&login);
            assert!(tunnel.is_open());
            if !is_open {
                tunnel.0.finish();
                eventually(|| daemon.lines("job", "close").len() == 1);
            }
            daemon.end("KILL");
            daemon = Daemon::start(user, "");
        }
        daemon.delete("job");
        let ends = daemon.lines("job", "run.end");
        let totals = |end: &Value| json!([end["connections"], end["sent"], end["unclosed"]]);
        assert_eq!([totals(&ends[0]), totals(&ends[1])], [json!([1, 1, null]), json!([1, null, 1])]);
        let report = user
            .outside("doorward evidence seal job -o job.zip; python3 -m zipfile -e job.zip job; cat job/report.html");
        assert!(report.contains("no end for 1 of its connections. The others sent 1 bytes"), "{report}");
    });
}

#[test]
fn sigterm_lets_open_connections_finish_and_takes_no_new_ones() {
    lab(|lab, user| {
        serve_banner(lab);
        for is_hurried in [false, true] {
            let mut daemon = Daemon::start(user, "--drain 1h --allow allowed.test:22");
            let mut tunnel = daemon.hold_tunnel("");
            daemon.signal("HUP");
            daemon.signal("TERM");
            eventually(|| daemon.call("GET", "/healthz", &Value::Null).0 == 503 && daemon.outcome("") == "000");
            assert!(tunnel.is_open() && !daemon.process.has_ended());
            if is_hurried {
                daemon.signal("TERM");
            } else {
                tunnel.0.finish();
            }
            assert_eq!(daemon.process.finish(), 0);
            assert_eq!((user.doorward("verify").status, user.records("close").len()), (0, 1));
        }
        let daemon = Daemon::start(user, "--drain 1ms --allow allowed.test:22");
        let mut tunnel = daemon.hold_tunnel("");
        assert!(daemon.end("TERM") == 0 && !tunnel.is_open());
    });
}

#[test]
fn the_store_opens_only_with_its_key_and_for_one_daemon() {
    lab(|lab, user| {
        let daemon = Daemon::start(user, "");
        save_authority(&daemon);
        let login = daemon.login("job", &lending(SECRET));
        user.doorward("serve --allow allowed.test").fails(2, &["another daemon", "--database"]);
        daemon.end("TERM");

        user.set("DOORWARD_API_TOKEN", "dummy-another-operator-token");
        user.set("DOORWARD_STORE_KEY", "dummy-first-store-key");
        Daemon::start(user, "").end("TERM");
        user.set("DOORWARD_STORE_KEY", "dummy-second-store-key");
        user.doorward("serve").fails(2, &["another key", "DOORWARD_OLD_STORE_KEY"]);
        Daemon::start_at(user, 7000, "export DOORWARD_OLD_STORE_KEY=dummy-first-store-key", "").end("TERM");
        assert_eq!(authorization_seen(lab, &Daemon::start(user, ""), &login), format!("Bearer {SECRET}"));
    });
}

#[test]
fn metrics_have_bounded_labels_and_the_log_is_json() {
    lab(|_, user| {
        let daemon = Daemon::start(user, "");
        let series = || {
            user.write("~/metrics", format!("{}\n", daemon.get("/metrics").as_str().unwrap().trim()));
            user.outside(&LabUser::python(
                "from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
 for family in parse(open('../metrics').read()):
    for it in family.samples: print(it.name, *it.labels.values(), int(it.value))",
            ))
        };
        let work = |number: u32| {
            let login = daemon.login(&format!("job-{number}"), &labelled(json!({ "number": number.to_string() })));
            assert_eq!(
                [daemon.outcome(&login), daemon.probe(&login, &format!("http://host-{number}.test/"))],
                ["200", "403 not-listed"]
            );
            daemon.call("GET", &format!("/v1/unknown-{number}"), &Value::Null);
            series()
        };
        let (_, early, late) = (work(1), work(2), work(3));
        assert_eq!(early.lines().count(), late.lines().count());
        for line in [
            "decisions_total connect deny not-listed 3",
            "decisions_total request allow none 3",
            "pushes_total first-apply 3",
            "runs enforced 3",
            "ready 1",
        ] {
            assert!(late.contains(&format!("doorward_{line}")), "{line}: {late}");
        }
        daemon.call("PUT", "/v1/runs/job-1", &json!({ "policy": { "netwrk\n": 1 } }));
        let event = |line: &str| serde_json::from_str::<Value>(line).unwrap()["event"].as_str().unwrap().to_owned();
        assert_eq!(
            Vec::from_iter(daemon.log().lines().map(event)).join(" "),
            "listening push push push push.refused run.closed"
        );
    });
}

#[test]
fn the_routes_speak_tls_and_take_a_renewed_certificate() {
    lab(|lab, user| {
        user.set("DOORWARD_API_TOKEN", TOKEN);
        let install = |name: &str| user.outside(&format!("cp {} ~/tls.pem", lab.certificate_file(name).display()));
        let reaches =
            |url: &str| user.execute(&format!("curl -sf --connect-to ::127.0.0.1:7002 {url}/healthz")).status == 0;
        user.doorward("serve --api 7002 --tls-cert /etc/hosts --tls-key /etc/hosts").fails(2, &["/etc/hosts", "PEM"]);
        install("allowed.test");
        let _daemon = user.start("exec doorward serve --api 7002 --tls-cert ~/tls.pem --tls-key ~/tls.pem 2> ~/log");
        eventually(|| reaches("https://allowed.test"));
        assert!(!reaches("http://allowed.test") && !reaches("https://neighbour.test"));
        install("neighbour.test");
        assert!(reaches("https://neighbour.test"));
    });
}
