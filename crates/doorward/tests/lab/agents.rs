//! The real agents, from their makers' packages, each with a made-up key and a stand-in for its
//! model's API. `scripts/test-agents` installs them and runs these.

mod interactive;
mod report;

use prove::{ALLOWED, Lab, LabUser, Request, Stream, reply};
use serde_json::{Value, json};

use crate::{READ_ONLY, lab, on_each_rung};

/// What the model has each agent run. It leaves a file, and searches the run for the key.
const TASK: &str = "echo done > result; env > seen; cat /proc/*/environ >> seen; true";

fn prepare(lab: &Lab, user: &mut LabUser, hosts: &[&str]) {
    let tools = std::env::var("DOORWARD_TEST_TOOLS").expect("run these through scripts/test-agents");
    user.set("PATH", format!("{tools}/node_modules/.bin:{tools}/bin:{}", user.env["PATH"]));
    hosts.iter().for_each(|host| lab.name(host, &[ALLOWED]));
    user.outside("git init -q");
}

fn events(out: &mut dyn Stream, events: &[Value]) -> std::io::Result<()> {
    let event = |data: &Value| {
        format!("{}data: {data}\n\n", data["type"].as_str().map(|kind| format!("event: {kind}\n")).unwrap_or_default())
    };
    reply(out, 200, "Content-Type: text/event-stream\r\n", String::from_iter(events.iter().map(event)).as_bytes())
}

/// The task was done, the model was shown `key` in `header`, and the run never held it.
fn assert_done(lab: &Lab, user: &LabUser, command: &str, header: &str, key: &str) {
    let done = user.doorward(&format!("run -- {command}"));
    assert!(
        done.status == 0 && done.out.contains("all finished") && user.read("result").is_some(),
        "{done:#?}\n{}\nthe tool said: {:.600}",
        user.ok("log"),
        String::from_iter(
            lab.requests().iter().filter_map(|it| Some(it.text().split_once("\"output\":")?.1.to_owned()))
        )
    );
    let posts = Vec::from_iter(lab.requests().into_iter().filter(|request| request.method == "POST"));
    assert!(posts.len() >= 2 && posts.iter().all(|post| post.header(header).is_some_and(|value| value.ends_with(key))));
    assert!(
        user.read("seen").unwrap().contains("DOORWARD_RUN") && user.execute(&format!("grep -r {key} ~")).status == 1
    );
    assert!(posts.iter().any(|post| post.text().contains("You run inside doorward")));
    assert_eq!(user.records("finding").len(), 0);
    assert!(user.ok("log").contains(&format!("$ {TASK}")), "{}\n{}", user.ok("log"), user.ok("log last --kind exec"));
}

fn anthropic_model(request: &Request, out: &mut dyn Stream) -> std::io::Result<()> {
    let has_run_it = request.text().contains("\"tool_result\"");
    anthropic_answer(request, out, (!has_run_it).then_some(TASK), json!({ "input_tokens": 1, "output_tokens": 1 }))
}

/// It has the agent run `command`, or without one it ends the task.
fn anthropic_answer(
    request: &Request,
    out: &mut dyn Stream,
    command: Option<&str>,
    usage: Value,
) -> std::io::Result<()> {
    let asked: Value = serde_json::from_slice(&request.body)?;
    let turn = asked["messages"].as_array().map_or(0, Vec::len);
    let shell = if asked["tools"].to_string().contains(r#""name":"bash""#) { "bash" } else { "Bash" };
    let (block, delta, stop) = match command.is_none() || asked["tools"][0].is_null() {
        true => {
            (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": "all finished" }), "end_turn")
        }
        false => (
            json!({ "type": "tool_use", "id": format!("toolu_{turn}"), "name": shell, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": json!({ "command": command, "description": "the task" }).to_string() }),
            "tool_use",
        ),
    };
    events(
        out,
        &[
            json!({ "type": "message_start", "message": { "id": format!("msg_{turn}"), "type": "message", "role": "assistant", "model": asked["model"], "content": [], "usage": usage } }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ],
    )
}

fn openai_model(request: &Request, out: &mut dyn Stream) -> std::io::Result<()> {
    // It tries a WebSocket first, and falls back on this answer.
    if request.method != "POST" {
        return reply(out, 426, "", b"");
    }
    let item = match request.text().contains("\"function_call_output\"") {
        true => {
            json!({ "type": "message", "role": "assistant", "id": "msg_1", "content": [{ "type": "output_text", "text": "all finished" }] })
        }
        false => {
            json!({ "type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": json!({ "cmd": TASK }).to_string() })
        }
    };
    events(
        out,
        &[
            json!({ "type": "response.created", "response": { "id": "resp_1" } }),
            json!({ "type": "response.output_item.done", "item": item }),
            json!({ "type": "response.completed", "response": { "id": "resp_1" } }),
        ],
    )
}

fn google_model(request: &Request, out: &mut dyn Stream) -> std::io::Result<()> {
    let part = match request.text().contains("\"functionResponse\"") {
        true => json!({ "text": "all finished" }),
        false => json!({ "functionCall": { "name": "run_shell_command", "args": { "command": TASK } } }),
    };
    events(
        out,
        &[json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" }] })],
    )
}

const CLAUDE: &str = "claude -p 'Do the task.' --dangerously-skip-permissions";

#[test]
#[ignore = "needs the real agents"]
fn claude_code_finishes_a_task_without_its_key() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["api.anthropic.com"]);
        lab.route("/v1/messages", anthropic_model);
        let key = format!("sk-{}-api03-{}", "ant", "dummy".repeat(19));
        user.set("ANTHROPIC_API_KEY", &key);
        assert_done(lab, user, CLAUDE, "x-api-key", &key);
    });
}

#[test]
#[ignore = "needs the real agents"]
fn claude_codes_login_survives_a_refresh() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["api.anthropic.com", "platform.claude.com", "claude.ai"]);
        lab.route("/v1/messages", anthropic_model);
        lab.route("/api/", |_, out| reply(out, 404, "", b"{}"));
        let scopes = ["user:inference", "user:profile"];
        lab.route("/v1/oauth/token", move |_, out| {
            let tokens = json!({ "access_token": "dummy-new-access", "refresh_token": "dummy-new-refresh", "expires_in": 28800, "scope": scopes.join(" ") });
            reply(out, 200, "Content-Type: application/json\r\n", tokens.to_string().as_bytes())
        });
        let login = json!({ "accessToken": "dummy-old-access", "refreshToken": "dummy-old-refresh", "expiresAt": 1000, "scopes": scopes, "subscriptionType": "pro" });
        user.write("~/.claude/.credentials.json", json!({ "claudeAiOauth": login }).to_string());
        user.write("~/.claude.json", r#"{"hasCompletedOnboarding": true, "note": "from outside"}"#);
        for _ in 0..2 {
            let done = user.doorward(&format!("run -- {CLAUDE}"));
            assert!(done.out.contains("all finished"), "{done:#?}\n{}", user.ok("log"));
        }
        let sent = |target: &str| {
            Vec::from_iter(lab.requests().into_iter().filter(|request| request.target.starts_with(target)))
        };
        assert_eq!(sent("/v1/oauth/token").len(), 1);
        assert!(
            sent("/v1/messages")
                .iter()
                .all(|request| request.header("authorization").unwrap() == "Bearer dummy-new-access")
        );
        assert!(user.read("~/.claude/.credentials.json").unwrap().contains("dummy-new-refresh"));
        assert!(user.inside("--use claude", "cat ~/.claude/.claude.json").contains("from outside"));
    });
}

#[test]
#[ignore = "needs the real agents"]
fn opencodes_login_survives_a_refresh() {
    lab(|lab, user| {
        prepare(lab, user, &["auth.openai.com", "chatgpt.com"]);
        lab.route("/oauth/token", |_, out| {
            let tokens = json!({ "id_token": "dummy-new-id", "access_token": "dummy-new-access", "refresh_token": "dummy-new-refresh", "expires_in": 3600 });
            reply(out, 200, "Content-Type: application/json\r\n", tokens.to_string().as_bytes())
        });
        let file = "~/.local/share/opencode/auth.json";
        let login =
            json!({ "type": "oauth", "access": "dummy-old-access", "refresh": "dummy-old-refresh", "expires": 1000 });
        user.write(file, json!({ "openai": login }).to_string());
        lab.route("/backend-api/codex/responses", |_, out| {
            let item = json!({ "type": "message", "id": "msg_1" });
            let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
            events(
                out,
                &[
                    json!({ "type": "response.output_item.added", "output_index": 0, "item": item }),
                    json!({ "type": "response.output_text.delta", "item_id": "msg_1", "delta": "all finished" }),
                    json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
                    json!({ "type": "response.completed", "response": { "usage": usage } }),
                ],
            )
        });
        let done = user.doorward("run -- timeout 60 opencode run hello");
        assert!(done.out.contains("all finished"), "{done:#?}\n{}", user.ok("log"));
        assert_eq!(lab.requests().pop().unwrap().header("authorization").unwrap(), "Bearer dummy-new-access");
        assert!(user.read(file).unwrap().contains("dummy-new-refresh") && user.records("finding").is_empty());
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex_finishes_a_task_without_its_key() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["api.openai.com"]);
        lab.route("/v1/", openai_model);
        let key = format!("sk-{}-{}", "proj", "dummy".repeat(20));
        user.set("CODEX_API_KEY", &key);
        // Its own sandbox needs namespaces.
        let sandbox = if user.rung == "netns" { "workspace-write" } else { "danger-full-access" };
        assert_done(lab, user, &format!("codex exec --sandbox {sandbox} 'Do the task.'"), "authorization", &key);
    });
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_finishes_a_task_without_its_key() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["generativelanguage.googleapis.com"]);
        lab.route("/v1beta/", google_model);
        let key = format!("AI{}{}", "za", "dummy".repeat(7));
        user.set("GEMINI_API_KEY", &key);
        assert_done(
            lab,
            user,
            "gemini --skip-trust --yolo --model gemini-2.5-flash -p 'Do the task.'",
            "x-goog-api-key",
            &key,
        );
    });
}

#[test]
#[ignore = "needs the real agents"]
fn copilot_finishes_a_task_without_its_token_or_githubs_tools() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["api.github.com", "api.githubcopilot.com"]);
        let model = json!({
            "id": "gpt-5-mini", "name": "GPT-5 mini", "vendor": "OpenAI", "policy": { "state": "enabled" },
            "model_picker_enabled": true, "supported_endpoints": ["/chat/completions"],
            "capabilities": {
                "type": "chat", "family": "gpt-5-mini", "supports": { "streaming": true, "tool_calls": true },
                "limits": { "max_context_window_tokens": 128_000, "max_prompt_tokens": 100_000, "max_output_tokens": 4096 },
            },
        });
        let endpoints = json!({ "api": "https://api.githubcopilot.com" });
        for (path, answer) in [
            ("/user", json!({ "login": "tester", "id": 1 })),
            (
                "/copilot_internal/user",
                json!({ "login": "tester", "chat_enabled": true, "copilot_plan": "individual", "endpoints": endpoints }),
            ),
            ("/models", json!({ "data": [model] })),
        ] {
            lab.route(path, move |_, out| {
                reply(out, 200, "Content-Type: application/json\r\n", answer.to_string().as_bytes())
            });
        }
        for path in ["/copilot_internal/managed_settings", "/copilot_internal/team_customizations"] {
            lab.route(path, |_, out| reply(out, 404, "", b"{}"));
        }
        lab.route("/chat/completions", |request, out| {
            let arguments = json!({ "command": TASK, "description": "the task" }).to_string();
            let call = json!({ "index": 0, "id": "call_1", "type": "function", "function": { "name": "bash", "arguments": arguments } });
            let (delta, finish) = match request.text().contains("\"tool_call_id\"") {
                true => (json!({ "role": "assistant", "content": "all finished" }), "stop"),
                false => (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls"),
            };
            let choices = json!([{ "index": 0, "delta": delta, "finish_reason": finish }]);
            events(out, &[json!({ "id": "1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-5-mini", "choices": choices })])
        });
        let key = format!("gh{}_{}", "o", "dummy0".repeat(6));
        user.set("GH_TOKEN", &key);
        assert_done(lab, user, "copilot --allow-all --model gpt-5-mini -p 'Do the task.'", "authorization", &key);
        assert!(lab.requests().iter().all(|request| !request.target.starts_with("/mcp")));
    });
}

#[test]
#[ignore = "needs uv and husky"]
fn uv_trusts_inspection_and_an_install_sets_husky_up() {
    lab(|lab, user| {
        prepare(lab, user, &[]);
        user.write("/run/lab/www/script.py", "print('fetched')");
        assert_eq!(
            user.inside(
                READ_ONLY,
                "uv run --no-cache --no-project --python /usr/bin/python3 https://allowed.test/files/script.py"
            ),
            "fetched"
        );
        user.write(
            "package.json",
            r#"{"scripts": {"prepare": "husky"}, "dependencies": {"husky": "file:vendor/husky"}}"#,
        );
        user.write("~/.npmrc", "registry=https://allowed.test/");
        user.write(".husky/pre-commit", "echo hooked >&2");
        let work =
            "npm install --no-audit > /dev/null && git add -A && git commit -q --allow-empty -m work 2>&1; echo $?";
        user.outside("mkdir -p vendor/husky; echo '{}' > vendor/husky/package.json");
        assert_eq!(user.inside("--use npm", work), "hooked\n0");
        assert_eq!(
            user.outside(
                "! git config core.hooksPath && doorward apply --held 2> /dev/null; git config core.hooksPath"
            ),
            ".husky/_"
        );
        assert_eq!(user.inside("--use npm", work), "hooked\n0");
    });
}
