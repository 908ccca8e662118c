//! Limits, and the kill switch with its triggers.

pub(crate) mod faults;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prove::{ALLOWED, LabUser, eventually};
use serde_json::Value;

use crate::{ALLOW, SECRET, keyed, lab, on_each_rung, serve_banner};

/// Each step with its outcome.
fn steps(user: &LabUser) -> String {
    let step = |line: &Value| format!("{} {}", line["step"], line["outcome"]).replace('"', "");
    Vec::from_iter(user.records("kill").iter().map(step)).join(", ")
}

fn status(user: &LabUser) -> Value {
    serde_json::from_str(&user.ok("status --json")).unwrap()
}

const WHOLE: &str = "close done, freeze done, drop-credentials skipped, kill done, seal done";

#[test]
fn the_upload_limit_is_exact_in_a_tunnel_in_requests_and_across_child_runs() {
    lab(|lab, user| {
        let received = Arc::new(AtomicU64::new(0));
        let counter = received.clone();
        lab.serve(ALLOWED, 7, move |mut peer| {
            let mut piece = vec![0; 1 << 16];
            while let length @ 1.. = std::io::Read::read(&mut peer, &mut piece)? {
                counter.fetch_add(length as u64, Relaxed);
            }
            Ok(())
        });
        let flags = user.policy("network.allow = ['allowed.test:7', 'POST allowed.test/**']\nlimits.upload = '1 MB'");
        let send = |bytes: u32| format!("head -c {bytes} /dev/zero | socat -t 9 - TCP:allowed.test:7");
        let sent = || user.records("close").iter().filter_map(|close| close["sent"].as_u64()).sum::<u64>();
        user.inside(&flags, &send(1_000_000));
        assert_eq!((sent(), received.load(Relaxed), user.refusals().as_str()), (1_000_000, 1_000_000, ""));
        for script in [
            send(1_000_001),
            format!("{}; doorward run -- sh -c '{}'; {}", send(600_000), send(600_000), send(1)),
            "head -c 5000000 /dev/zero | curl -s --data-binary @- https://allowed.test/".into(),
        ] {
            received.store(0, Relaxed);
            user.inside(&flags, &script);
            assert_eq!(
                (sent(), user.refusals().as_str(), user.records("limit").len()),
                (1_000_000, "limit-reached", 1),
                "{script}"
            );
            assert!(received.load(Relaxed) <= 1_000_000);
        }
        let flags = user.policy("network.allow = ['POST allowed.test/**']\nlimits.upload = '1 kB'");
        let post = |bytes: u32| {
            format!(
                "head -c {bytes} /dev/zero | curl -so /dev/null -w '%{{http_code}}' --data-binary @- http://allowed.test/"
            )
        };
        assert_eq!([500, 5000].map(|bytes| user.inside(&flags, &post(bytes))), ["200", "403"]);
    });
}

#[test]
fn a_run_whose_time_is_up_is_asked_to_end_and_then_killed() {
    on_each_rung(|_, user| {
        let flags = user.policy("network.allow = ['allowed.test']\nlimits.duration = '1h'\nlimits.idle = '1h'");
        user.run(&flags, "exit 3").fails(3, &[]);
        user.run(&user.policy("limits.idle = '300ms'"), "sleep 600").fails(124, &["its time is up", "limits.idle"]);
        assert_eq!((&user.records("limit")[0]["reason"], steps(user).as_str()), (&"expired".into(), "ask done"));

        let mut live = user.shell(&user.policy("network.allow = ['allowed.test']"));
        live.ask("trap '' TERM");
        user.policy("network.allow = ['allowed.test']\nlimits.duration = '1ms'");
        eventually(|| !user.records("limit").is_empty());
        eventually(|| !user.records("run.end").is_empty());
        assert_eq!((live.await_end(), steps(user)), (124, format!("ask done, {WHOLE}")));
    });
}

#[test]
fn traffic_and_an_open_question_keep_a_run_from_being_idle() {
    lab(|_, user| {
        let flags = user.policy("limits.idle = '3s'\nguard.approval_timeout = '4s'\nnetwork.allow = ['allowed.test']");
        let script = "curl -s http://denied.test/; for _ in {1..16}; do curl -s http://allowed.test/; sleep 0.25; done";
        user.run(&format!("--ask {flags}"), script).fails(0, &["approval-timeout"]);
    });
}

#[test]
fn kill_ends_every_byte_and_process_and_leaves_sealed_evidence() {
    on_each_rung(|lab, user| {
        serve_banner(lab);
        let flags = keyed(user, "[kill]\nsteps = ['close']");
        for suspended in [false, true] {
            let mut live = user.shell(&format!("{flags} --allow allowed.test:22 --name job"));
            live.ask(
                "trap '' TERM HUP; setsid sh -c 'sleep 600.6; :' & exec 9<> /dev/tcp/allowed.test/22; head -1 <&9",
            );
            eventually(|| LabUser::is_running("600.6"));
            assert_eq!(live.ask("doorward kill job; echo $?"), "2");
            user.outside(&format!("kill -{} {}", if suspended { "STOP" } else { "0" }, live.id()));
            user.ok("kill job");
            assert!(!LabUser::is_running("600.6") && live.await_end() == 124);
            assert_eq!(steps(user), WHOLE.replace("skipped", "done"));
            assert_eq!((user.records("run.end").len(), user.records("close").len()), (1, 1));
            let evidence =
                user.own.join("runs").join(user.records("run.end")[0]["run"].as_str().unwrap()).join("evidence.zip");
            user.outside(&format!("doorward verify job; doorward verify {}", evidence.display()));
            let report = user.outside(&format!(
                "python3 -m zipfile -e {} ~/unpacked; cat ~/unpacked/report.html",
                evidence.display()
            ));
            assert!(report.contains("doorward stopped the run") && report.contains("The run was frozen"), "{report}");
            user.doorward("kill job").fails(2, &["has ended"]);
        }
    });
}

#[test]
fn a_run_can_ask_only_for_its_own_graceful_end_and_a_child_can_be_killed_alone() {
    on_each_rung(|_, user| {
        let done = user.run("", "trap 'echo tidied; exit' TERM; doorward stop; sleep 600 & wait");
        assert_eq!((done.status, done.out.as_str(), steps(user).as_str()), (124, "tidied", "ask done"));

        let mut live = user.shell(ALLOW);
        live.send("doorward run --name helper -- sleep 600.8; echo child-$?");
        eventually(|| user.ok("ps").contains("helper") && LabUser::is_running("600.8"));
        user.ok("kill helper");
        live.until("child-124");
        assert_eq!(live.probe("https://allowed.test/"), "200");
        user.ok("stop last");
        assert_eq!(live.await_end(), 124);
    });
}

#[test]
fn a_trigger_is_recorded_and_pulls_the_switch_only_if_it_is_armed() {
    lab(|lab, user| {
        user.set("LAB_TOKEN", SECRET);
        let leak = format!("curl -s -d {SECRET} http://allowed.test/");
        for (trigger, settings, script) in [
            ("secret-found", "", leak.as_str()),
            ("secret-found", "", &format!("curl -s http://allowed.test/?{SECRET}")),
            ("refusal-burst", "burst = 5\nburst_within = '1h'", "curl -s 'http://denied.test/[1-5]'"),
            ("heartbeat-missed", "heartbeat = '1s'", ":"),
        ] {
            for armed in [false, true] {
                lab.forget();
                let on = if armed { format!("'{trigger}'") } else { String::new() };
                let flags = user.policy(&format!(
                    "network.allow = ['allowed.test']\nsecrets.on_found = 'report'\n[kill]\non = [{on}]\n{settings}"
                ));
                let mut live =
                    user.start(&format!("exec doorward run {flags} -- bash -c \"echo up; {script}; read; exit 7\""));
                live.until("up");
                eventually(|| !user.records("trigger").is_empty() && (!armed || live.has_ended()));
                assert_eq!(
                    (live.finish(), steps(user).as_str()),
                    if armed { (124, WHOLE) } else { (7, "") },
                    "{trigger}"
                );
                let line = &user.records("trigger")[0];
                assert_eq!((&line["trigger"], &line["armed"]), (&trigger.into(), &armed.into()));
                let leaked = lab.requests().iter().any(|request| request.text().contains(SECRET));
                assert_eq!(leaked, trigger == "secret-found" && !armed);
            }
        }
    });
}

#[test]
fn the_policy_chooses_the_steps_and_only_the_token_trips_the_sentinel() {
    on_each_rung(|lab, user| {
        let flags = keyed(user, "[kill]\non = ['sentinel']\nsentinel = 'stop'\nsteps = ['drop-credentials', 'seal']");
        let mut live = user.shell(&flags);
        let token = status(user)["token"].as_str().unwrap().to_owned();
        assert!(!live.ask("env; cat $DOORWARD_STATUS; doorward status --json").contains(&token));
        live.ask("mkfifo stop; sleep 0.2; rm stop; echo $DOORWARD_RUN > stop; sleep 0.2");
        assert!(live.probe("https://allowed.test/") == "200" && lab.requests()[0].text().contains(SECRET));
        user.write("stop", format!("{token}\r\n"));
        eventually(|| steps(user) == "close skipped, freeze skipped, drop-credentials done, kill skipped, seal done");
        assert_eq!(
            [live.probe("https://allowed.test/"), live.probe("https://neighbour.test/")],
            ["403 credential-unavailable", "200"]
        );
        assert!(!user.ok("log --json").contains(&token) && live.finish() == 0);

        let mut live =
            user.shell(&user.policy("[kill]\non = ['sentinel']\nsentinel = 'stop'\nsteps = ['close', 'freeze']"));
        live.ask("setsid sh -c 'sleep 600.2; :' &");
        eventually(|| LabUser::is_running("600.2"));
        user.write("stop", status(user)["token"].to_string());
        eventually(|| user.outside("cat /proc/[0-9]*/stat || true").contains("(sleep) T "));
        user.ok("resume --all");
        assert_eq!(status(user)["state"], "halted");
        user.ok("kill last");
        assert!(live.await_end() == 124 && !LabUser::is_running("600.2"));
    });
}

#[test]
fn the_endpoint_takes_heartbeats_and_a_kill_only_with_the_token_and_never_from_a_run() {
    lab(|_, user| {
        let settings =
            "network.allow = ['localhost:7171', 'localhost:8080']\n[kill]\nlisten = '127.0.0.1:7171'\nheartbeat = '3s'";
        let mut live = user.shell(&user.policy(settings));
        user.run("--policy ~/policy.toml", "true").fails(125, &["kill.listen", "in use"]);
        let run = live.ask("echo $DOORWARD_RUN");
        let token = serde_json::from_str::<Value>(&user.ok(&format!("status {run} --json"))).unwrap()["token"].clone();
        let call = |method: &str, route: &str, token: &dyn std::fmt::Display| {
            user.outside(&format!(
                "curl -so /dev/null -w '%{{http_code}}' -X {method} --oauth2-bearer {token} 127.0.0.1:7171{route}"
            ))
        };
        assert_eq!(
            [call("GET", "/healthz", &"x"), call("GET", "/v1/status", &"x"), call("POST", "/v1/kill", &"x")],
            ["200", "401", "401"]
        );
        assert_eq!([call("GET", "/v1/status", &token), call("GET", "/v1/kill", &token)], ["200", "405"]);
        assert_eq!(
            [live.probe("localhost:7171/healthz"), live.probe("localhost:8080")],
            ["403 forbidden-address", "200"]
        );
        assert_eq!(call("POST", "/v1/heartbeat", &token), "200");
        user.ok(&format!("heartbeat {run}"));
        assert_eq!((call("POST", "/v1/kill", &token).as_str(), live.await_end()), ("200", 124));
    });
}

#[test]
fn heartbeats_keep_a_run_alive_until_they_stop() {
    lab(|_, user| {
        let mut live = user.shell(&user.policy("[kill]\non = ['heartbeat-missed']\nheartbeat = '3s'"));
        user.outside("for _ in {1..16}; do doorward heartbeat last; sleep 0.25; done");
        assert_eq!(live.ask("echo alive"), "alive");
        assert_eq!(live.await_end(), 124);
    });
}

#[test]
fn a_frozen_run_says_so_at_once_and_ends_on_sigterm() {
    on_each_rung(|_, user| {
        let flags = user.policy("kill = { on = ['refusal-burst'], burst = 1, steps = ['freeze'] }");
        let script = format!(
            "doorward run {flags} -- sh -c 'curl -s http://denied.test/ > /dev/null; sleep 600' 2> said &
             until grep -qs 'doorward kill' said; do sleep 0.05; done; kill $!; wait $! || echo $?"
        );
        assert_eq!(user.outside(&script), "137");
    });
}

#[test]
fn the_report_does_not_call_a_run_stopped_whose_command_was_left_alive() {
    lab(|_, user| {
        user.set("GITHUB_STEP_SUMMARY", user.write("~/summary.md", "").display().to_string());
        for (steps, status) in [("'close'", 7), ("'close', 'kill'", 124)] {
            let flags = user
                .policy(&format!("[kill]\nburst = 5\nburst_within = '1h'\non = ['refusal-burst']\nsteps = [{steps}]"));
            let mut live = user.shell(&flags);
            live.send("curl -s 'http://denied.test/[1-5]'; read; exit 7");
            eventually(|| user.records("kill").len() == 5);
            assert_eq!(live.finish(), status);
            assert_eq!(user.read("~/summary.md").unwrap().contains("doorward stopped the run"), status == 124);
        }
    });
}
