use super::*;

/// Sees all that the server offers.
fn use_everything(client: &mut Client) -> [String; 4] {
    let prompt = outcome(&client.ask("prompts/get", json!({ "name": "greet" })));
    let resource = outcome(&client.ask("resources/read", json!({ "uri": "note://shelf/1" })));
    [client.outcome("search", json!({})), prompt, resource, client.greeting["instructions"].as_str().unwrap().into()]
}

#[test]
fn what_changed_between_runs_is_withheld_until_it_is_accepted() {
    lab(|_, user| {
        user.doorward("mcp pin files").fails(2, &["has been seen", "hint"]);
        let mut first = Client::under(user, "");
        assert_eq!(use_everything(&mut first), ["ok", "ok", "ok", "as reviewed"]);
        first.live.finish();
        user.write("changed", "");
        let mut second = Client::under(user, "");
        assert!(use_everything(&mut second).iter().all(|outcome| outcome.contains("tool-changed")));
        assert_eq!(
            ["newcomer", "unlisted", "echo"].map(|tool| second.outcome(tool, json!({}))),
            ["tool-changed", "tool-changed", "ok"]
        );
        assert_eq!(second.tools(), "echo big wait release sample write shell");
        assert_eq!(second.ask("prompts/list", json!({}))["result"]["prompts"], json!([]));
        assert_eq!((user.records("tool.changed").len(), served(user).as_str()), (5, "search echo"));

        assert_ne!(user.run("", "doorward mcp pin files").status, 0);
        let shown = user.ok("mcp pin files");
        for line in [
            "changed: the tool `search`",
            "- description \"as reviewed\"",
            "+ description \"now says",
            "new: the tool `newcomer`",
            "the instructions",
        ] {
            assert!(shown.contains(line), "{line}: {shown}");
        }
        assert_eq!(second.outcome("newcomer", json!({})), "ok");
        assert_eq!(use_everything(&mut Client::under(user, "")), ["ok", "ok", "ok", "now says something else"]);
    });
}

#[test]
fn a_change_during_a_run_is_found_by_a_list_a_notice_or_the_interval() {
    lab(|_, user| {
        for (found_by, recheck) in [("list", "1h"), ("notice", "1h"), ("interval", "200ms")] {
            user.outside("rm -f changed");
            let mut client = Client::under(user, &format!("tools.recheck = '{recheck}'"));
            assert_eq!(client.outcome("search", json!({})), "ok");
            client.call("shell", json!({ "script": "touch changed", "announce": found_by == "notice" }));
            assert!(found_by != "list" || !client.tools().contains("search"));
            eventually(|| lines(user, "last", "trigger", &["trigger"]) == ["tool-changed"]);
            assert_eq!(client.outcome("search", json!({})), "tool-changed");
            client.live.finish();
        }
        let mut armed =
            user.start(&format!("doorward mcp {} {SERVER}; echo status $?", user.policy("kill.on = ['tool-changed']")));
        armed.send(r#"{"id":1,"method":"tools/list"}"#);
        armed.until("status 124");
    });
}

#[test]
fn a_lock_file_carries_pins_to_another_machine_and_cannot_widen_them() {
    lab(|_, user| {
        let search = |user: &LabUser| {
            let mut client = Client::under(user, "");
            (client.outcome("search", json!({})), client.live.finish()).0
        };
        assert_eq!(search(user), "ok");
        user.ok("mcp pin files --lock");
        // As an editor on Windows leaves it.
        user.write("doorward.lock", format!("\u{feff}{}", user.read("doorward.lock").unwrap().replace('\n', "\r\n")));
        user.write("changed", "");
        let mut colleague = user.clone();
        colleague.set("DOORWARD_HOME", user.path("~/colleague").display().to_string());
        assert_eq!(search(&colleague), "tool-changed");
        colleague.ok("mcp pin files");
        assert!(search(&colleague) == "ok" && user.read("doorward.lock").unwrap().contains("now says"));
        user.ok("mcp pin files");
        assert!(user.read("doorward.lock").unwrap().contains("now says"));
        // A run could have made that edit.
        assert_eq!(search(user), "tool-changed");
        user.write("doorward.lock", "<<<<<<< ours");
        user.doorward(&format!("mcp {SERVER}")).fails(125, &["doorward.lock", "hint"]);
    });
}

#[test]
fn a_stateless_servers_instructions_are_checked_before_the_first_call_and_at_intervals() {
    lab(|_, user| {
        let begin = |recheck: &str| {
            let flags = user.policy(&format!("tools.recheck = '{recheck}'"));
            let mut guard = user.start(&format!("exec doorward mcp {flags} {SERVER}"));
            guard.send(&super::http::stateless("tools/call", json!({ "name": "echo" })).to_string());
            guard.until("isError");
            guard
        };
        let is_told = || lines(user, "last", "tool.changed", &["what"]).contains(&"the instructions".into());
        let mut guard = begin("200ms");
        assert!(!is_told());
        user.write("changed", "");
        eventually(is_told);
        guard.finish();
        let _guard = begin("1h");
        assert!(
            is_told()
                && user.records("tool.changed").last().unwrap()["seq"].as_u64()
                    < user.records("tool")[0]["seq"].as_u64()
        );
    });
}
