//! Calls to models: what they cost, and what they may ask for.

mod agents;
mod budgets;
mod gateways;
mod keys;
mod rules;
mod sockets;
mod transcripts;

use std::io;
use std::sync::Barrier;
use std::sync::mpsc::channel;

use prove::{ALLOWED, Lab, LabUser, Request, Stream, reply};
use serde_json::{Value, json};

use crate::{SECRET, lab, on_each_rung};

/// A call to `lab-model` takes 1,000 tokens and gives 200, and so costs two cents.
pub(crate) const POLICY: &str = r#"network.allow = ["allowed.test"]
models.endpoints = [{ url = "https://allowed.test/v1", api = "anthropic" }]
models.prices.lab-model = { input = 10.0, output = 50 }
"#;

/// Anthropic's API. The header `x-lab` makes it fail, cut its stream, or hold its answer until the file `~/go` exists.
fn anthropic(request: &Request, out: &mut dyn Stream) -> io::Result<()> {
    let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let (wish, usage) =
        (request.header("x-lab").unwrap_or_default(), json!({ "input_tokens": 1000, "output_tokens": 200 }));
    let call = json!({ "type": "tool_use", "name": "Bash", "input": { "command": "make test" } });
    let block = if wish == "search" { json!({ "type": "web_search_tool_result", "content": [] }) } else { call };
    let await_go = || prove::eventually(|| std::fs::exists("/run/lab/home/go").unwrap());
    if wish == "hold" {
        await_go();
    }
    if asked["stream"] != true {
        let whole = json!({ "model": asked["model"], "content": [block], "usage": usage });
        return reply(out, if wish == "fail" { 529 } else { 200 }, "", whole.to_string().as_bytes());
    }
    out.write_all(b"HTTP/1.1 200 Lab\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")?;
    for event in [
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 1000, "output_tokens": 1 } } }),
        json!({ "type": "content_block_start", "content_block": block }),
        json!({ "type": "message_delta", "delta": {}, "usage": { "output_tokens": 200 } }),
    ] {
        let text = format!("data: {event}\n\n");
        out.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes()).and_then(|()| out.flush())?;
        match &*wish {
            "cut" => return Err(io::ErrorKind::BrokenPipe.into()),
            "pause" => await_go(),
            _ => {}
        }
    }
    out.write_all(b"0\r\n\r\n")
}

pub(crate) fn serve_models(lab: &Lab) {
    lab.name("api.anthropic.com", &[ALLOWED]);
    lab.route("/v1/", anthropic);
}

/// A lab that serves models, with the flags of `POLICY` and `more`.
fn models_lab(more: &str, trial: impl FnOnce(&Lab, &mut LabUser, &str)) {
    lab(|lab, user| {
        serve_models(lab);
        let flags = user.policy(&format!("{POLICY}{more}"));
        trial(lab, user, &flags);
    });
}

fn body(fields: Value) -> Value {
    let mut body =
        json!({ "model": "lab-model", "max_tokens": 200, "messages": [{ "role": "user", "content": "hi" }] });
    fields.as_object().unwrap().iter().for_each(|(key, value)| body[key] = value.clone());
    body
}

/// curl's arguments for a call with these further fields.
pub(crate) fn call_with(fields: Value) -> String {
    format!("--json '{}' https://allowed.test/v1/messages", body(fields))
}

pub(crate) fn call() -> String {
    call_with(json!({}))
}

/// A call whose worst case is more than its cost, as a real one's is.
pub(crate) fn long_call() -> String {
    call_with(json!({ "system": "a".repeat(1000) }))
}

fn usage(user: &LabUser, words: &str) -> Value {
    serde_json::from_str(&user.ok(&format!("usage {words} --json"))).unwrap()
}

#[test]
fn a_call_is_counted_whole_or_streamed_and_neither_way_is_changed() {
    on_each_rung(|lab, user| {
        serve_models(lab);
        let flags = user.policy(POLICY);
        for stream in [false, true] {
            let fetch = format!("curl -s {}", call_with(json!({ "stream": stream })));
            let done = user.run(&flags, &fetch);
            assert_eq!(done.out, user.outside(&fetch));
            assert!(done.errors.contains(" s, cost $0.02; see"), "{done:?}");
            assert!(user.ok("report").contains("lab-model: 1 call, 1000 tokens in and 200 out, cost $0.02"));
            let (line, sent) = (&user.records("model")[0], lab.requests());
            let told = ["of", "host", "model", "input_tokens", "output_tokens", "cost_usd", "estimated", "tool_calls"];
            let of = &user.records("request")[0]["seq"];
            assert_eq!(
                json!(told.map(|key| &line[key])),
                json!([of, "allowed.test", "lab-model", 1000, 200, 0.02, false, ["Bash"]])
            );
            assert_eq!(sent[sent.len() - 1].body, sent[sent.len() - 2].body);
        }
    });
}

#[test]
fn no_event_waits_for_the_next() {
    models_lab("", |_, user, flags| {
        let mut live = user.shell(flags);
        live.send(&format!("curl -sN -H 'x-lab: pause' {}", call_with(json!({ "stream": true }))));
        live.until("message_start");
        user.write("~/go", "");
        live.until("message_delta");
    });
}

#[test]
fn compressed_calls_and_answers_are_read_and_pass_as_they_are() {
    models_lab("models.deny = ['other']", |lab, user, flags| {
        user.write(
            "answer",
            r#"{"usage": {"prompt_tokens": 7, "total_tokens": 7}, "data": [{"embedding": [0.5, -1e-3]}]}"#,
        );
        user.write("good", r#"{"model": "text-embedding-3-large", "input": "hi"}"#);
        user.write("bad", r#"{"model": "other", "input": "hi"}"#);
        user.outside("gzip -k answer; zstd -q good bad");
        let answer = std::fs::read(user.path("answer.gz")).unwrap();
        lab.route("/v1/embeddings", move |_, out| reply(out, 200, "Content-Encoding: gzip\r\n", &answer));
        let send = |file| format!("-H 'Content-Encoding: zstd' --json @{file} https://allowed.test/v1/embeddings");
        assert_eq!(user.inside(flags, &format!("curl -s {} | cmp - answer.gz && echo same", send("good.zst"))), "same");
        let line = &user.records("model")[0];
        assert_eq!(json!([line["input_tokens"], line["output_tokens"], line["cost_usd"]]), json!([7, 0, 9.1e-7]));
        assert_eq!(lab.requests()[0].body, std::fs::read(user.path("good.zst")).unwrap());
        assert_eq!(["bad.zst", "good"].map(|file| user.probe(flags, &send(file))), ["403 model-refused"; 2]);
    });
}

#[test]
fn a_cut_call_is_estimated_and_one_that_the_provider_refuses_or_never_gets_is_free() {
    models_lab("", |lab, user, flags| {
        let line = |arguments: String| {
            user.probe(flags, &arguments);
            let line = user.records("model").pop().unwrap();
            json!([line["cost_usd"], line["estimated"], line["error_status"]])
        };
        assert_eq!(
            line(format!("-H 'x-lab: cut' {}", call_with(json!({ "stream": true })))),
            json!([0.02, true, null])
        );
        assert_eq!(line(format!("-H 'x-lab: fail' {}", call())), json!([0.0, false, 529]));

        lab.forget();
        let mut live = user.shell(flags);
        live.ask(&format!("curl -s -H 'x-lab: hold' {} > /dev/null &", call()));
        prove::eventually(|| lab.requests().len() == 1);
        live.finish();
        assert!(user.records("model")[0]["cost_usd"].as_f64() > Some(0.01));

        let flags = user.policy(&POLICY.replace("allowed.test", "uncertified.test"));
        assert_eq!(user.probe(&flags, &call().replace("allowed.test", "uncertified.test")), "502");
        assert_eq!(user.records("model").len(), 0);
    });
}

#[test]
fn a_providers_host_is_an_endpoint_whatever_allows_it_and_a_subscription_is_named() {
    models_lab("", |_, user, _| {
        user.set("CLAUDE_CODE_OAUTH_TOKEN", format!("sk-{}-oat01-{}", "ant", "dummy".repeat(19)));
        let call = call_with(json!({ "model": "claude-sonnet-4-5" })).replace("allowed.test", "api.anthropic.com");
        assert_eq!(user.probe("--allow api.anthropic.com", &call), "200");
        assert_eq!(usage(user, "last")["cost_usd"], 0.006);
        user.run("--use anthropic", &format!("curl -s {call}"))
            .fails(0, &["1 call on a subscription, shown at the list price"]);
        assert_eq!((&usage(user, "")["subscription_calls"], &usage(user, "")["calls"]), (&json!(1), &json!(2)));
    });
}

#[test]
fn usage_sums_by_model_run_day_and_label_and_a_live_run_shows_its_cost() {
    models_lab("", |_, user, flags| {
        assert_eq!(usage(user, "")["calls"], 0);
        user.probe(&format!("{flags} --label team==a"), &call_with(json!({ "model": "nameless\u{1b}[2J" })));
        let mut live = user.shell(&format!("{flags} --budget 5"));
        assert_eq!(live.probe(&call()), "200");
        live.ask(&format!("doorward run --label team=b -- curl -s {}", call()));
        assert!(user.ok("ps").contains("$0.04"));
        let status = user.ok("status");
        assert!(
            status.contains("2 calls, 2000 tokens in and 400 out, cost $0.04") && status.contains("$5"),
            "{status}"
        );

        let groups = |words: &str| {
            let groups = usage(user, words)["groups"].as_array().unwrap().clone();
            json!(Vec::from_iter(groups.iter().map(|it| json!([it["key"], it["calls"], it["cost_usd"]]))))
        };
        assert_eq!(groups("last"), json!([["lab-model", 2, 0.04]]));
        assert_eq!(groups("--by label:team"), json!([["", 1, 0.02], ["b", 1, 0.02], ["=a", 1, 0.0]]));
        assert_eq!(groups("--by run --since 1h")[0][0], user.records("run.start")[0]["run"]);
        assert_eq!(
            groups("last --by day").as_array().unwrap().last().unwrap()[0],
            user.records("model")[1]["time"].as_str().unwrap()[..10]
        );
        assert_eq!(groups("--since 2999-01-01"), json!([]));
        assert!(user.ok("usage --by label:team --csv").contains("\n'=a,1,1000,200,0.0,0,0,1,0,0,"));
        let table = user.ok("usage");
        let words = ["$0.04+", "1 call with no known price", "List prices are as of 20", "nameless\\u{1b}"];
        assert!(words.iter().all(|words| table.contains(words)), "{table}");
    });
}

#[test]
fn a_secret_on_its_way_to_an_endpoint_is_redacted_and_to_the_rest_of_its_host_refused() {
    models_lab("", |lab, user, flags| {
        user.set("DEPLOY_TOKEN", SECRET);
        user.write("call", body(json!({ "system": SECRET })).to_string());
        let outcomes = ["v1/messages", "other"]
            .map(|path| user.probe(flags, &format!("--json @call https://allowed.test/{path}")));
        assert_eq!(outcomes, ["200", "403 secret-found"]);
        assert!(lab.requests().iter().all(|request| !request.text().contains(SECRET)));
    });
}

#[test]
#[ignore = "needs an idle machine"]
fn fifty_large_calls_at_once_take_less_than_twice_their_size_in_memory() {
    models_lab("", |lab, user, flags| {
        user.write("call", body(json!({ "system": "many words ".repeat(455_000) })).to_string());
        let (all, (done, wait_for_all)) = (Barrier::new(50), channel());
        lab.route("/v1/", move |_, out| {
            all.wait();
            done.send(()).ok();
            reply(out, 200, "", b"{}")
        });
        let mut live = user.shell(flags);
        let send = "curl -s -o /dev/null -H Expect: --json @call https://allowed.test/v1/messages";
        live.send(&format!("for _ in $(seq 50); do {send} & done; wait"));
        wait_for_all.recv().unwrap();
        assert_eq!(live.ask(""), "");
        assert_eq!(user.records("model").len(), 50);
        let status = std::fs::read_to_string(format!("/proc/{}/status", live.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 2 * 50 * 5000, "{peak}");
    });
}

#[test]
fn calls_at_once_are_served_by_several_threads_and_a_halt_cuts_them_all() {
    models_lab("", |_, user, flags| {
        user.write("call", body(json!({ "stream": true })).to_string());
        let (mut live, send) = (user.shell(flags), "curl -sN --json @call https://allowed.test/v1/messages");
        let threads = format!("cat /proc/{}/task/*/comm | grep -cx door", live.id());
        assert!(live.ask(send).contains("message_delta"));

        live.ask(&format!("for n in 1 2 3 4; do ({send} -H x-lab:pause || echo cut) > out-$n & done"));
        let answers = || ["1", "2", "3", "4"].map(|n| user.read(&format!("out-{n}")).unwrap_or_default());
        prove::eventually(|| answers().iter().all(|answer| answer.contains("message_start")));
        let cores = std::thread::available_parallelism().unwrap().get();
        assert!(user.outside(&threads).parse::<usize>().unwrap() >= cores.min(4));
        user.ok("halt --all");
        live.ask("wait");
        assert!(answers().iter().all(|answer| answer.ends_with("cut\n") && !answer.contains("message_delta")));
        assert_eq!(live.finish(), 0);
        assert_eq!(user.records("model").iter().filter(|line| line["estimated"] == true).count(), 4);
    });
}

#[test]
fn calls_that_end_side_by_side_before_the_price_list_is_there_are_all_priced() {
    models_lab("", |_, user, flags| {
        let listed = call_with(json!({ "model": "claude-sonnet-4-5" }));
        let urls = " https://allowed.test/v1/messages".repeat(7);
        user.inside(flags, &format!("curl -s --parallel --parallel-immediate {listed}{urls} > /dev/null"));
        let costs = Vec::from_iter(user.records("model").into_iter().map(|line| line["cost_usd"].clone()));
        assert_eq!(costs, [0.006; 8]);
    });
}

#[test]
fn a_call_to_bedrocks_own_api_is_counted() {
    lab(|lab, user| {
        lab.route("/model/", |_, out| {
            reply(out, 200, "", json!({ "usage": { "inputTokens": 1000, "outputTokens": 200 } }).to_string().as_bytes())
        });
        let flags = user.policy(&POLICY.replace("allowed.test/v1", "allowed.test"));
        for route in ["converse", "converse-stream"] {
            let call = format!(r#"--json '{{"messages":[]}}' https://allowed.test/model/lab-model/{route}"#);
            assert_eq!(user.probe(&flags, &call), "200");
            let line = user.records("model").remove(0);
            assert_eq!(
                [&line["api"], &line["model"], &line["input_tokens"]],
                [&json!("converse"), &json!("lab-model"), &json!(1000)]
            );
        }
    });
}
