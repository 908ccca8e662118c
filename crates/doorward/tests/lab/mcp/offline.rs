//! What is made of tool calls once they are over, or before any is made.

use super::*;

#[test]
fn a_call_is_a_span_under_its_run_and_a_refused_one_an_error() {
    lab(|lab, user| {
        user.set("OTEL_EXPORTER_OTLP_ENDPOINT", "https://neighbour.test");
        user.set("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
        user.set("OTEL_EXPORTER_OTLP_TIMEOUT", "60000");
        let mut client = Client::under(user, "tools.deny = ['files/write']");
        assert_eq!(["echo", "write"].map(|tool| client.outcome(tool, json!({ "a": "private" }))), ["ok", "denied"]);
        assert_eq!(client.live.finish(), 0);
        let exports = lab.requests().into_iter().map(|it| serde_json::from_slice::<Value>(&it.body).unwrap());
        let spans = Vec::from_iter(
            exports.flat_map(|it| it["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()),
        );
        let [run, allowed, refused] = ["doorward run", "tool files/echo", "tool files/write"]
            .map(|name| spans.iter().find(|span| span["name"] == name).unwrap());
        for (span, verdict, error) in [(allowed, "allow", ""), (refused, "deny", "denied")] {
            let said = span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == "doorward.verdict");
            assert_eq!(said.unwrap()["value"]["stringValue"], verdict);
            assert_eq!(span["parentSpanId"], run["spanId"]);
            assert_eq!(::record::plain(&span["status"]["message"]), error);
        }
        assert!(!json!(spans).to_string().contains("private"));
    });
}

#[test]
fn replay_and_suggest_judge_recorded_calls() {
    lab(|_, user| {
        let rules = "[tools]\nallow = ['*/echo', '*/big', '*/resource:*']\nask = ['files/write']\ndeny = ['*/shell']\n\
            rate = [{ tool = '*/echo', max = 2, per = '1h' }]";
        let mut client = Client::under(user, rules);
        assert_eq!(
            ["echo", "echo", "echo", "search", "shell", "doorward_status"].map(|tool| client.outcome(tool, json!({}))),
            ["ok", "ok", "limit-reached", "not-listed", "denied", "ok"]
        );
        client.ask("resources/read", json!({ "uri": "note://open/1" }));
        client.send("tools/call", json!({ "name": "write" }));
        answer(user, "approve");
        assert_eq!((outcome(&client.answer()).as_str(), client.live.finish()), ("ok", 0));
        let log = user.ok("log --table");
        assert!(log.lines().any(|line| line.contains("approval") && line.contains("ask   files/write")), "{log}");

        let replay = |rules: &str| user.doorward(&format!("policy replay files {}", user.policy(rules)));
        let same = replay(rules);
        assert_eq!(same.out, "0 of 6 decisions would change");
        same.fails(0, &["files/echo has a constraint, a rate", "not judged: 1 of the tool calls"]);
        assert_eq!(
            Vec::from_iter(replay("[tools]\ndeny = ['files/@read-only']\nplan = ['*/write']").out.lines()),
            [
                "files/echo, 2 times: was allow, would be deny (denied) by `files/@read-only` in `tools.deny`",
                "files/resource:note://open/1: was allow, would be deny (denied) by `files/@read-only` in `tools.deny`",
                "files/shell: was deny, would be allow",
                "files/write: was ask, would be deny (plan-required) by `*/write` in `tools.plan`",
                "5 of 6 decisions would change"
            ]
        );

        let suggested = user.ok("policy suggest files");
        assert!(suggested.contains("a deny or a ceiling refused it: the tool files/shell"), "{suggested}");
        let mut client = Client::under(user, &suggested);
        assert_eq!(
            ["echo", "search", "big", "shell"].map(|tool| client.outcome(tool, json!({}))),
            ["ok", "ok", "not-listed", "denied"]
        );
    });
}

#[test]
fn a_policys_test_holds_its_tool_rules_or_says_that_it_does_not() {
    lab(|_, user| {
        user.write("rules.toml", "[tools]\nallow = ['files/*']\nask = ['@destructive']\ndeny = ['*/prompt:*']");
        let test = |text: &str| {
            user.write("expected.toml", format!("policy = 'rules.toml'\n{text}"));
            user.doorward("policy test expected.toml")
        };
        let held = test(
            "[expect_tools]\nallow = ['files/read @read-only']\nask = ['files/write']\n\
             not-listed = ['git/log @read-only']\ndenied = ['files/prompt:greet']",
        );
        assert_eq!((held.status, held.out.as_str(), held.errors.as_str()), (0, "4 of 4 hold", ""));
        let failed = test("expect_tools.allow = ['files/write']");
        assert!(failed.status == 1 && failed.out.contains("expected allow, got ask by `@destructive`"), "{failed:?}");
        test("expect_tools.allow = ['files/read @readonly']").fails(2, &["@read-only"]);
        test("expect.deny = ['denied.test']").fails(0, &["`[tools]` is not tested", "[expect_tools]"]);
    });
}
