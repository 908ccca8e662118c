use http::HeaderMap;
use policy::{Api, Dollars, ModelTarget, PerMillion, Price};
use serde_json::{Value, json};

use crate::*;

fn route_of(paths: &[&str], query: &str, is_upgrade: bool) -> Result<Option<Route>, Unreadable> {
    let paths = paths.iter().map(|path| (*path).to_owned()).collect();
    let target = ModelTarget {
        api: Api::OpenAi,
        paths,
        is_within: true,
        is_trusted: true,
        is_providers: true,
        is_subscription: false,
    };
    Route::of(&target, query, !is_upgrade, is_upgrade)
}

fn call_at(path: &str, body: &str) -> Result<Call, Unreadable> {
    Call::read(&route_of(&[path], "", false)?.unwrap(), &Json::parse(body.as_bytes())?)
}

fn call(body: Value) -> Call {
    call_at("/v1/responses", &body.to_string()).unwrap()
}

/// The outcome of `body`, which must not depend on how that is cut.
fn outcome(body: &[u8]) -> Outcome {
    let mut outcomes = [1, 7, body.len().max(1)].map(|size| {
        let (mut answer, mut framing) = (Answer::default(), Framing::default());
        body.chunks(size).for_each(|chunk| answer.read(&mut framing, chunk));
        answer.read_end(framing);
        Some(answer.outcome(&call(json!({ "model": "m", "max_output_tokens": 50, "input": "x".repeat(357) }))))
    });
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
    outcomes[0].take().unwrap()
}

fn events(events: &[Value]) -> Vec<u8> {
    String::from_iter(events.iter().map(|event| format!(": alive\r\nevent: e\r\ndata: {event}\r\n\r\n"))).into()
}

fn counts(outcome: &Outcome) -> ([u64; 4], bool) {
    let tokens = &outcome.tokens;
    ([tokens.input(), tokens.cache_read(), tokens.cache_write(), tokens.output()], outcome.is_estimated)
}

fn said(parts: &[Part]) -> Vec<String> {
    parts.iter().map(|part| format!("{} {} {}{}", part.role, part.kind.word(), part.name, part.text)).collect()
}

#[test]
fn text_is_unescaped_as_a_server_would_and_only_whole_json_is_read() {
    let text = |raw: &str| Json::parse(raw.as_bytes()).unwrap().text().unwrap().into_owned();
    assert_eq!(text(r#""a\u0062\n\"\\\/\ud83d\ude00 \ud83d!\\""#), "ab\n\"\\/😀 \u{fffd}!\\");
    for raw in
        ["", "{", "{}{}", "{'a':1}", r#"{"a":1,}"#, r#"{"a" 1}"#, "[1 2]", "[,]", r#""a\""#, "NaN", "{/**/}", "{\0}\0"]
    {
        assert_eq!(Json::parse(raw.as_bytes()).err(), Some(Unreadable::Syntax), "{raw}");
    }
    assert_eq!(Json::parse("[".repeat(100_000).as_bytes()).err(), Some(Unreadable::TooLarge));
}

#[test]
fn a_route_is_known_by_its_end_on_every_cloud() {
    for (path, format, model) in [
        ("/api/v1/Chat/Completions/", Format::Chat, None),
        ("/openai/deployments/ours/chat/completions", Format::Chat, Some("ours")),
        ("/openai/deployments/ours/embeddings", Format::Embeddings, Some("ours")),
        (
            "/model/us.anthropic.claude-v1%3A0/invoke-with-response-stream",
            Format::Messages,
            Some("us.anthropic.claude-v1:0"),
        ),
        ("/model/amazon.nova-pro-v1:0/converse", Format::Converse, Some("amazon.nova-pro-v1:0")),
        ("/v1/projects/p/publishers/anthropic/models/claude@1:streamRawPredict", Format::Messages, Some("claude@1")),
        ("/v1beta/models/gemini-2.5-pro:streamGenerateContent", Format::Gemini, Some("gemini-2.5-pro")),
        ("/v1internal:generateContent", Format::Gemini, None),
        ("/v1/messages/batches", Format::Unknown, None),
    ] {
        let route = route_of(&[path], "alt=sse", false).unwrap().unwrap();
        assert_eq!(
            (route.kind, route.format, route.models.first().map(String::as_str)),
            (RouteKind::Call, format, model)
        );
    }
    assert_eq!(route_of(&["/v1/messages/count_tokens"], "", false).unwrap().unwrap().kind, RouteKind::Free);
    assert_eq!(route_of(&["/v1internal:loadCodeAssist"], "", false), Ok(None));
    assert_eq!(route_of(&["/v1/responses"], "", true).unwrap().unwrap().kind, RouteKind::Socket);
    // One reading is free, and another is not.
    assert_eq!(route_of(&["/v1/messages;/messages/count_tokens", "/v1/messages"], "", false), Err(Unreadable::Path));
    assert_eq!(
        route_of(&["/v1/messages;/files", "/v1/messages"], "", false).unwrap().unwrap().format,
        Format::Messages
    );
    assert_eq!(route_of(&["/v1beta/models/a:generateContent"], "%24req=x", false), Err(Unreadable::Path));
}

#[test]
fn a_model_is_what_any_server_would_read() {
    let read = |body| call_at("/v1/chat/completions", body).map(|call| (call.models, call.doubt)).unwrap();
    assert_eq!(read(r#"{"m\u006fdel": "\u0061", "models": ["b"], "fallbacks": [{"model": "c"}]}"#).0, ["a", "b", "c"]);
    for body in [r#"{"model": "a", "model": "b"}"#, r#"{"model": "a", "MODEL": "b"}"#, r#"{"Model": "a"}"#] {
        assert_eq!(read(body).1, Some(Unreadable::Ambiguous("model")));
    }
    assert_eq!(read(r#"{"model": {"a": 1}}"#).1, Some(Unreadable::Shape("model")));
    let headers = |kind: &str| HeaderMap::from_iter([(http::header::CONTENT_TYPE, kind.parse().unwrap())]);
    let form = "application/x-www-form-urlencoded";
    assert!(
        ["Application/JSON; charset=\"UTF-8\"", form]
            .iter()
            .all(|kind| check_content_type(&headers(kind), b"{}").is_ok())
    );
    for kind in ["application/json; charset=utf-7", "application/x-protobuf", form] {
        assert_eq!(check_content_type(&headers(kind), br#"{"a": "&model=b&"}"#), Err(Unreadable::ContentType));
    }
}

#[test]
fn a_providers_tools_are_found_and_the_clients_are_not() {
    for (body, tool) in [
        (json!({ "tools": [{ "type": "web_fetch_20250910", "name": "web_fetch" }] }), "web_fetch"),
        (json!({ "tools": [{ "type": "web_search_preview_2025_03_11" }] }), "web_search"),
        (json!({ "tools": [{ "type": "shell", "environment": { "type": "container_auto" } }] }), "shell"),
        (json!({ "tools": [{ "type": "namespace", "tools": [{ "type": "mcp" }] }] }), "mcp"),
        (
            json!({ "input": [{ "type": "additional_tools", "tools": [{ "type": "code_interpreter" }] }] }),
            "code_execution",
        ),
        (json!({ "tools": [{ "type": "not_invented_yet" }] }), "not_invented_yet"),
        (json!({ "mcp_servers": [{ "url": "https://a.test" }] }), "mcp"),
        (json!({ "request": { "tools": { "functionDeclarations": [], "url_context": {} } } }), "web_fetch"),
        (json!({ "Tools": [{ "name": "a", "urlContext": {} }] }), "web_fetch"),
        (json!({ "tools": [{ "googleSearch": {} }] }), "web_search"),
        (json!({ "model": "a:online" }), "web_search"),
    ] {
        assert_eq!(Vec::from_iter(call(body).provider_tools), [tool]);
    }
    let twice = r#"{"tools": [{"type": "mcp"}], "tools": []}"#;
    assert_eq!(Vec::from_iter(call_at("/v1/responses", twice).unwrap().provider_tools), ["mcp"]);
    let twice = r#"{"tools": [{"type": "function", "type": "mcp"}]}"#;
    assert_eq!(call_at("/v1/responses", twice).err(), Some(Unreadable::Ambiguous("type")));

    let data = json!({ "tools": [{ "type": "mcp" }], "image_url": "https://a.test/" });
    let own = call(json!({
        "mcp_servers": [],
        "tools": [
            { "name": "web_fetch", "input_schema": data }, { "type": "bash_20250124", "name": "bash" }, { "type": "shell" },
            { "type": "function", "function": { "name": "a", "parameters": data } }, { "functionDeclarations": [{ "name": "a" }] },
        ],
        "messages": [{ "content": [
            { "type": "tool_use", "name": "a", "input": data }, { "functionResponse": { "name": "a", "response": data } },
            { "type": "web_search_result", "url": "https://a.test/" }, { "image_url": { "url": "data:image/png;base64,AA" } },
        ] }],
    }));
    assert!(own.provider_tools.is_empty() && own.urls.is_empty(), "{own:?}");
}

#[test]
fn a_url_that_the_provider_would_fetch_is_found() {
    let url = "https://a.test/x";
    for block in [
        json!({ "type": "tool_result", "content": [{ "type": "document", "source": { "type": "url", "url": url } }] }),
        json!({ "type": "image_url", "image_url": { "url": url } }),
        json!({ "type": "input_file", "file_url": url }),
        json!({ "fileData": { "fileUri": url } }),
        json!({ "file": { "file_data": url } }),
        json!({ "variables": { "schema": { "type": "input_image", "image_url": url } } }),
    ] {
        assert_eq!(Vec::from_iter(call(json!({ "input": [{ "content": [block] }] })).urls), [url]);
    }
}

#[test]
fn the_worst_case_bounds_what_a_call_can_take() {
    let worst = |body| [call(body).worst_case].map(|tokens| (tokens.input(), tokens.output()))[0];
    assert_eq!(worst(json!({ "max_output_tokens": 10, "n": 3 })), (30, 30));
    assert_eq!(worst(json!({ "generationConfig": { "maxOutputTokens": 7 } })).1, 7);
    assert_eq!(worst(json!({ "previous_response_id": "a" })), (1_050_000, 128_000));
    let twice = call_at("/v1/messages", r#"{"max_tokens": 1, "max_tokens": 9999}"#).unwrap();
    assert_eq!(twice.worst_case.output(), 128_000);
    let image = call(json!({ "source": { "data": "A".repeat(1 << 20) } }));
    assert!((1600..1700).contains(&image.estimate.input()));
}

fn anthropic_events() -> [Value; 7] {
    let usage = json!({ "input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output_tokens": 1 });
    let call = json!({ "type": "tool_use", "name": "Bash", "input": {} });
    [
        json!({ "type": "message_start", "message": { "model": "claude-sonnet-4-5", "content": [], "usage": usage } }),
        json!({ "type": "content_block_start", "content_block": { "type": "text", "text": "" } }),
        json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": "Let me look." } }),
        json!({ "type": "content_block_start", "content_block": call }),
        json!({ "type": "content_block_delta", "delta": { "partial_json": "{\"b\": 1, " } }),
        json!({ "type": "content_block_delta", "delta": { "partial_json": "\"a\": 2}" } }),
        json!({ "type": "message_delta", "delta": {}, "usage": { "input_tokens": null, "output_tokens": 20 } }),
    ]
}

const SAID: [&str; 2] = ["assistant text Let me look.", r#"assistant tool_call Bash{"a":2,"b":1}"#];

#[test]
fn each_api_is_counted_in_its_own_way_and_says_the_same() {
    let amazon = anthropic_events().map(|event| {
        use base64::Engine;
        let payload = json!({ "bytes": base64::prelude::BASE64_STANDARD.encode(event.to_string()) }).to_string();
        [&(payload.len() as u32 + 19).to_be_bytes()[..], &[0, 0, 0, 3], b"crc.", b"hdr", payload.as_bytes(), b"crc."]
            .concat()
    });
    let arguments = r#"{"b": 1, "a": 2}"#;
    let details = json!({ "cached_tokens": 80, "cache_write_tokens": 10 });
    let chat_usage = json!({ "prompt_tokens": 100, "prompt_tokens_details": details, "completion_tokens": 20 });
    let function = json!({ "name": "Bash", "arguments": arguments });
    let message = json!({ "role": "assistant", "content": "Let me look.", "tool_calls": [{ "function": function }] });
    let delta = |delta: Value| json!({ "choices": [{ "delta": delta }], "usage": null });
    let items = json!([
        { "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "Let me look." }] },
        { "type": "function_call", "name": "Bash", "arguments": arguments },
    ]);
    let response = json!({ "output": items, "usage": { "input_tokens": 100, "input_tokens_details": details, "output_tokens": 20 } });
    let converse = json!({
        "output": { "message": { "role": "assistant", "content": [{ "text": "Let me look." }, { "toolUse": { "name": "Bash", "input": { "a": 2, "b": 1 } } }] } },
        "usage": { "inputTokens": 10, "cacheReadInputTokens": 80, "cacheWriteInputTokens": 10, "outputTokens": 20 },
    });
    for body in [
        events(&anthropic_events()),
        amazon.concat(),
        converse.to_string().into(),
        json!({ "choices": [{ "message": message }], "usage": chat_usage }).to_string().into(),
        events(&[
            delta(json!({ "content": "Let me " })),
            delta(json!({ "content": "look.", "tool_calls": [{ "index": 0, "function": { "name": "Bash" } }] })),
            delta(json!({ "tool_calls": [{ "index": 0, "function": { "arguments": arguments } }] })),
            json!({ "choices": [], "usage": chat_usage }),
        ]),
        response.to_string().into(),
        events(&[
            json!({ "type": "response.output_text.delta", "delta": "Let me look." }),
            json!({ "type": "response.output_item.done", "item": items[0] }),
            json!({ "type": "response.output_item.done", "item": items[1] }),
            json!({ "type": "response.completed", "response": response }),
        ]),
    ] {
        let outcome = outcome(&body);
        assert_eq!(
            (counts(&outcome), said(&outcome.parts)),
            (([100, 80, 10, 20], false), SAID.map(String::from).into())
        );
    }
    let piece = |part: Value, finish: Value, output: u64| {
        let usage = json!({ "promptTokenCount": 100, "cachedContentTokenCount": 80, "thoughtsTokenCount": 5, "candidatesTokenCount": output });
        json!({ "response": { "candidates": [{ "content": { "parts": [part] }, "finishReason": finish }], "usageMetadata": usage } })
    };
    let pieces = [
        piece(json!({ "text": "Let me " }), Value::Null, 2),
        piece(json!({ "text": "look." }), Value::Null, 4),
        piece(json!({ "functionCall": { "name": "Bash", "args": { "a": 2, "b": 1 } } }), "STOP".into(), 15),
    ];
    for outcome in [outcome(&events(&pieces)), outcome(json!(pieces).to_string().as_bytes())] {
        assert_eq!(
            (counts(&outcome), said(&outcome.parts)),
            (([100, 80, 0, 20], false), SAID.map(String::from).into())
        );
    }
    for history in [json!({ "messages": [message] }), json!({ "input": items })] {
        assert_eq!(said(&parts_sent(&Json::parse(history.to_string().as_bytes()).unwrap())), SAID);
    }
}

#[test]
fn what_was_not_counted_is_estimated_and_never_free() {
    assert_eq!(counts(&outcome(&events(&anthropic_events()[..3]))), ([100, 80, 10, 3], true));
    assert_eq!(
        counts(&outcome(&events(&[json!({ "choices": [{ "delta": { "content": "12345678" } }] })]))),
        ([101, 0, 0, 2], true)
    );
    for body in [&b""[..], b"{\"usage\": {\"prompt_to", br#"{"usage": {"prompt_tokens": 0, "completion_tokens": 0}}"#] {
        assert_eq!(counts(&outcome(body)), ([101, 0, 0, 50], true));
    }
}

#[test]
fn a_price_has_its_cache_tiers_and_is_found_under_a_gateways_name() {
    let tokens = outcome(&events(&anthropic_events())).tokens;
    let listed = Dollars::from_number((10.0 * 3.0 + 80.0 * 0.3 + 10.0 * 3.75 + 20.0 * 15.0) / 1e6);
    for (model, host) in [("claude-sonnet-4-5", "api.anthropic.com"), ("anthropic/claude-sonnet-4-5", "gateway.test")] {
        assert_eq!(tokens.list_price(model, host), Some(listed));
    }
    for (model, host) in [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "bedrock-runtime.us-east-1.amazonaws.com"),
        ("claude-sonnet-4-5@20250929", "us-east5-aiplatform.googleapis.com"),
        ("anthropic/claude-sonnet-4.5", "openrouter.ai"),
        ("gpt-5", "ours.openai.azure.com"),
        ("text-embedding-3-small", "gateway.test"),
    ] {
        assert!(tokens.list_price(model, host) > Some(Dollars(0)), "{model}");
    }
    assert_eq!(tokens.list_price("nameless", "gateway.test"), None);
    let rate = |dollars| PerMillion(Dollars::from_number(dollars));
    let own = Price { input: rate(2.0), output: rate(10.0), cache_read: Some(rate(1.0)), cache_write: None };
    assert_eq!(tokens.cost_at(&own), Dollars(320_000));
}

#[test]
fn a_key_is_found_wherever_a_provider_takes_one() {
    let headers = [
        ("authorization", "bearer  a"),
        ("x-api-key", "b"),
        ("x-api-key", ""),
        ("sec-websocket-protocol", "realtime, openai-insecure-api-key.c"),
        ("cookie", "__cf_bm=x; sessionKey=d"),
    ];
    let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
    assert_eq!(String::from_iter(keys_in(&headers, "alt=sse&%6Bey=%65").into_iter().map(|shown| shown.key)), "abcde");
}
