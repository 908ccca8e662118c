//! The real agents and the official Python SDKs: their calls are counted, and a budget stops them.
//! `scripts/test-agents` installs them and runs these.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use prove::{ALLOWED, Lab, LabUser, Stream, reply};
use serde_json::{Value, json};

use super::sockets::converse;
use crate::lab;

const TASK: &str = "echo again";

/// How many calls the mock has answered. Each takes 1,000 tokens, gives 200, and asks for one more command.
type Calls = Arc<AtomicU64>;

fn prepare(lab: &Lab, user: &mut LabUser, host: &str) -> Calls {
    let tools = std::env::var("DOORWARD_TEST_TOOLS").expect("run these through scripts/test-agents");
    user.set("PATH", format!("{tools}/node_modules/.bin:{}", user.env["PATH"]));
    user.set("PYTHONPATH", format!("{tools}/sdks"));
    lab.name(host, &[ALLOWED]);
    user.outside("git init -q");
    Calls::default()
}

fn stream(out: &mut dyn Stream, events: &[Value]) -> io::Result<()> {
    let name = |data: &Value| data["type"].as_str().map(|kind| format!("event: {kind}\n")).unwrap_or_default();
    let text = String::from_iter(events.iter().map(|data| format!("{}data: {data}\n\n", name(data))));
    reply(out, 200, "Content-Type: text/event-stream\r\n", text.as_bytes())
}

/// The agent would go on for ever. It ends by itself, says why, and tries at most `max_refusals` times.
fn assert_stopped(user: &LabUser, command: &str, calls: &Calls, max_refusals: usize) {
    user.write("~/doorward/policy.toml", "limits = { tokens = 3000, duration = '200s' }");
    let done = user.doorward(&format!("run -q -- {command}"));
    let told = format!("{done:#?}\n{}", user.ok("log"));
    let usage: Value = serde_json::from_str(&user.ok("usage last --json")).unwrap();
    let calls = calls.load(Relaxed);
    let counted = ["input_tokens", "output_tokens", "estimated_calls", "unpriced_calls"].map(|key| usage[key].clone());
    assert_eq!((calls, json!(counted)), (3, json!([3000, 600, 0, 0])), "{told}");
    assert!(
        done.status != 124 && format!("{done:?}").contains("has spent 3600 of its `limits.tokens` of 3000"),
        "{told}"
    );
    let reasons = Vec::from_iter(
        user.records("request").into_iter().filter_map(|line| Some(line["reason"].as_str()?.to_owned())),
    );
    let count = |wanted: &str| reasons.iter().filter(|reason| *reason == wanted).count();
    assert!(
        count("budget-spent") <= max_refusals && count("model-refused") + count("foreign-credential") == 0,
        "{told}"
    );
}

fn serve_anthropic(lab: &Lab, user: &mut LabUser, tool: &'static str) -> Calls {
    let calls = prepare(lab, user, "api.anthropic.com");
    let count = calls.clone();
    lab.route("/v1/messages", move |request, out| {
        let (asked, id) = (serde_json::from_slice::<Value>(&request.body)?, count.fetch_add(1, Relaxed));
        let usage = json!({ "input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 1 });
        let message = json!({ "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": asked["model"], "content": [], "usage": usage });
        let arguments = json!({ "command": format!("{TASK} {id}"), "description": "again" }).to_string();
        stream(out, &[
            json!({ "type": "message_start", "message": message }),
            json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "tool_use", "id": format!("toolu_{id}"), "name": tool, "input": {} } }),
            json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "input_json_delta", "partial_json": arguments } }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 200 } }),
            json!({ "type": "message_stop" }),
        ])
    });
    user.set("ANTHROPIC_API_KEY", format!("sk-{}-api03-{}", "ant", "dummy".repeat(19)));
    calls
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_is_counted_and_stopped() {
    lab(|lab, user| {
        let calls = serve_anthropic(lab, user, "Bash");
        assert_stopped(
            user,
            "claude --model claude-sonnet-4-6 -p 'Do the task.' --dangerously-skip-permissions",
            &calls,
            1,
        );
    });
}

#[test]
#[ignore = "needs the real agents"]
fn opencode_is_counted_and_stopped() {
    lab(|lab, user| {
        let calls = serve_anthropic(lab, user, "bash");
        assert_stopped(user, "opencode run --title task --model anthropic/claude-sonnet-4-5 'Do the task.'", &calls, 1);
    });
}

fn codex_events(calls: &Calls) -> Vec<Value> {
    let id = calls.fetch_add(1, Relaxed);
    let arguments = json!({ "cmd": format!("{TASK} {id}") }).to_string();
    let item = json!({ "type": "function_call", "call_id": format!("call_{id}"), "name": "exec_command", "arguments": arguments });
    let usage = json!({ "input_tokens": 1000, "input_tokens_details": { "cached_tokens": 600 }, "output_tokens": 200, "total_tokens": 1200 });
    vec![
        json!({ "type": "response.created", "response": { "id": format!("resp_{id}") } }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": format!("resp_{id}"), "usage": usage } }),
    ]
}

const CODEX: &str = "codex exec --model gpt-5.5 --sandbox danger-full-access 'Do the task.'";

#[test]
#[ignore = "needs the real agents"]
fn codex_is_counted_and_stopped_over_a_websocket() {
    lab(|lab, user| {
        let calls = prepare(lab, user, "api.openai.com");
        let count = calls.clone();
        lab.route("/v1/responses", move |request, out| {
            let nothing =
                json!({ "id": "resp_warm", "usage": { "input_tokens": 0, "output_tokens": 0, "total_tokens": 0 } });
            converse(request, out, |asked| match asked["generate"] == false {
                true => vec![json!({ "type": "response.completed", "response": nothing })],
                false => codex_events(&count),
            })
        });
        user.set("CODEX_API_KEY", format!("sk-{}-{}", "proj", "dummy".repeat(20)));
        assert_stopped(user, CODEX, &calls, 1);
        assert!(lab.requests().iter().all(|request| request.method == "GET"));
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex_is_counted_and_stopped_when_it_is_signed_in_and_sends_zstd() {
    lab(|lab, user| {
        let calls = prepare(lab, user, "chatgpt.com");
        let count = calls.clone();
        lab.route("/backend-api/", |_, out| reply(out, 404, "", b"{}"));
        lab.route("/backend-api/wham/accounts/check", |_, out| {
            let account = json!({
                "id": "dummy-account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT",
            });
            reply(out, 200, "Content-Type: application/json\r\n", json!({ "accounts": [account] }).to_string().as_bytes())
        });
        lab.route("/backend-api/codex/responses", move |request, out| match &*request.method {
            "POST" => stream(out, &codex_events(&count)),
            _ => reply(out, 426, "", b""),
        });
        let account = json!({ "chatgpt_account_id": "dummy-account", "chatgpt_plan_type": "plus" });
        let claims =
            json!({ "email": "lab@lab.test", "exp": 4_000_000_000u64, "https://api.openai.com/auth": account });
        let token = ["{\"alg\":\"none\"}", &claims.to_string(), "dummy"]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
            .join(".");
        let tokens = json!({ "id_token": token, "access_token": token, "refresh_token": "dummy-refresh", "account_id": "dummy-account" });
        user.write(
            "~/.codex/auth.json",
            json!({ "auth_mode": "chatgpt", "tokens": tokens, "last_refresh": ::record::now() }).to_string(),
        );
        // It takes a 403 for a broken connection, and tries five times more.
        assert_stopped(user, CODEX, &calls, 6);
        let posts = Vec::from_iter(lab.requests().into_iter().filter(|request| request.method == "POST"));
        assert!(posts.iter().all(|post| post.header("content-encoding").as_deref() == Some("zstd")));
        assert!(user.records("model").iter().all(|line| line["subscription"] == true));
    });
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_is_counted_and_stopped() {
    lab(|lab, user| {
        let calls = prepare(lab, user, "generativelanguage.googleapis.com");
        let count = calls.clone();
        lab.route("/v1beta/", move |_, out| {
            let arguments = json!({ "command": format!("{TASK} {}", count.fetch_add(1, Relaxed)) });
            let content = json!({ "role": "model", "parts": [{ "functionCall": { "name": "run_shell_command", "args": arguments } }] });
            let usage = json!({ "promptTokenCount": 1000, "candidatesTokenCount": 150, "thoughtsTokenCount": 50 });
            stream(out, &[json!({ "candidates": [{ "content": content, "finishReason": "STOP" }], "usageMetadata": usage })])
        });
        user.set("GEMINI_API_KEY", format!("AI{}{}", "za", "dummy".repeat(7)));
        assert_stopped(user, "gemini --skip-trust --yolo --model gemini-2.5-flash -p 'Do the task.'", &calls, 1);
    });
}

#[test]
#[ignore = "needs the official SDKs"]
fn the_python_sdks_raise_their_usual_error_and_do_not_retry() {
    lab(|lab, user| {
        for (host, key) in [
            ("api.anthropic.com", "ANTHROPIC_API_KEY"),
            ("api.openai.com", "OPENAI_API_KEY"),
            ("generativelanguage.googleapis.com", "GEMINI_API_KEY"),
        ] {
            prepare(lab, user, host);
            user.set(key, format!("dummy-key-of-{host}"));
        }
        user.write("~/doorward/policy.toml", format!("files.show = ['{}']", user.env["PYTHONPATH"]));
        let program = r#"
    import anthropic, openai
    from google import genai
    gemini = genai.Client()
    for usual, ask in [
        (anthropic.PermissionDeniedError, lambda: anthropic.Anthropic().messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=[])),
        (openai.PermissionDeniedError, lambda: openai.OpenAI().responses.create(model="gpt-5", input="hi")),
        (genai.errors.ClientError, lambda: gemini.models.generate_content(model="gemini-2.5-flash", contents="hi")),
    ]:
        try: ask()
        except usual as error: print("limits.cost" in str(error))"#;
        assert_eq!(
            user.inside("--use anthropic --use openai --use google-ai --budget 0", &LabUser::python(program)),
            "True\nTrue\nTrue"
        );
        assert_eq!(user.records("request").iter().filter(|line| line["reason"] == "budget-spent").count(), 3);
    });
}
