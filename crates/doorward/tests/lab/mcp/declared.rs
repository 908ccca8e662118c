use prove::PROBE;

use super::*;
use crate::SECRET;

fn declaration() -> String {
    format!(
        r#"[servers.files]
        command = ["python3", "{SCRIPT}"]
        network.allow = ["allowed.test"]
        credentials.lab = {{ from = {{ env = "PLAIN" }}, to = ["allowed.test"] }}"#
    )
}

#[test]
fn a_declared_server_has_its_own_sandbox_and_both_sides_keep_a_record() {
    lab(|lab, user| {
        user.set("PLAIN", SECRET);
        let flags = user
            .policy(&format!("network.allow = ['neighbour.test']\ntools.deny = ['files/write']\n{}", declaration()));
        // The agent names a command of its own, and gains nothing.
        let mut client =
            Client::of(user, &format!("run {flags} --name agent -- doorward mcp --name files -- touch gained"));
        assert_eq!(client.outcome("write", json!({})), "denied");
        assert_eq!(
            client.shell(&format!("{PROBE} https://allowed.test/; {PROBE} https://neighbour.test/")),
            "200 403 not-listed"
        );
        assert_eq!(lab.requests()[0].header("authorization").unwrap(), format!("Bearer {SECRET}"));
        assert_eq!(client.live.finish(), 0);
        assert!(user.read("gained").is_none() && !LabUser::is_running(SCRIPT));
        assert_eq!(lines(user, "agent", "tool", &["tool", "verdict"]), ["write deny", "shell allow"]);
        assert_eq!(
            (lines(user, "files", "tool", &["tool"]), lines(user, "files", "connect", &["verdict"]).len()),
            (vec!["shell".into()], 2)
        );
        user.outside("doorward verify agent; doorward verify files");
        assert_eq!(user.inside(&flags, &format!("{PROBE} https://allowed.test/; echo \"$PLAIN\"")), "403 not-listed");
    });
}

#[test]
fn the_inner_side_can_only_narrow() {
    lab(|_, user| {
        user.set("PLAIN", SECRET);
        let rules = "[tools]\nallow = ['*/echo', '*/search']\nrate = [{ tool = '*/echo', max = 1, per = '1h' }]";
        let flags = user.policy(&format!("{rules}\n{}", declaration()));
        user.write("narrow.toml", "tools.deny = ['*/search']");
        // An undeclared server is a child run, with the same guard before it.
        for server in ["--name files", &SERVER.replace("files", "own")] {
            let mut client = Client::of(user, &format!("run {flags} -- doorward mcp --policy narrow.toml {server}"));
            assert_eq!(
                ["echo", "search", "write"].map(|tool| client.outcome(tool, json!({}))),
                ["ok", "denied", "not-listed"]
            );
            assert_eq!(client.live.finish(), 0);
        }
        for wider in ["tools.allow = ['files/write']", "servers.files.command = ['sh']"] {
            user.write("wide.toml", wider);
            user.run(&flags, "doorward mcp --policy wide.toml --name files").fails(2, &["binding-diverged"]);
        }
        user.write("call", r#"{"id":1,"method":"tools/call","params":{"name":"echo"}}"#);
        let twice = user.inside(&flags, "doorward mcp --name files < call; doorward mcp --name files < call");
        assert_eq!(
            Vec::from_iter(twice.lines().map(|line| outcome(&serde_json::from_str(line).unwrap()))),
            ["ok", "limit-reached"]
        );

        user.write("own.py", "");
        let writable = user.policy("servers.files.command = ['python3', 'own.py']");
        user.run(&writable, "doorward mcp --name files").fails(125, &["own.py, which the run can write"]);
    });
}

#[test]
fn a_journey_exits_by_its_outcome_and_leaves_a_sealed_run() {
    lab(|_, user| {
        user.write(
            "tests/rules.toml",
            "[tools]\ndeny = ['@destructive']\nask = ['files/search']\nplan = ['files/write']",
        );
        let steps = format!(
            r#"policy = "rules.toml"
            evidence = ["tools", "plans"]
            servers.files.command = ["python3", "{SCRIPT}"]
            step = [
                {{ tool = "files/echo", arguments = {{ a = "hello" }}, contains = "hello", records = ["untrusted"] }},
                {{ tool = "files/shell", reason = "denied" }},
                {{ tool = "files/search", verdict = "ask" }},
                {{ tool = "files/resource:note://open/1", lacks = "private" }},
                {{ tool = "files/doorward_plan", arguments.steps = [{{ tool = "write" }}] }},
                {{ tool = "files/doorward_apply" }},
            ]"#
        );
        let travel =
            |text: &str| user.doorward(&format!("mcp journey {}", user.write("tests/journey.toml", text).display()));
        let done = travel(&steps);
        assert!(done.status == 0 && done.out.matches("ok ").count() == 6 && served(user) == "echo write", "{done:?}");
        user.ok("verify journey");
        let done = travel(
            &steps
                .replace("reason = \"denied\"", "verdict = \"allow\"")
                .replace("contains = \"hello", "contains = \"bye"),
        );
        assert!(
            done.status == 1
                && done.out.contains("expected allow, and got deny (denied)")
                && done.out.contains("lacks the text"),
            "{done:?}"
        );
        assert_eq!(lines(user, "journey", "journey", &["holds"])[..3], ["false", "false", "true"]);
        travel(&steps.replace("\"plans\"", "\"anchor\"")).fails(1, &["lacks the evidence `anchor`"]);
        let denying = |tool: &str| {
            travel(&steps.replace("shell\", reason = \"denied", &format!("{tool}\", verdict = \"deny"))).status
        };
        assert_eq!((denying("shell"), denying("shlel")), (0, 1));
        travel(&steps.replace("\"private\"", "\"\"")).fails(2, &["step 4", "tests nothing"]);
        travel(&steps.replace("verdict", "verdikt")).fails(2, &["verdikt", "line 7", "hint"]);
        travel(&steps.replace("files/echo", "flies/echo")).fails(2, &["did you mean `files`"]);
    });
}

#[test]
fn the_servers_of_one_run_share_its_untrusted_content_and_its_rates() {
    lab(|_, user| {
        let server = |name: &str, origin: &str| {
            format!("servers.{name} = {{ command = ['python3', '{SCRIPT}'], origin = '{origin}' }}\n")
        };
        let rules = "guard.after_untrusted = 'deny'\ntools.rate = [{ tool = '*/echo', max = 1, per = '1h' }]\n";
        let flags = user.policy(&[rules, &server("web", "untrusted"), &server("files", "trusted")].concat());
        let calls =
            [("files", "write"), ("web", "echo"), ("files", "write"), ("files", "echo")].map(|(server, tool)| {
                let call = json!({ "id": 1, "method": "tools/call", "params": { "name": tool } });
                user.write(tool, call.to_string());
                format!("doorward mcp --name {server} < {tool}")
            });
        let said = user.inside(&flags, &calls.join("\n"));
        assert_eq!(
            Vec::from_iter(said.lines().map(|line| outcome(&serde_json::from_str(line).unwrap()))),
            ["ok", "ok", "untrusted-origin", "limit-reached"]
        );
    });
}
