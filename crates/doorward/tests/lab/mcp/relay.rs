use prove::PROBE;

use super::*;
use crate::SECRET;

#[test]
fn calls_overlap_and_progress_cancellation_and_the_servers_requests_pass() {
    lab(|_, user| {
        let mut client = Client::under(user, "");
        let waiting = client.send("tools/call", json!({ "name": "wait", "_meta": { "progressToken": "p" } }));
        assert_eq!(client.next()["params"], json!({ "progressToken": "p", "progress": 1 }));
        let sampling = client.send("tools/call", json!({ "name": "sample" }));
        assert_eq!(client.next()["method"], "sampling/createMessage");
        client.live.send(r#"{"jsonrpc":"2.0","id":"question","result":{"said":"yes"}}"#);
        let sampled = client.answer();
        assert_eq!((&sampled["id"], text(&sampled).as_str()), (&json!(sampling), r#"{"said": "yes"}"#));

        let cancel =
            format!(r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{waiting}}}}}"#);
        client.live.send(&cancel);
        assert_eq!(client.ask("tasks/get", json!({ "taskId": "t" }))["result"]["got"]["taskId"], "t");
        assert!(user.read("heard.log").unwrap().contains(&cancel));
        assert_eq!(client.live.finish(), 0);
        assert_eq!(
            lines(user, "last", "tool", &["server", "tool", "verdict"]),
            ["files wait allow", "files sample allow"]
        );
    });
}

#[test]
fn bytes_pass_unchanged_and_bad_lines_reach_no_server() {
    lab(|_, user| {
        let odd = r#"{ "id":1, "x":[1.50,123456789012345678901234567890], "method":"tools/call", "params":{"name":"big","arguments":{"a":"private"}} }"#;
        let bad = [
            "not json",
            r#"[{"id":2,"method":"tools/call","params":{"name":"write"}}]"#,
            r#"{"id":3,"method":"tools/call","params":{"name":"echo","name":"write"}}"#,
            r#"{"method":"tools/call","params":{"name":"write"}}"#,
            r#"{"id":4,"method":"tools/call","params":{"name":["write"]}}"#,
            &format!(r#"{{"id":6,"method":"ping","params":{}{}}}"#, "[".repeat(127), "]".repeat(127)),
            &format!(
                r#"{{"id":5,"method":"tools/call","params":{{"name":"write","pad":"{}"}}}}"#,
                " ".repeat(64 << 20)
            ),
        ];
        user.write("~/in", format!("{}\n\n{odd}\n", bad.join("\n")));
        // The client stays until it has its answer.
        let client = "{ cat ~/in; until grep -qs unknown ~/out; do sleep 0.1; done; }";
        let done = user.execute(&format!("{client} | doorward mcp {SERVER} > ~/out"));
        assert!(done.status == 0 && done.errors.contains("a banner"), "{done:?}");
        let out = user.read("~/out").unwrap();
        let (errors, results): (Vec<_>, Vec<_>) = out.lines().partition(|line| line.len() < 1000);
        for why in ["not JSON", "batches", "repeated", "needs an id", "with a text", "127 levels", "64 MiB"] {
            assert!(errors.len() == 7 && errors.iter().any(|error| error.contains(why)), "{why}: {errors:?}");
        }
        assert!(
            results.len() == 1
                && results[0].len() > 11 << 20
                && results[0].ends_with(&format!("1{}}}}}", "0".repeat(30)))
        );
        assert!(served(user) == "big" && user.read("heard.log").unwrap().contains(odd));
        assert!(!user.ok("log --json").contains("private"));
        // Calls are judged beside the reading of later lines.
        let mut reasons = lines(user, "last", "message.refused", &["reason"]);
        reasons.sort();
        assert_eq!(reasons, [&["denied"; 5][..], &["limit-reached"; 2]].concat());
    });
}

#[test]
fn a_server_is_confined_gets_its_credential_at_the_door_and_leaves_nothing() {
    lab(|lab, user| {
        let flags = crate::keyed(user, "");
        // It ignores both the end of its input and the request to end.
        let server = format!("sh -c 'trap \"\" TERM; python3 {SCRIPT}; sleep 7654'");
        let mut client = Client::of(user, &format!("mcp {flags} --name files -- {server}"));
        assert_eq!(client.shell(&format!("{PROBE} https://denied.test/")), "403 not-listed");
        assert_eq!(client.shell(&format!("{PROBE} https://allowed.test/")), "200");
        assert_eq!(lab.requests()[0].header("authorization").unwrap(), format!("Bearer {SECRET}"));
        assert!(!client.shell("env; setsid sleep 7655 > /dev/null &").contains(SECRET));
        assert_eq!(client.live.finish(), 0);
        eventually(|| !LabUser::is_running("7654") && !LabUser::is_running("7655"));
        user.ok("verify");
    });
}

#[test]
fn a_server_that_ends_is_said_to_have() {
    lab(|_, user| {
        let mut client = Client::under(user, "");
        let answer = client.call("shell", json!({ "script": "kill -9 $PPID" }));
        assert!(answer["error"]["message"].as_str().unwrap().contains("ended before it answered"));
        assert_eq!(client.live.await_end(), -9);
        user.doorward("mcp --name files -- absent").fails(127, &["command not found"]);
        user.doorward("mcp --name files").fails(125, &["declares no server files", "hint"]);
        // Where desktop applications start it.
        assert!(
            user.outside("cd /; doorward mcp --name x -- sh -c 'touch /made || echo kept out >&2' 2>&1")
                .contains("kept out")
        );
    });
}

#[test]
fn the_guards_own_tools_tell_and_stop_and_a_halt_holds() {
    lab(|_, user| {
        let mut client = Client::under(user, "tools.deny = ['files/shell']");
        assert_eq!(client.outcome("shell", json!({})), "denied");
        let status = &client.call("doorward_status", json!({}))["result"]["structuredContent"];
        assert_eq!((&status["state"], &status["refusals"][0]["target"]), (&json!("enforced"), &json!("files/shell")));
        user.ok("halt --run files");
        assert_eq!(client.outcome("echo", json!({})), "halted");
        user.ok("resume --run files");
        assert_eq!(client.outcome("echo", json!({})), "ok");
        assert_eq!(client.outcome("doorward_stop", json!({ "reason": "lost" })), "ok");
        assert_eq!((client.live.await_end(), served(user).as_str()), (124, "echo"));
    });
}

#[test]
fn an_unreadable_answer_fails_its_call_and_is_not_printed() {
    lab(|_, user| {
        let flags = user.policy("secrets.on_found = 'report'");
        let mut client = Client::of(user, &format!("mcp {flags} {SERVER} 2> ~/errors"));
        for (raw, why) in [
            (r#"{"jsonrpc":"2.0","id":$ID,"result":{"private":NaN}}"#, "not JSON"),
            (r#"{"result":{"id":0,"private":"café"},"id":$ID}"#, "UTF-8"),
            (r#"{"jsonrpc":"2.0","id":$ID,"result":{"private":"cut sh"#, "not JSON"),
            (r#"[{"jsonrpc":"2.0","id":$ID,"result":{"private":1}}]"#, "batches"),
        ] {
            let answer = client.call("echo", json!({ "raw": raw }));
            assert!(answer["error"]["message"].as_str().unwrap().contains(why), "{raw}: {answer}");
        }
        // The server's own request has an id of its own, though it looks the same.
        let question = r#"{"jsonrpc":"2.0","id":$ID,"method":"roots/list","params":{"private":NaN}}"#;
        for raw in [question, &format!("logged in with {KEY}")] {
            assert_eq!(client.outcome("echo", json!({ "raw": raw })), "ok");
        }
        eventually(|| user.read("heard.log").unwrap().contains("-32700"));
        assert_eq!(client.live.finish(), 0);
        let errors = user.read("~/errors").unwrap();
        assert!(errors.contains("logged in with") && errors.contains("is dropped: that is not JSON"), "{errors}");
        assert!(!errors.contains("private") && !errors.contains(KEY), "{errors}");
    });
}
