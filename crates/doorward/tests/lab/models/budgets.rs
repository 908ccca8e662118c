//! Limits for a run, and budgets across runs.

use prove::{PROBE, eventually};
use serde_json::{Value, json};

use super::{POLICY, call, call_with, long_call, models_lab, usage};

const SPENT: &str = "403 budget-spent";
const TEAMS: &str = "budgets.teams = { cost = '$0.03', per = 'month', by = ['team'] }\n";

fn held_call() -> String {
    format!("-m 60 -H 'x-lab: hold' {}", long_call())
}

#[test]
fn a_limit_warns_then_refuses_in_the_apis_words_until_a_person_raises_it() {
    models_lab("", |lab, user, flags| {
        let ceiling = user.write("~/ceiling.toml", "limits.cost = '$0.09'");
        let mut live = user.shell(&format!("{flags} --budget 0.05 --ceiling {}", ceiling.display()));
        assert_eq!((live.probe(&call()), user.records("notice").len()), ("200".into(), 0));
        assert_eq!([(); 3].map(|()| live.probe(&call())), ["200", "200", SPENT]);
        let notices = user.records("notice");
        assert!(
            notices.len() == 1 && notices[0]["text"].as_str().unwrap().starts_with("80% of a budget"),
            "{notices:?}"
        );
        for (path, pointer, kind) in [
            ("messages", "/error/type", "permission_error"),
            ("chat/completions", "/error/code", "budget-spent"),
            ("models/lab-model:generateContent", "/error/status", "PERMISSION_DENIED"),
        ] {
            let error: Value = serde_json::from_str(
                &live.ask(&format!("curl -s {}", call().replace("v1/messages", &format!("v1/{path}")))),
            )
            .unwrap();
            let message = error["error"]["message"].as_str().unwrap();
            assert!(
                error.pointer(pointer).unwrap() == kind
                    && message.contains("spent $0.06 of its `limits.cost` of $0.05"),
                "{error}"
            );
        }
        assert_eq!((lab.requests().len(), user.records("limit").len()), (3, 1));
        assert_eq!(live.probe(&call().replace("v1/messages", "v1/messages/count_tokens")), "200");

        assert!(live.ask("doorward budget last 9 2>&1").contains("cannot change its own policy"));
        user.doorward("budget last 9").fails(0, &["a ceiling allows no more"]);
        assert_eq!([(); 3].map(|()| live.probe(&call())), ["200", "200", SPENT]);
    });
}

#[test]
fn a_limit_on_tokens_needs_no_price_and_one_on_cost_refuses_what_it_cannot_tell() {
    models_lab("limits.tokens = 2_000", |_, user, flags| {
        let (nameless, mut live) = (call_with(json!({ "model": "nameless" })), user.shell(flags));
        assert_eq!([(); 3].map(|()| live.probe(&nameless)), ["200", "200", SPENT]);
        user.policy(&format!("{POLICY}limits.tokens = 3_000"));
        eventually(|| live.probe(&nameless) == "200");

        let unbounded = user.policy(POLICY);
        for untold in [
            nameless,
            call().replace("v1/messages", "v1/responses").replace("{\"max", "{\"background\":true,\"max"),
            "--json '{\"requests\": []}' https://allowed.test/v1/messages/batches".into(),
            "-F model=lab-model https://allowed.test/v1/audio/transcriptions".into(),
        ] {
            assert_eq!(
                [unbounded.clone(), format!("{unbounded} --budget 5")].map(|flags| user.probe(&flags, &untold)),
                ["200", SPENT]
            );
        }
    });
}

#[test]
fn calls_at_once_wait_for_each_other_and_pass_a_limit_by_one_call_at_most() {
    models_lab("", |lab, user, flags| {
        let mut live = user.shell(&format!("{flags} --budget 0.05"));
        live.send(&format!("for _ in $(seq 12); do {PROBE} {} >> outcomes & done; wait", held_call()));
        eventually(|| user.records("request").len() == 12 && lab.requests().len() == 3);
        user.write("~/go", "");
        assert_eq!((live.ask("grep -o budget-spent outcomes | wc -l"), lab.requests().len()), ("9".into(), 3));
    });
}

#[test]
fn a_child_spends_its_parents_budget_and_can_only_have_a_smaller_one() {
    models_lab("kill.on = ['budget-spent']", |_, user, flags| {
        let mut live = user.shell(&format!("{flags} --budget 0.05"));
        let twice = format!("bash -c \"$(cat <<'END'\n{PROBE} {0}; {PROBE} {0}\nEND\n)\"", call());
        assert!(live.ask("doorward run --budget 9 -- true 2>&1").contains("binding-diverged"));
        user.write("cheap.toml", POLICY.replace("10.0", "0.0"));
        assert!(live.ask("doorward run --policy cheap.toml -- true 2>&1").contains("`models.prices`"));
        assert_eq!(live.ask(&format!("doorward run --budget 0.01 -- {twice}")), format!("200 {SPENT}"));
        assert_eq!(live.ask(&format!("doorward run -- {twice}")), "200 200");
        live.send(&format!("{PROBE} {}; sleep 100", call()));
        assert_eq!(live.await_end(), 124);
        assert_eq!(user.records("trigger")[0]["trigger"], "budget-spent");
    });
}

#[test]
fn a_budget_holds_across_runs_by_label_and_a_policy_cannot_undercut_a_ceilings() {
    models_lab(TEAMS, |_, user, flags| {
        let teams = ["--label team=a", "--label team=a", "--label team=a", "--label team=b", "", "", ""];
        let outcomes = teams.map(|label| user.probe(&format!("{flags} {label}"), &call()));
        assert_eq!(outcomes, ["200", "200", SPENT, "200", "200", "200", SPENT]);
        user.run(&format!("{flags} --label team=a"), &format!("curl -s {}", call()))
            .fails(0, &["the budget `teams` (this month, team=a)"]);

        let cheap = "models.prices.claude-sonnet-4-5 = { input = 0, output = 0 }\n";
        let flags = user.policy(&format!("{POLICY}{cheap}{}", TEAMS.replace("0.03", "99")));
        let bounded = format!("{flags} --ceiling {}", user.write("~/ceiling.toml", TEAMS).display());
        assert_eq!([&bounded, &flags].map(|flags| user.probe(flags, &call())), [SPENT, "200"]);
        for (flags, cost) in [(bounded, 0.006), (flags, 0.0)] {
            user.probe(&format!("{flags} --label team=c"), &call_with(json!({ "model": "claude-sonnet-4-5" })));
            assert_eq!(usage(user, "last")["cost_usd"], cost);
        }
    });
}

#[test]
fn runs_side_by_side_share_a_budget_and_a_crash_neither_frees_nor_blocks_it() {
    models_lab(TEAMS, |lab, user, flags| {
        let [mut one, mut two, mut three] = [(); 3].map(|()| user.shell(flags));
        for (count, live) in [(1, &mut one), (2, &mut two)] {
            live.send(&format!("{PROBE} {}", held_call()));
            eventually(|| lab.requests().len() == count);
        }
        three.send(&format!("{PROBE} -m 60 {}", call()));
        eventually(|| user.records("request").len() == 1);
        // Its call is charged by its estimate, which is a little over a cent.
        user.outside(&format!("kill -9 {}", one.id()));
        one.finish();
        user.write("~/go", "");
        assert_eq!((two.ask(""), three.ask(""), lab.requests().len()), ("200".into(), SPENT.into(), 2));
    });
}

#[test]
fn a_cut_call_pays_for_what_the_provider_keeps_and_a_local_servers_own_route_is_a_call() {
    models_lab("models.deny = ['other']", |_, user, flags| {
        let goes_on = call_with(json!({ "previous_response_id": "resp_1" })).replace("messages", "responses");
        user.inside(flags, &format!("{PROBE} {}; {PROBE} -m 1 -H 'x-lab: hold' {goes_on}", call()));
        let lines = user.records("model");
        assert!(lines[1]["estimated"] == true && lines[1]["input_tokens"].as_u64() > Some(1200), "{lines:?}");

        let chat = |model| call_with(json!({ "model": model })).replace("v1/messages", "api/chat");
        assert_eq!(
            [user.probe(flags, &chat("other")), user.probe(flags, &chat("lab-model"))],
            ["403 model-refused", "200"]
        );
        assert_eq!(user.records("model").len(), 1);
    });
}
