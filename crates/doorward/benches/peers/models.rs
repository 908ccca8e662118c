//! What a call to a model costs when its key is lent, its text scanned and its answer counted.

use serde_json::json;

use crate::stage::{ORIGIN, Stage, compare};

const POLICY: &str = r#"network.allow = ["origin.test"]
models.endpoints = [{ url = "https://origin.test/v1", api = "anthropic" }]
credentials.key = { from = { env = "MODEL_KEY" }, to = ["origin.test"], placeholder = "MODEL_KEY" }
"#;
const KEY: &str = "sk-dummy-7f3a9c1e5b2d4f6a8c0e9b1d3f5a7c2e4b6d8f0a";
const MODEL: &str = "claude-sonnet-4-5";

pub(crate) fn model(stage: &mut Stage) -> String {
    let usage = json!({ "input_tokens": 100_000, "output_tokens": 200 });
    let answer =
        json!({ "id": "a", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage });
    // `return` would answer before the call is read, so the call goes on to a second server.
    stage.nginx(
        &format!("{ORIGIN}:443"),
        &format!(
            "client_body_buffer_size 1m; default_type application/json;
             server {{ listen {ORIGIN}:443 ssl; location / {{ proxy_pass http://127.0.0.1:9009; proxy_pass_request_body off; proxy_set_header Content-Length 0; }} }}
             server {{ listen 127.0.0.1:9009; return 200 '{answer}'; }}"
        ),
    );
    stage.nginx_reencrypting();
    stage.user.set("MODEL_KEY", KEY);
    let settings =
        json!({ "model": format!("anthropic/{MODEL}"), "api_base": "https://origin.test", "api_key": "dummy" });
    let settings = json!({ "model_list": [{ "model_name": MODEL, "litellm_params": settings }] });
    stage.user.write("litellm.yaml", settings.to_string());
    stage.serve(
        "127.0.0.1:9005",
        "export SSL_VERIFY=False LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_MASTER_KEY=$MODEL_KEY
         exec litellm --config litellm.yaml --host 127.0.0.1 --port 9005 > litellm.log 2>&1",
    );

    let turn = |number| json!({ "role": "user", "content": format!("fn step_{number}() {{\n    println!(\"a line of ordinary text\");\n}}\n").repeat(34) });
    stage.user.write(
        "call",
        json!({ "model": MODEL, "max_tokens": 200, "messages": Vec::from_iter((0..200).map(turn)) }).to_string(),
    );
    let run = format!("doorward run -q {} --", stage.user.policy(POLICY));
    let rate = |before: &str, count, base: &str| {
        stage.requests_a_second(
            before,
            count,
            &format!("-c 4 -d call -H 'Content-Type: application/json' {base}/v1/messages"),
        )
    };
    compare(
        "calls a second",
        &[
            ("doorward", &|| rate(&run, 1000, "https://origin.test")),
            ("nginx", &|| rate("", 1000, "https://127.0.0.1:9002")),
            ("LiteLLM", &|| rate("", 40, &format!("-H 'x-api-key: {KEY}' http://127.0.0.1:9005"))),
        ],
    )
}
