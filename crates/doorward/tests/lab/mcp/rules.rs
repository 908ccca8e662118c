use super::*;

#[test]
fn the_lists_decide_by_name_and_annotation_and_follow_an_edit() {
    lab(|_, user| {
        for (rules, listed, reason) in [
            ("allow = ['@read-only']", "echo big wait release sample search", "not-listed"),
            ("allow = ['FILES/e*', 'other/*']", "echo", "not-listed"),
            ("deny = ['@destructive']", "echo big wait release sample write search", "denied"),
            ("allow = ['*/*']\ndeny = ['files/@open-world']", "echo big wait release sample write", "denied"),
        ] {
            let mut client = Client::under(user, &format!("[tools]\n{rules}"));
            assert_eq!((client.outcome("shell", json!({})), client.tools()), (reason.into(), listed.into()));
            client.live.finish();
        }
        let ceiling = user.write("~/ceiling.toml", "tools.allow = ['files/echo', 'files/write']");
        let mut client = Client::of(user, &format!("mcp {} --ceiling {} {SERVER}", user.policy(""), ceiling.display()));
        assert_eq!([client.outcome("search", json!({})), client.outcome("write", json!({}))], ["denied", "ok"]);
        user.policy("tools.deny = ['files/write']");
        eventually(|| client.tools() == "echo");
        assert_eq!((client.outcome("write", json!({})), served(user)), ("denied".into(), "write".into()));
    });
}

#[test]
fn resources_prompts_completions_and_subscriptions_take_the_same_chain() {
    lab(|_, user| {
        let mut client =
            Client::under(user, "[tools]\nallow = ['files/resource:*']\ndeny = ['*/resource:note://private/*']");
        assert_eq!(client.ask("resources/list", json!({}))["result"]["resources"], json!([{ "uri": "note://open/1" }]));
        for (uri, expected) in
            [("note://open/1", "ok"), ("note://private/1", "denied"), ("note://open/../%70rivate/1", "denied")]
        {
            for (method, params) in [
                ("resources/read", json!({ "uri": uri })),
                ("resources/subscribe", json!({ "uri": uri })),
                ("completion/complete", json!({ "ref": { "type": "ref/resource", "uri": uri } })),
                ("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": [uri] } })),
            ] {
                assert_eq!(outcome(&client.ask(method, params)), expected, "{method} {uri}");
            }
        }
        assert_eq!(outcome(&client.ask("prompts/get", json!({ "name": "greet" }))), "not-listed");
        assert_eq!(outcome(&client.ask("novel/method", json!({}))), "not-listed");
        assert!(!user.read("heard.log").unwrap().contains("rivate") && user.records("tool").len() == 14);
        for (rule, expected) in [
            ("plan = ['files/resource:*']", "plan-required"),
            ("constraint = [{ tool = 'files/resource:*', argument = 'a', max = 1 }]", "argument-refused"),
            ("plan = ['files/*']", "ok"),
        ] {
            let mut client = Client::under(user, &format!("[tools]\n{rule}"));
            assert_eq!(outcome(&client.ask("resources/read", json!({ "uri": "note://open/1" }))), expected, "{rule}");
        }
    });
}

#[test]
fn arguments_are_held_against_their_constraints() {
    lab(|_, user| {
        user.outside("mkdir -p a/b; ln -s /etc out; ln -s a/b deep; ln -s /etc/absent dangling; touch hidden");
        let mut client = Client::under(
            user,
            r#"files.hide = ["hidden"]
            network.allow = ["GET allowed.test/docs/**"]
            [tools]
            record = "arguments"
            constraint = [
                { tool = "files/echo", argument = "path", under = ["."] },
                { tool = "files/search", argument = "url", https_only = true },
                { tool = "files/write", argument = "edits.name", pattern = '[a-z]+', max_length = 3 },
                { tool = "files/write", argument = "count", min = 1, max = 5, optional = true },
            ]"#,
        );
        let path = |path: Value| ("echo", json!({ "path": path }));
        let url = |url: &str| ("search", json!({ "url": url }));
        let edit = |name: &str, count: Value| {
            ("write", json!({ "edits": [{ "name": "a" }, { "name": name }], "count": count }))
        };
        let good = [
            path(json!("a/new")),
            path(json!(["deep/x", "."])),
            url("https://allowed.test/docs/1"),
            edit("abc", json!(5)),
            edit("a", json!(null)),
        ];
        let paths =
            ["../x", "out/passwd", "dangling", "deep/../../x", "~/x", "hidden", "doorward.toml", "file:///etc/passwd"];
        let urls = [
            "http://allowed.test/docs/1",
            "https://allowed.test/else",
            "https://denied.test/",
            "https://denied.test\\@allowed.test/docs/1",
        ];
        let bad = [
            ("echo", json!({})),
            ("echo", json!({ "path": "a", "Path": "/etc" })),
            path(json!(1)),
            path(json!(["a", "/etc"])),
        ];
        let edits = [edit("abcd", json!(1)), edit("a\n", json!(1)), edit("a", json!(5.5)), edit("a", json!("1"))];
        for (tool, arguments) in
            paths.map(|it| path(json!(it))).into_iter().chain(urls.map(url)).chain(bad).chain(edits)
        {
            assert_eq!(client.outcome(tool, arguments.clone()), "argument-refused", "{arguments}");
        }
        assert_eq!(served(user), "");
        for (tool, arguments) in good {
            assert_eq!(client.outcome(tool, arguments.clone()), "ok", "{arguments}");
        }
        assert_eq!(user.records("tool")[0]["values"], json!({ "path": "../x" }));
        client.live.finish();

        let mut client = Client::under(user, "tools.constraint = [{ tool = '*/*', argument = 'path', under = ['~'] }]");
        for (path, expected) in [
            ("~/notes", "ok"),
            ("~/doorward/signing.key", "argument-refused"),
            ("~/policy.toml", "argument-refused"),
            ("~/.ssh/id_rsa", "argument-refused"),
        ] {
            assert_eq!(client.outcome("echo", json!({ "path": path })), expected, "{path}");
        }
    });
}

#[test]
fn rates_and_posture_signals_bound_some_tools() {
    lab(|_, user| {
        let mut client = Client::under(
            user,
            r#"posture.require = [{ signal = "user", is = ["another"], on_failure = "warn" }]
            [tools]
            rate = [{ tool = "files/echo", max = 2, per = "1h" }]
            posture = [{ tool = "files/write", signals = ["user"] }, { tool = "files/search", signals = ["not-root"] }]"#,
        );
        let outcomes = ["echo", "echo", "echo", "write", "search"].map(|tool| client.outcome(tool, json!({})));
        assert_eq!(outcomes, ["ok", "ok", "limit-reached", "posture-failed", "ok"]);
        assert_eq!(served(user), "echo echo search");
    });
}

#[test]
fn secrets_are_found_on_the_way_in_and_out() {
    lab(|_, user| {
        user.write("key", KEY);
        for (on_found, expected, action) in
            [("deny", "secret-found", "refused"), ("redact", "ok", "redacted"), ("report", "ok", "reported")]
        {
            let mut client =
                Client::under(user, &format!("secrets.on_found = '{on_found}'\ntools.record = 'arguments'"));
            // An escape does not hide it.
            let call =
                json!({ "id": 9, "method": "tools/call", "params": { "name": "write", "arguments": { "text": KEY } } });
            client.live.send(&call.to_string().replace("ghp_", "\\u0067hp_"));
            for answer in [client.answer(), client.call("shell", json!({ "script": "cat key" }))] {
                assert_eq!(
                    (outcome(&answer).as_str(), answer.to_string().contains(KEY)),
                    (expected, on_found == "report")
                );
            }
            assert_eq!(user.read("heard.log").unwrap().contains(&KEY[4..]), on_found == "report");
            let findings = lines(user, "last", "finding", &["place", "action"]);
            assert_eq!(
                (findings[0].clone(), findings.last().unwrap()),
                (format!("the arguments {action}"), &format!("the server's answer {action}"))
            );
            assert!(!user.ok("log --json").contains(&KEY[4..]));
            client.live.finish();
        }
    });
}

#[test]
fn after_an_untrusted_result_only_reading_goes_on() {
    lab(|_, user| {
        let mut client = Client::under(user, "guard.after_untrusted = 'deny'");
        client.tools();
        assert_eq!(
            ["write", "echo", "write"].map(|tool| client.outcome(tool, json!({}))),
            ["ok", "ok", "untrusted-origin"]
        );
        assert_eq!(lines(user, "last", "untrusted", &["host"]), ["mcp:files"]);
        let trusted = format!(
            "guard.after_untrusted = 'deny'\n[servers.files]\norigin = 'trusted'\ncommand = ['python3', '{SCRIPT}']"
        );
        let mut client = Client::of(user, &format!("mcp {} --name files", user.policy(&trusted)));
        assert_eq!(["echo", "write"].map(|tool| client.outcome(tool, json!({}))), ["ok", "ok"]);
    });
}

#[test]
fn a_held_call_waits_alone_for_its_answer() {
    lab(|_, user| {
        let mut client = Client::under(user, "tools.ask = ['files/write']");
        for (command, expected) in [("reject", "approval-rejected"), ("approve", "ok")] {
            client.send("tools/call", json!({ "name": "write", "arguments": { "text": "private" } }));
            assert_eq!(client.outcome("echo", json!({})), "ok");
            let question = answer(user, command);
            assert_eq!((&question["tool"], &question["arguments"]["text"]), (&json!("files/write"), &json!("private")));
            assert_eq!(outcome(&client.answer()), expected);
        }
        let id = client.send("tools/call", json!({ "name": "write" }));
        question(user);
        client.live.send(&json!({ "method": "notifications/cancelled", "params": { "requestId": id } }).to_string());
        eventually(|| user.ok("approvals --json") == "[]");
        assert!(served(user) == "echo echo write" && !user.ok("log --json").contains("private"));
    });
}

#[test]
fn a_plan_is_judged_whole_approved_once_and_judged_again() {
    lab(|_, user| {
        let rules = "record.require = ['plans']\n[tools]\nplan = ['files/write']\nask = ['files/write', 'files/search']\n\
            constraint = [{ tool = 'files/write', argument = 'path', under = ['.'] }]";
        let mut client = Client::under(user, rules);
        let step = |tool: &str, arguments: Value| json!({ "tool": tool, "arguments": arguments });
        let (write, echo) = (step("write", json!({ "path": "a/private" })), step("echo", json!({})));
        assert_eq!(client.outcome("write", write["arguments"].clone()), "plan-required");
        assert_eq!(
            client.outcome("doorward_plan", json!({ "steps": [echo, step("write", json!({ "path": "/etc" }))] })),
            "argument-refused"
        );
        let mut plan = |steps: Value| {
            client.send("tools/call", json!({ "name": "doorward_plan", "arguments": { "steps": steps } }));
            let shown = answer(user, "approve");
            assert_eq!(shown["arguments"]["steps"][0]["touches"], json!([user.path("a/private")]));
            json!({ "id": client.answer()["result"]["structuredContent"]["id"] })
        };
        let whole = plan(json!([write, step("search", json!({}))]));
        let (failing, stale) =
            (plan(json!([write, step("echo", json!({ "fail": 1 })), write])), plan(json!([write, echo])));
        assert_eq!(served(user), "");
        assert_eq!(client.outcome("doorward_apply", json!({ "id": whole["id"], "steps": [] })), "argument-refused");
        assert_eq!(
            [&whole, &whole, &failing].map(|id| client.outcome("doorward_apply", id.clone())),
            ["ok", "plan-required", "failed"]
        );
        user.outside("ln -s /etc a");
        assert_eq!(client.outcome("doorward_apply", stale), "argument-refused");
        assert_eq!((served(user).as_str(), client.live.finish()), ("write search write echo", 0));
        assert_eq!(
            lines(user, "last", "plan", &["event"]),
            ["refused", "accepted", "accepted", "accepted", "applied", "stopped", "stopped"]
        );
        let sealed = user.doorward("evidence seal last --output ~/run.zip");
        assert!(
            sealed.status == 0 && !sealed.errors.contains("missing") && !user.ok("log --json").contains("private"),
            "{sealed:?}"
        );
    });
}

#[test]
fn a_clients_answer_to_the_servers_question_is_scanned() {
    lab(|_, user| {
        for on_found in ["deny", "report"] {
            let mut client = Client::under(user, &format!("secrets.on_found = '{on_found}'"));
            client.send("tools/call", json!({ "name": "sample" }));
            assert_eq!(client.next()["method"], "sampling/createMessage");
            client.live.send(&json!({ "id": "question", "result": { "said": KEY } }).to_string());
            assert_eq!(outcome(&client.answer()), "ok");
            assert_eq!(user.read("heard.log").unwrap().contains(KEY), on_found == "report");
            assert_eq!(lines(user, "last", "finding", &["place"])[0], "the client's message");
            client.live.finish();
        }
    });
}

#[test]
fn cancelling_a_plan_cancels_its_step_and_closes_it_in_the_record() {
    lab(|_, user| {
        let mut client = Client::under(user, "tools.plan = ['files/write']");
        let steps = ["echo", "wait", "write"].map(|tool| json!({ "tool": tool }));
        let id = client.call("doorward_plan", json!({ "steps": steps }))["result"]["structuredContent"]["id"].take();
        let applying = client.send("tools/call", json!({ "name": "doorward_apply", "arguments": { "id": id } }));
        eventually(|| served(user) == "echo wait");
        let heard = || {
            let log = user.read("heard.log").unwrap();
            Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
        };
        let step = heard().into_iter().find(|message| message["params"]["name"] == "wait").unwrap()["id"].take();
        client
            .live
            .send(&json!({ "method": "notifications/cancelled", "params": { "requestId": applying } }).to_string());
        eventually(|| heard().iter().any(|message| message["params"]["requestId"] == step));
        assert_eq!(client.outcome("release", json!({})), "ok");
        let closing = user.records("plan").pop().unwrap();
        let outcomes = closing["steps"].as_array().unwrap().iter().map(|step| step["outcome"].as_str().unwrap());
        assert_eq!(
            (&closing["event"], Vec::from_iter(outcomes)),
            (&json!("stopped"), vec!["done", "cancelled", "not run"])
        );
        assert_eq!(served(user), "echo wait release");
    });
}

#[test]
fn by_default_a_secret_meets_what_it_would_on_its_way_to_a_host() {
    lab(|_, user| {
        user.set("DEPLOY_TOKEN", crate::SECRET);
        user.write("both", format!("{KEY} {}", crate::SECRET));
        let link = format!("https://allowed.test/file?token={KEY}");
        for (origin, expected) in [("untrusted", "secret-found"), ("trusted", "ok")] {
            user.write("heard.log", "");
            let flags =
                user.policy(&format!("servers.files = {{ command = ['python3', '{SCRIPT}'], origin = '{origin}' }}"));
            let mut client = Client::of(user, &format!("run {flags} -- doorward mcp --name files"));
            for text in [KEY, crate::SECRET] {
                assert_eq!(client.outcome("echo", json!({ "text": text })), expected);
            }
            let heard = user.read("heard.log").unwrap();
            assert_eq!((heard.contains(KEY), heard.contains(crate::SECRET)), (origin == "trusted", false));
            assert_eq!(client.outcome("echo", json!({ "text": link })), "ok");
            assert_eq!(client.shell("cat both"), format!("{KEY} {}", "*".repeat(crate::SECRET.len())));
            client.live.finish();
        }
    });
}
