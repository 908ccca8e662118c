//! Limits, and the kill switch with its triggers.

pub(crate) mod faults;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prove::{ALLOWED, Seat, eventually};
use serde_json::Value;

use crate::{ALLOW, SECRET, keyed, lab, on_each_rung, serve_banner};

/// Each step with its outcome.
fn steps(seat: &Seat) -> String {
    let step = |line: &Value| format!("{} {}", line["step"], line["outcome"]).replace('"', "");
    Vec::from_iter(seat.records("kill").iter().map(step)).join(", ")
}

fn status(seat: &Seat) -> Value {
    serde_json::from_str(&seat.ok("status --json")).unwrap()
}

const WHOLE: &str = "close done, freeze done, drop-credentials skipped, kill done, seal done";

#[test]
fn the_upload_limit_is_exact_in_a_tunnel_in_requests_and_across_child_runs() {
    lab(|lab, seat| {
        let received = Arc::new(AtomicU64::new(0));
        let counter = received.clone();
        lab.serve(ALLOWED, 7, move |mut peer| {
            let mut piece = vec![0; 1 << 16];
            while let length @ 1.. = std::io::Read::read(&mut peer, &mut piece)? {
                counter.fetch_add(length as u64, Relaxed);
            }
            Ok(())
        });
        let flags = seat.policy("network.allow = ['allowed.test:7', 'POST allowed.test/**']\nlimits.upload = '1 MB'");
        let send = |bytes: u32| format!("head -c {bytes} /dev/zero | socat -t 9 - TCP:allowed.test:7");
        let sent = || seat.records("close").iter().filter_map(|close| close["sent"].as_u64()).sum::<u64>();
        seat.inside(&flags, &send(1_000_000));
        assert_eq!((sent(), received.load(Relaxed), seat.refusals().as_str()), (1_000_000, 1_000_000, ""));
        for script in [
            send(1_000_001),
            format!("{}; doorward run -- sh -c '{}'; {}", send(600_000), send(600_000), send(1)),
            "head -c 5000000 /dev/zero | curl -s --data-binary @- https://allowed.test/".into(),
        ] {
            received.store(0, Relaxed);
            seat.inside(&flags, &script);
            assert_eq!(
                (sent(), seat.refusals().as_str(), seat.records("limit").len()),
                (1_000_000, "limit-reached", 1),
                "{script}"
            );
            assert!(received.load(Relaxed) <= 1_000_000);
        }
        let flags = seat.policy("network.allow = ['POST allowed.test/**']\nlimits.upload = '1 kB'");
        let post = |bytes: u32| {
            format!(
                "head -c {bytes} /dev/zero | curl -so /dev/null -w '%{{http_code}}' --data-binary @- http://allowed.test/"
            )
        };
        assert_eq!([500, 5000].map(|bytes| seat.inside(&flags, &post(bytes))), ["200", "403"]);
    });
}

#[test]
fn a_run_whose_time_is_up_is_asked_to_end_and_then_killed() {
    on_each_rung(|_, seat| {
        let flags = seat.policy("network.allow = ['allowed.test']\nlimits.duration = '1h'\nlimits.idle = '1h'");
        seat.run(&flags, "exit 3").fails(3, &[]);
        seat.run(&seat.policy("limits.idle = '300ms'"), "sleep 600").fails(124, &["its time is up", "limits.idle"]);
        assert_eq!((&seat.records("limit")[0]["reason"], steps(seat).as_str()), (&"expired".into(), "ask done"));

        let mut live = seat.shell(&seat.policy("network.allow = ['allowed.test']"));
        live.ask("trap '' TERM");
        seat.policy("network.allow = ['allowed.test']\nlimits.duration = '1ms'");
        eventually(|| !seat.records("limit").is_empty());
        eventually(|| !seat.records("run.end").is_empty());
        assert_eq!((live.finish(), steps(seat)), (124, format!("ask done, {WHOLE}")));
    });
}

#[test]
fn traffic_and_an_open_question_keep_a_run_from_being_idle() {
    lab(|_, seat| {
        let flags = seat.policy("limits.idle = '3s'\nguard.approval_timeout = '4s'\nnetwork.allow = ['allowed.test']");
        let script = "curl -s http://denied.test/; for _ in {1..16}; do curl -s http://allowed.test/; sleep 0.25; done";
        seat.run(&format!("--ask {flags}"), script).fails(0, &["approval-timeout"]);
    });
}

#[test]
fn kill_ends_every_byte_and_process_and_leaves_sealed_evidence() {
    on_each_rung(|lab, seat| {
        serve_banner(lab);
        let flags = keyed(seat, "[kill]\nsteps = ['close']");
        for suspended in [false, true] {
            let mut live = seat.shell(&format!("{flags} --allow allowed.test:22 --name job"));
            live.ask(
                "trap '' TERM HUP; setsid sh -c 'sleep 600.6; :' & exec 9<> /dev/tcp/allowed.test/22; head -1 <&9",
            );
            eventually(|| Seat::is_running("600.6"));
            assert_eq!(live.ask("doorward kill job; echo $?"), "2");
            seat.outside(&format!("kill -{} {}", if suspended { "STOP" } else { "0" }, live.id()));
            seat.ok("kill job");
            assert!(!Seat::is_running("600.6") && live.finish() == 124);
            assert_eq!(steps(seat), WHOLE.replace("skipped", "done"));
            assert_eq!((seat.records("run.end").len(), seat.records("close").len()), (1, 1));
            let evidence =
                seat.own.join("runs").join(seat.records("run.end")[0]["run"].as_str().unwrap()).join("evidence.zip");
            seat.outside(&format!("doorward verify job; doorward verify {}", evidence.display()));
            let report = seat.outside(&format!(
                "python3 -m zipfile -e {} ~/unpacked; cat ~/unpacked/report.html",
                evidence.display()
            ));
            assert!(report.contains("doorward stopped the run") && report.contains("step freeze was done"), "{report}");
            seat.doorward("kill job").fails(2, &["has ended"]);
        }
    });
}

#[test]
fn a_run_can_ask_only_for_its_own_graceful_end_and_a_child_can_be_killed_alone() {
    on_each_rung(|_, seat| {
        let done = seat.run("", "trap 'echo tidied; exit' TERM; doorward stop; sleep 600 & wait");
        assert_eq!((done.status, done.out.as_str(), steps(seat).as_str()), (124, "tidied", "ask done"));

        let mut live = seat.shell(ALLOW);
        live.send("doorward run --name helper -- sleep 600.8; echo child-$?");
        eventually(|| seat.ok("ps").contains("helper") && Seat::is_running("600.8"));
        seat.ok("kill helper");
        live.until("child-124");
        assert_eq!(live.probe("https://allowed.test/"), "200");
        seat.ok("stop last");
        assert_eq!(live.finish(), 124);
    });
}

#[test]
fn a_trigger_is_recorded_and_pulls_the_switch_only_if_it_is_armed() {
    lab(|lab, seat| {
        seat.set("LAB_TOKEN", SECRET);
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
                let flags = seat.policy(&format!(
                    "network.allow = ['allowed.test']\nsecrets.on_found = 'report'\n[kill]\non = [{on}]\n{settings}"
                ));
                let mut live =
                    seat.start(&format!("exec doorward run {flags} -- bash -c \"echo up; {script}; read; exit 7\""));
                live.until("up");
                eventually(|| !seat.records("trigger").is_empty() && (!armed || live.has_ended()));
                assert_eq!(
                    (live.finish(), steps(seat).as_str()),
                    if armed { (124, WHOLE) } else { (7, "") },
                    "{trigger}"
                );
                let line = &seat.records("trigger")[0];
                assert_eq!((&line["trigger"], &line["armed"]), (&trigger.into(), &armed.into()));
                let leaked = lab.requests().iter().any(|request| request.text().contains(SECRET));
                assert_eq!(leaked, trigger == "secret-found" && !armed);
            }
        }
    });
}

#[test]
fn the_policy_chooses_the_steps_and_only_the_token_trips_the_sentinel() {
    on_each_rung(|lab, seat| {
        let flags = keyed(seat, "[kill]\non = ['sentinel']\nsentinel = 'stop'\nsteps = ['drop-credentials', 'seal']");
        let mut live = seat.shell(&flags);
        let token = status(seat)["token"].as_str().unwrap().to_owned();
        assert!(!live.ask("env; cat $DOORWARD_STATUS; doorward status --json").contains(&token));
        live.ask("mkfifo stop; sleep 0.2; rm stop; echo $DOORWARD_RUN > stop; sleep 0.2");
        assert!(live.probe("https://allowed.test/") == "200" && lab.requests()[0].text().contains(SECRET));
        seat.write("stop", format!("{token}\r\n"));
        eventually(|| steps(seat) == "close skipped, freeze skipped, drop-credentials done, kill skipped, seal done");
        assert_eq!(
            [live.probe("https://allowed.test/"), live.probe("https://neighbour.test/")],
            ["403 credential-unavailable", "200"]
        );
        assert!(!seat.ok("log --json").contains(&token) && live.finish() == 0);

        let mut live =
            seat.shell(&seat.policy("[kill]\non = ['sentinel']\nsentinel = 'stop'\nsteps = ['close', 'freeze']"));
        live.ask("setsid sh -c 'sleep 600.2; :' &");
        eventually(|| Seat::is_running("600.2"));
        seat.write("stop", status(seat)["token"].to_string());
        eventually(|| seat.outside("cat /proc/[0-9]*/stat || true").contains("(sleep) T "));
        seat.ok("resume --all");
        assert_eq!(status(seat)["state"], "halted");
        seat.ok("kill last");
        assert!(live.finish() == 124 && !Seat::is_running("600.2"));
    });
}

#[test]
fn the_endpoint_takes_heartbeats_and_a_kill_only_with_the_token_and_never_from_a_run() {
    lab(|_, seat| {
        let settings =
            "network.allow = ['localhost:7171', 'localhost:8080']\n[kill]\nlisten = '127.0.0.1:7171'\nheartbeat = '3s'";
        let mut live = seat.shell(&seat.policy(settings));
        seat.run("--policy ~/policy.toml", "true").fails(125, &["kill.listen", "in use"]);
        let run = live.ask("echo $DOORWARD_RUN");
        let token = serde_json::from_str::<Value>(&seat.ok(&format!("status {run} --json"))).unwrap()["token"].clone();
        let call = |method: &str, route: &str, token: &dyn std::fmt::Display| {
            seat.outside(&format!(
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
        seat.ok(&format!("heartbeat {run}"));
        assert_eq!((call("POST", "/v1/kill", &token).as_str(), live.finish()), ("200", 124));
    });
}

#[test]
fn heartbeats_keep_a_run_alive_until_they_stop() {
    lab(|_, seat| {
        let mut live = seat.shell(&seat.policy("[kill]\non = ['heartbeat-missed']\nheartbeat = '3s'"));
        seat.outside("for _ in {1..16}; do doorward heartbeat last; sleep 0.25; done");
        assert_eq!(live.ask("echo alive"), "alive");
        eventually(|| live.has_ended());
        assert_eq!(live.finish(), 124);
    });
}

#[test]
fn a_frozen_run_says_so_at_once_and_ends_on_sigterm() {
    on_each_rung(|_, seat| {
        let flags = seat.policy("kill = { on = ['refusal-burst'], burst = 1, steps = ['freeze'] }");
        let script = format!(
            "doorward run {flags} -- sh -c 'curl -s http://denied.test/ > /dev/null; sleep 600' 2> said &
             until grep -qs 'doorward kill' said; do sleep 0.05; done; kill $!; wait $! || echo $?"
        );
        assert_eq!(seat.outside(&script), "137");
    });
}

#[test]
fn the_report_does_not_call_a_run_stopped_whose_command_was_left_alive() {
    lab(|_, seat| {
        seat.set("GITHUB_STEP_SUMMARY", seat.write("~/summary.md", "").display().to_string());
        for (steps, status) in [("'close'", 7), ("'close', 'kill'", 124)] {
            let flags = seat
                .policy(&format!("[kill]\nburst = 5\nburst_within = '1h'\non = ['refusal-burst']\nsteps = [{steps}]"));
            let mut live = seat.shell(&flags);
            live.send("curl -s 'http://denied.test/[1-5]'; read; exit 7");
            eventually(|| seat.records("kill").len() == 5);
            assert_eq!(live.finish(), status);
            assert_eq!(seat.read("~/summary.md").unwrap().contains("doorward stopped the run"), status == 124);
        }
    });
}
