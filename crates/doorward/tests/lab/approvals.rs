//! An `ask` waits for a person, and what they approve is exactly what passes.

use prove::{INTRANET, LabUser, Live, PROBE, eventually, reply};
use serde_json::Value;

use crate::{SECRET, keyed, lab, on_each_rung, serve_banner};

fn pending(user: &LabUser) -> Vec<Value> {
    serde_json::from_str(&user.ok("approvals --json")).unwrap()
}

/// Starts a request, and returns the one question that it raises.
fn held(user: &LabUser, live: &mut Live, curl_arguments: &str) -> Value {
    live.send(&format!("{PROBE} {curl_arguments}; echo '<done>'"));
    the_question(user)
}

fn the_question(user: &LabUser) -> Value {
    eventually(|| pending(user).len() == 1);
    pending(user).remove(0)
}

/// Answers with `approve` or `reject` and any flags, and returns what the request then got.
fn answer(user: &LabUser, live: &mut Live, question: &Value, words: &str) -> String {
    user.ok(&format!("{words} {}", question["id"]));
    live.until("<done>")
}

#[test]
fn a_connection_waits_before_any_lookup_and_the_record_says_who_answered() {
    on_each_rung(|lab, user| {
        let mut live = user.shell("--ask");
        for (url, words, got) in [
            ("https://allowed.test/", "reject", "403 approval-rejected"),
            ("https://allowed.test/", "approve", "200"),
            ("http://neighbour.test/a", "approve", "200"),
        ] {
            lab.forget();
            let question = held(user, &mut live, url);
            assert!(
                lab.connections().is_empty()
                    && lab.lookups().is_empty()
                    && url.contains(question["host"].as_str().unwrap())
            );
            assert_eq!(answer(user, &mut live, &question, words), got);
            let (said, decided) = (user.records("approval").pop().unwrap(), user.records("connect").pop().unwrap());
            assert_eq!(
                [&said["id"], &said["by"], &said["via"]],
                [&question["id"], &"lab".into(), &"command line".into()]
            );
            assert_eq!(decided["approval"] == question["id"], got == "200");
            user.doorward(&format!("approve {}", question["id"])).fails(2, &["no open question"]);
        }
        assert!(
            user.ok(&format!("policy replay last {}", user.policy("network.unlisted = 'ask'"))).starts_with("0 of")
        );
        assert!(user.ok("policy suggest last").contains("neighbour.test"));
    });
}

#[test]
fn like_questions_join_and_an_approval_for_a_time_covers_just_their_like_until_it_ends() {
    lab(|lab, user| {
        serve_banner(lab);
        let mut live = user.shell("--ask");
        live.send("for _ in {1..8}; do curl -s https://allowed.test/ & done | grep -c hello; echo '<done>'");
        eventually(|| pending(user).first().is_some_and(|question| question["waiting"] == 8));
        assert_eq!(answer(user, &mut live, &the_question(user), "approve --for 1h"), "8");
        assert_eq!(live.probe("https://allowed.test/later"), "200");
        for other in ["https://allowed.test:8443/", "https://api.allowed.test/"] {
            let question = held(user, &mut live, other);
            assert_eq!(answer(user, &mut live, &question, "reject"), "403 approval-rejected");
        }
        user.ok("deny allowed.test:443 --run last");
        assert_eq!(live.probe("https://allowed.test/"), "403 denied");

        live.send("cat < /dev/tcp/allowed.test/22; echo '<done>'");
        assert_eq!(answer(user, &mut live, &the_question(user), "approve --for 3s"), "SSH-2.0-lab");
        assert!(user.records("close").iter().any(|close| close["error"] == "cut: approval-timeout"));
    });
}

#[test]
fn a_request_is_shown_whole_and_its_approval_passes_no_other() {
    lab(|lab, user| {
        let flags = keyed(user, "");
        let policy = user.read("~/policy.toml").unwrap();
        user.write(
            "~/policy.toml",
            format!("network.ask = ['POST allowed.test/deploy', 'PUT *.denied.test/**']\n{policy}"),
        );
        let mut live = user.shell(&flags);
        live.send("for body in one one two; do curl -so /dev/null -w '%{http_code}' -d $body 'https://allowed.test/deploy?to=live' & done | fold -w3 | sort | xargs; echo '<done>'");
        eventually(|| pending(user).iter().filter_map(|question| question["waiting"].as_u64()).sum::<u64>() == 3);
        let mut questions = pending(user);
        questions.sort_by_key(|question| question["body"].to_string());
        let shown =
            ["what", "query", "body", "credential", "waiting"].map(|key| questions[0][key].to_string()).join(" ");
        assert_eq!(
            (shown.as_str(), lab.connections()),
            (r#""POST allowed.test:443/deploy" "to=live" "one" "lab" 2"#, vec![])
        );
        user.ok(&format!("reject {}", questions[1]["id"]));
        assert_eq!(answer(user, &mut live, &questions[0], "approve"), "200 200 403");
        assert!(lab.requests().iter().all(|request| request.body == b"one" && request.text().contains(SECRET)));
        assert!(!user.ok("log --json").contains("to=live"));

        // Where every request is asked about, the lookup waits too.
        lab.name("stolen.denied.test", &[prove::DENIED]);
        lab.forget();
        let question = held(user, &mut live, "-X PUT https://stolen.denied.test/");
        assert!(lab.lookups().is_empty());
        assert_eq!(answer(user, &mut live, &question, "approve"), "200");
    });
}

#[test]
fn an_approved_connection_does_not_answer_for_its_requests_or_a_private_address() {
    lab(|lab, user| {
        let mut live =
            user.shell(&format!("--ask {}", user.policy("network.ask = ['allowed.test', 'POST allowed.test/deploy']")));
        for (request, second) in [
            ("--path-as-is -d x https://allowed.test/a/../deploy", "POST allowed.test:443/a/../deploy"),
            ("https://intranet.test/", &format!("intranet.test:443 at {INTRANET}")),
        ] {
            for (words, got) in [("reject", "403 approval-rejected"), ("approve", "200")] {
                lab.forget();
                user.ok(&format!("approve {}", held(user, &mut live, request)["id"]));
                let question = the_question(user);
                assert_eq!((&question["what"], lab.connections()), (&second.into(), vec![]));
                assert_eq!(answer(user, &mut live, &question, words), got);
            }
        }
    });
}

#[test]
fn the_guard_on_untrusted_content_can_ask() {
    lab(|lab, user| {
        let flags = keyed(user, "[guard]\nafter_untrusted = 'ask'");
        let mut live = user.shell(&flags);
        assert_eq!(live.probe("https://neighbour.test/"), "200");
        let question = held(user, &mut live, "-d x https://allowed.test/write");
        assert!(question["why"].as_str().unwrap().contains("neighbour.test") && lab.requests().len() == 1);
        user.doorward(&format!("approve --always {}", question["id"])).fails(2, &["--for"]);
        assert_eq!(answer(user, &mut live, &question, "approve"), "200");
    });
}

#[test]
fn always_edits_the_policy_and_keeps_its_comments() {
    lab(|_, user| {
        let rules = "[network]\nunlisted = 'ask'\nask = [\n    # careful\n    'allowed.test', # ours\n    '*.allowed.test',\n]\n";
        user.write("doorward.toml", rules);
        user.ok("policy trust");
        let mut live = user.shell("");
        for url in ["https://allowed.test/", "https://neighbour.test/"] {
            let question = held(user, &mut live, url);
            assert_eq!(answer(user, &mut live, &question, "approve --always"), "200");
            assert_eq!((live.probe(url).as_str(), user.doorward(&format!("check {url}")).status), ("200", 0));
        }
        let question = held(user, &mut live, "https://api.allowed.test/");
        user.doorward(&format!("approve --always {}", question["id"])).fails(2, &["a wider rule"]);
        assert_eq!(answer(user, &mut live, &question, "approve"), "200");
        let edited = user.read("doorward.toml").unwrap();
        assert!(edited.contains("# careful") && edited.contains("# ours"), "{edited}");
        assert_eq!(
            ["neighbour.test:80", "api.allowed.test"].map(|target| user.doorward(&format!("check {target}")).status),
            [3, 3]
        );
    });
}

#[test]
fn no_answer_is_a_no_questions_are_bounded_and_a_run_cannot_answer() {
    on_each_rung(|lab, user| {
        let impatient = format!("--ask {}", user.policy("guard.approval_timeout = '100ms'"));
        assert_eq!(user.probe(&impatient, "https://allowed.test/"), "403 approval-timeout");

        let mut live = user.shell("--ask");
        live.ask("curl -s https://allowed.test/ &");
        let id = the_question(user)["id"].clone();
        let tries = format!("doorward approve {id}; echo $?; env -u DOORWARD_STATUS doorward approve {id}; echo $?");
        assert_eq!((live.ask(&tries).as_str(), pending(user).len()), ("2\n2", 1));
        assert!(live.ask("cat $DOORWARD_STATUS").contains("\"allowed.test:443\""));
        live.ask("curl -sZ --parallel-max 99 --parallel-immediate 'http://n[1-63].test/' > /dev/null &");
        eventually(|| pending(user).len() == 64);
        assert_eq!(live.probe("http://one-more.test/"), "403 limit-reached");
        user.ok("halt --all");
        eventually(|| pending(user).is_empty());
        user.ok("resume --all");

        let end_with_a_question = |mut live: Live| {
            live.ask("curl -s https://allowed.test/ &");
            the_question(user);
            assert_eq!((live.finish(), lab.connections()), (0, vec![]));
            user.records("approval").pop().unwrap()["detail"].clone()
        };
        let mut detail = end_with_a_question(live);
        // The client is killed a moment before the run has ended, and now and then the door sees that first.
        for _ in 0..3 {
            if detail == "nothing waits for it any more" {
                detail = end_with_a_question(user.shell("--ask"));
            }
        }
        assert_eq!(detail, "the run ended first");
    });
}

#[test]
fn a_hook_and_a_signed_webhook_hear_of_each_question_and_the_webhook_may_answer() {
    lab(|lab, user| {
        lab.route("/hook", |request, out| match serde_json::from_slice::<Value>(&request.body)?["port"].as_u64() {
            Some(443) => reply(out, 200, "", br#"{"answer": "approve", "by": "on-call"}"#),
            Some(8443) => reply(out, 200, "", br#"{"answer": "reject"}"#),
            Some(80) => reply(out, 202, "", b"noted"),
            _ => reply(out, 500, "", b""),
        });
        user.write("~/notify", "echo \"$DOORWARD_APPROVAL_WHAT$DOORWARD_WEBHOOK_SECRET\" >> ~/heard");
        let settings =
            "guard = { approval_hook = ['sh', '~/notify'], approval_webhook = 'https://neighbour.test/hook' }";
        let flags = format!("--ask {}", user.policy(settings));
        user.run(&flags, "true").fails(125, &["DOORWARD_WEBHOOK_SECRET"]);
        user.set("DOORWARD_WEBHOOK_SECRET", SECRET);
        user.run(&format!("{flags} --write ~/notify"), "true")
            .fails(125, &["approval_hook", "which the run can write"]);

        let mut live = user.shell(&flags);
        assert_eq!(live.probe("https://denied.test/"), "200");
        assert_eq!(user.records("approval")[1]["by"], "on-call");
        assert_eq!(live.probe("https://denied.test:8443/"), "403 approval-rejected");
        assert!(live.ask("curl -s http://denied.test:81/; env").contains("(approval-timeout)"));
        let question = held(user, &mut live, "http://denied.test/");
        assert_eq!(answer(user, &mut live, &question, "approve"), "200");
        eventually(|| user.read("~/heard").is_some_and(|heard| heard.lines().count() == 4));
        assert!(user.read("~/heard").unwrap().contains("denied.test:8443\n") && !live.ask("env").contains(SECRET));

        let call = lab.requests().remove(0);
        let signature = call.header("doorward-signature").unwrap();
        let (time, signed) = signature.strip_prefix("t=").unwrap().split_once(",sha256=").unwrap();
        user.write("signed", [format!("{time}.").as_bytes(), &call.body].concat());
        assert!(user.outside(&format!("openssl dgst -sha256 -hmac {SECRET} signed")).ends_with(signed));
    });
}

#[test]
fn on_a_terminal_questions_appear_and_keys_answer_them() {
    lab(|_, user| {
        let (mut live, mut terminal) = (user.shell("--ask"), user.terminal());
        terminal.send("doorward approvals; echo over-$?");
        terminal.until("Nothing waits");
        for (host, key, got) in [("allowed.test", "y", "200"), ("denied.test", "n", "403 approval-rejected")] {
            held(user, &mut live, &format!("https://{host}/"));
            terminal.until(&format!("{host}:443"));
            // A key that comes very soon after a question is not taken for its answer.
            eventually(|| {
                terminal.press(key);
                pending(user).is_empty()
            });
            assert_eq!(live.until("<done>"), got);
            terminal.until("Nothing waits");
        }
        terminal.press("q");
        terminal.until("over-0");
    });
}

#[test]
fn a_question_is_withdrawn_when_its_client_gives_up() {
    on_each_rung(|lab, user| {
        let flags =
            user.policy("[network]\nallow = ['allowed.test']\nask = ['POST allowed.test/**', 'neighbour.test']");
        let mut live = user.shell(&format!("--proxy-variables {flags}"));
        for way in ["--noproxy '*'", ""] {
            for request in [
                "-d x http://allowed.test/",
                "-d x https://allowed.test/",
                "http://neighbour.test/",
                "https://neighbour.test/",
            ] {
                lab.forget();
                live.send(&format!("curl -s {way} {request} &"));
                let question = the_question(user);
                live.ask("kill $!; wait");
                eventually(|| pending(user).is_empty());
                user.doorward(&format!("approve {}", question["id"])).fails(2, &["no open question"]);
                assert_eq!(user.records("approval").pop().unwrap()["event"], "withdrawn", "{way} {request}");
                assert!(lab.requests().is_empty());
                let question = held(user, &mut live, &format!("{way} {request}"));
                assert_eq!(answer(user, &mut live, &question, "approve"), "200");
            }
        }
    });
}

#[test]
fn questions_of_one_second_are_listed_in_the_order_in_which_they_came() {
    lab(|_, user| {
        let (mut run, ports) = (user.shell("--ask"), 1..=6);
        let listed = || user.ok("approvals");
        for port in ports.clone() {
            run.send(&format!("{PROBE} -m 200 http://allowed.test:800{port}/ &"));
            eventually(|| listed().contains(&format!(":800{port}")));
        }
        let listed = listed();
        assert!(ports.map(|port| listed.find(&format!(":800{port}"))).is_sorted(), "{listed}");
    });
}
