//! Which models may be asked, and what a provider may do for a run.

use serde_json::{Value, json};

use super::{POLICY, call, call_with, models_lab};

const REFUSED: &str = "403 model-refused";

#[test]
fn only_allowed_models_pass_however_a_call_is_written() {
    models_lab("models.allow = ['lab-*']\nmodels.deny = ['*-pro']", |lab, user, flags| {
        let mut live = user.shell(flags);
        let raw = |body: &str| format!("--json '{body}' https://allowed.test/v1/messages");
        let other = call_with(json!({ "model": "other" }));
        live.ask(&format!("echo '{}' | iconv -t utf-16 > wide", super::body(json!({}))));
        for refused in [
            other.clone(),
            call_with(json!({ "model": "LAB-Pro" })),
            call_with(json!({ "model": "lab-pro-2025-10-06" })),
            call_with(json!({ "models": ["other"] })),
            "'https://allowed.test/v1/models/other:generateContent?$req=abc'".into(),
            "-H 'X-HTTP-Method-Override: POST' https://allowed.test/v1/models/other:generateContent".into(),
            raw(r#"{"model": "lab-model", "model": "other"}"#),
            raw(r#"{"model": "lab-model", "m\u006fdel": "other"}"#),
            raw(r#"{"model": "lab-model", "Model": "other"}"#),
            raw(r#"{"messages": []}"#),
            "--json @wide https://allowed.test/v1/messages".into(),
            format!("-H 'Content-Type: application/json; charset=utf-7' {}", call()),
            format!("-H 'Transfer-Encoding: chunked' {other}"),
            format!("-H 'Upgrade: websocket' -H 'Connection: Upgrade' -X GET {other}"),
            other.replace("v1/messages", "v1/%6dessages/"),
            other.replace("v1/messages", "messages"),
            other.replace("v1/messages", "v1/new-route"),
            call().replace("v1/messages", "v1/models/other:generateContent"),
        ] {
            assert_eq!(live.probe(&refused), REFUSED, "{refused}");
        }
        assert_eq!(lab.requests().len(), 0);
        for way in ["", "--http1.1 -H 'Transfer-Encoding: chunked'", "--http1.1 -H 'Expect: 100-continue'"] {
            assert_eq!(live.probe(&format!("{way} {}", call())), "200");
        }
        assert_eq!(user.records("model").len(), 3);
    });
}

#[test]
fn a_providers_tool_is_refused_unless_it_is_listed_and_no_ceiling_of_hosts_forbids_it() {
    models_lab("", |lab, user, flags| {
        let with_tool = |kind: &str| call_with(json!({ "tools": [{ "type": kind, "name": "a" }] }));
        let (fetch, search) = (with_tool("web_fetch_20250910"), with_tool("web_search_20250305"));
        user.run(flags, &format!("curl -s {fetch}")).fails(0, &["tool `web_fetch` is not in `models.provider_tools`"]);
        let batch = json!({ "requests": [{ "params": { "mcp_servers": [{ "url": "https://denied.test" }] } }] });
        assert_eq!(user.probe(flags, &format!("--json '{batch}' https://allowed.test/v1/messages/batches")), REFUSED);
        assert_eq!((lab.requests().len(), user.probe(flags, &search)), (0, "200".into()));

        let flags = user.policy(&format!("{POLICY}models.provider_tools = ['web_fetch']"));
        assert_eq!([&fetch, &search].map(|call| user.probe(&flags, call)), ["200", REFUSED]);
        for (ceiling, outcome) in [("network.allow = ['allowed.test']", REFUSED), ("limits.upload = '1 GB'", "200")] {
            let ceiling = user.write("~/ceiling.toml", ceiling);
            assert_eq!(user.probe(&format!("{flags} --ceiling {}", ceiling.display()), &fetch), outcome);
        }
    });
}

#[test]
fn a_url_that_the_provider_would_fetch_is_judged_by_the_network_rules() {
    models_lab("", |lab, user, flags| {
        let image = |url: &str| {
            call_with(json!({ "messages": [{ "content": [{ "source": { "type": "url", "url": url } }] }] }))
        };
        let flags = format!("{flags} --allow 'GET neighbour.test/images/**'");
        user.run(&flags, &format!("curl -s {}", image("https://denied.test/a?data")))
            .fails(0, &["GET denied.test:443/a (not-listed)"]);
        for (url, outcome) in [
            ("https://neighbour.test/other", "403 not-listed"),
            ("https://neighbour.test\\@denied.test/images/a", REFUSED),
            ("gs://bucket/a", REFUSED),
            ("https://neighbour.test/images/a", "200"),
        ] {
            assert_eq!(user.probe(&flags, &image(url)), outcome, "{url}");
        }
        assert_eq!((lab.requests().len(), &user.records("untrusted")[0]["host"]), (1, &json!("neighbour.test")));
        let edit = r#"-d '{"images": [{"image_url": "https://denied.test/a"}]}' https://allowed.test/v1/images/edits"#;
        assert_eq!(user.probe(&flags, &format!("-H 'Content-Type: application/json; v=1' {edit}")), REFUSED);
    });
}

#[test]
fn what_a_providers_search_returns_is_untrusted() {
    models_lab("", |_, user, _| {
        for (wish, stream, untrusted) in
            [("none", true, 0), ("none", false, 0), ("search", true, 1), ("search", false, 1)]
        {
            let call = call_with(json!({ "stream": stream, "tools": [{ "type": "web_search_20250305" }] }));
            user.probe(
                "--use anthropic",
                &format!("-H 'x-lab: {wish}' {}", call.replace("allowed.test", "api.anthropic.com")),
            );
            assert_eq!((user.records("model").len(), user.records("untrusted").len()), (1, untrusted));
        }
    });
}

#[test]
fn the_keys_are_shown_compared_and_chosen_by_labels() {
    let strict = "models.allow = ['lab-*']\nmodels.deny = ['*-pro']\nmodels.provider_tools = []\nlimits = { cost = 5, tokens = 9 }
        budgets.all = { tokens = 7, per = 'week' }\nrecord.transcript = true\n";
    models_lab(strict, |_, user, flags| {
        let shown = user.ok(&format!("policy show {flags}"));
        let again = user.ok(&format!("policy show --policy {}", user.write("~/shown.toml", &shown).display()));
        assert_eq!(shown.lines().next(), again.lines().next());
        user.write("~/lax.toml", "network.allow = ['allowed.test']");
        let sections = |old: &str, new: &str| {
            let found: Value =
                serde_json::from_str(&user.doorward(&format!("policy diff ~/{old}.toml ~/{new}.toml --json")).out)
                    .unwrap();
            Vec::from_iter(
                found["wider"].as_array().unwrap().iter().map(|it| it["section"].as_str().unwrap().to_owned()),
            )
            .join(" ")
        };
        let wider = sections("policy", "lax");
        let keys = "limits.cost limits.tokens record.transcript models.allow models.provider_tools models.deny models.endpoints \
                    models.prices budgets";
        assert!(wider.ends_with(keys), "{wider}");
        assert_eq!(sections("lax", "policy"), "record.transcript models.endpoints models.prices");

        let flags = user.policy(&format!("{POLICY}[[when]]\nlabels.team = 'a'\nmodels.deny = ['lab-*']"));
        assert_eq!(
            ["a", "b"].map(|team| user.probe(&format!("{flags} --label team={team}"), &call())),
            [REFUSED, "200"]
        );
        user.policy(
            "models.prices.a = { input = -1 }\nmodels.endpoints = [{ url = 'a.test' }]\nbudgets.a.cost = '5 EUR'",
        );
        user.doorward("policy validate ~/policy.toml")
            .fails(2, &["not negative", "needs `url` and `api`", "not an amount of money"]);
    });
}
