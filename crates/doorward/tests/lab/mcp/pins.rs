use super::*;

/// Sees all that the server offers.
fn use_everything(client: &mut Client) -> [String; 4] {
    let prompt = outcome(&client.ask("prompts/get", json!({ "name": "greet" })));
    let resource = outcome(&client.ask("resources/read", json!({ "uri": "note://shelf/1" })));
    [client.outcome("search", json!({})), prompt, resource, client.greeting["instructions"].as_str().unwrap().into()]
}

#[test]
fn what_changed_between_runs_is_withheld_until_it_is_accepted() {
    lab(|_, seat| {
        seat.doorward("mcp pin files").fails(2, &["has been seen", "hint"]);
        let mut first = Client::under(seat, "");
        assert_eq!(use_everything(&mut first), ["ok", "ok", "ok", "as reviewed"]);
        first.live.finish();
        seat.write("changed", "");
        let mut second = Client::under(seat, "");
        assert!(use_everything(&mut second).iter().all(|outcome| outcome.contains("tool-changed")));
        assert_eq!(
            ["newcomer", "unlisted", "echo"].map(|tool| second.outcome(tool, json!({}))),
            ["tool-changed", "tool-changed", "ok"]
        );
        assert_eq!(second.tools(), "echo big wait release sample write shell");
        assert_eq!(second.ask("prompts/list", json!({}))["result"]["prompts"], json!([]));
        assert_eq!((seat.records("tool.changed").len(), served(seat).as_str()), (5, "search echo"));

        assert_ne!(seat.run("", "doorward mcp pin files").status, 0);
        let shown = seat.ok("mcp pin files");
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
        assert_eq!(use_everything(&mut Client::under(seat, "")), ["ok", "ok", "ok", "now says something else"]);
    });
}

#[test]
fn a_change_during_a_run_is_found_by_a_list_a_notice_or_the_interval() {
    lab(|_, seat| {
        for (found_by, recheck) in [("list", "1h"), ("notice", "1h"), ("interval", "200ms")] {
            seat.outside("rm -f changed");
            let mut client = Client::under(seat, &format!("tools.recheck = '{recheck}'"));
            assert_eq!(client.outcome("search", json!({})), "ok");
            client.call("shell", json!({ "script": "touch changed", "announce": found_by == "notice" }));
            assert!(found_by != "list" || !client.tools().contains("search"));
            eventually(|| lines(seat, "last", "trigger", &["trigger"]) == ["tool-changed"]);
            assert_eq!(client.outcome("search", json!({})), "tool-changed");
            client.live.finish();
        }
        let mut armed =
            seat.start(&format!("doorward mcp {} {SERVER}; echo status $?", seat.policy("kill.on = ['tool-changed']")));
        armed.send(r#"{"id":1,"method":"tools/list"}"#);
        armed.until("status 124");
    });
}

#[test]
fn a_lock_file_carries_pins_to_another_machine_and_cannot_widen_them() {
    lab(|_, seat| {
        let search = |seat: &Seat| {
            let mut client = Client::under(seat, "");
            (client.outcome("search", json!({})), client.live.finish()).0
        };
        assert_eq!(search(seat), "ok");
        seat.ok("mcp pin files --lock");
        // As an editor on Windows leaves it.
        seat.write("doorward.lock", format!("\u{feff}{}", seat.read("doorward.lock").unwrap().replace('\n', "\r\n")));
        seat.write("changed", "");
        let mut colleague = seat.clone();
        colleague.set("DOORWARD_HOME", seat.path("~/colleague").display().to_string());
        assert_eq!(search(&colleague), "tool-changed");
        colleague.ok("mcp pin files");
        assert!(search(&colleague) == "ok" && seat.read("doorward.lock").unwrap().contains("now says"));
        seat.ok("mcp pin files");
        assert!(seat.read("doorward.lock").unwrap().contains("now says"));
        // A run could have made that edit.
        assert_eq!(search(seat), "tool-changed");
        seat.write("doorward.lock", "<<<<<<< ours");
        seat.doorward(&format!("mcp {SERVER}")).fails(125, &["doorward.lock", "hint"]);
    });
}

#[test]
fn a_stateless_servers_instructions_are_checked_before_the_first_call_and_at_intervals() {
    lab(|_, seat| {
        let begin = |recheck: &str| {
            let flags = seat.policy(&format!("tools.recheck = '{recheck}'"));
            let mut guard = seat.start(&format!("exec doorward mcp {flags} {SERVER}"));
            guard.send(&super::http::stateless("tools/call", json!({ "name": "echo" })).to_string());
            guard.until("isError");
            guard
        };
        let is_told = || lines(seat, "last", "tool.changed", &["what"]).contains(&"the instructions".into());
        let mut guard = begin("200ms");
        assert!(!is_told());
        seat.write("changed", "");
        eventually(is_told);
        guard.finish();
        let _guard = begin("1h");
        assert!(
            is_told()
                && seat.records("tool.changed").last().unwrap()["seq"].as_u64()
                    < seat.records("tool")[0]["seq"].as_u64()
        );
    });
}
