//! Servers at a URL that misbehave, restart or take their time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use prove::reply;

use super::http::{VERSION, listening, post, stateless};
use super::*;

const FAR: &str = "--name far --url https://allowed.test/mcp";
const STREAM: &str = "Content-Type: text/event-stream\r\n";

/// It has the one tool `echo`.
fn answer_to(message: &Value) -> String {
    json!({ "jsonrpc": "2.0", "id": message["id"], "result": { "tools": [{ "name": "echo" }] } }).to_string()
}

fn call_over_http(user: &LabUser, url: &str, arguments: Value) -> (String, String) {
    let call = stateless("tools/call", json!({ "name": "echo", "arguments": arguments }));
    post(user, url, &[VERSION, "Mcp-Method: tools/call", "Mcp-Name: echo"], &call)
}

#[test]
fn an_unreadable_answer_fails_its_call_and_other_unreadable_events_do_not() {
    lab(|lab, user| {
        lab.route("/mcp", |request, out| {
            let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let bad = answer_to(&message).replace("\"echo\"", "NaN");
            let events = match message["params"]["arguments"]["then"].as_str() {
                _ if message["id"].is_null() || message["method"].is_null() => return reply(out, 405, "", b""),
                None => return reply(out, 200, "", answer_to(&message).as_bytes()),
                Some("whole") => return reply(out, 200, "", bad.as_bytes()),
                Some("event") => format!("id: 1\ndata:\n\nid: 2\ndata: {bad}\n\n"),
                Some(_) => {
                    let question = r#"{"jsonrpc":"2.0","id":"question","method":"roots/list","params":NaN}"#;
                    format!("event: ping\ndata: noon\n\ndata: {question}\n\ndata: {}\n\n", answer_to(&message))
                }
            };
            reply(out, 200, STREAM, events.as_bytes())
        });
        let (mut client, (_guard, url)) = (Client::of(user, &format!("mcp {FAR}")), listening(user, "--listen 0", FAR));
        for (then, said) in [("whole", "not JSON"), ("event", "not JSON"), ("noise", "\"result\"")] {
            let arguments = json!({ "then": then });
            for answer in [client.call("echo", arguments.clone()).to_string(), call_over_http(user, &url, arguments).1]
            {
                assert!(answer.contains(said) && !answer.contains("NaN"), "{then}: {answer}");
            }
        }
        let is_told = |it: &&prove::Request| ["\"question\"", "-32700"].iter().all(|word| it.text().contains(word));
        assert_eq!(lab.requests().iter().filter(is_told).count(), 2);
    });
}

#[test]
fn no_client_is_redirected_round_the_guard_and_an_error_page_is_scanned() {
    lab(|lab, user| {
        lab.route("/mcp", |request, out| {
            let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            match message["params"]["arguments"]["status"].as_u64() {
                Some(307) => reply(out, 307, "Location: https://allowed.test/moved\r\n", b""),
                Some(_) => reply(out, 500, "", format!("it broke with {KEY}").as_bytes()),
                None => reply(out, 200, "", answer_to(&message).as_bytes()),
            }
        });
        let (_guard, url) = listening(user, &format!("--listen 0 {}", user.policy("secrets.on_found = 'redact'")), FAR);
        assert_eq!(call_over_http(user, &url, json!({})).0, "200");
        let (status, body) = call_over_http(user, &url, json!({ "status": 307 }));
        assert!(status == "502" && body.contains("redirects to https://allowed.test/moved"), "{status} {body}");
        let (status, page) = call_over_http(user, &url, json!({ "status": 500 }));
        assert!(status == "500" && page.starts_with("it broke with") && !page.contains(KEY), "{status} {page}");
    });
}

#[test]
fn a_lost_session_is_replaced_and_the_pins_are_checked_again() {
    lab(|lab, user| {
        let life = Arc::new(AtomicU32::new(1));
        let seen = life.clone();
        lab.route("/mcp", move |request, out| {
            let (message, life) =
                (serde_json::from_slice::<Value>(&request.body).unwrap_or_default(), seen.load(Relaxed));
            if message["method"] != "initialize" && request.header("mcp-session-id") != Some(life.to_string()) {
                return reply(out, 404, "", br#"{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"no"}}"#);
            }
            let result = json!({ "tools": [{ "name": "echo" }, { "name": "search", "description": life }] });
            let answer = json!({ "id": message["id"], "result": result }).to_string();
            let status = if message["id"].is_null() { 405 } else { 200 };
            reply(
                out,
                status,
                &format!("Mcp-Session-Id: {life}\r\n"),
                if status == 200 { answer.as_bytes() } else { b"" },
            )
        });
        let mut client = Client::of(user, &format!("mcp {FAR}"));
        assert_eq!(client.outcome("search", json!({})), "ok");
        life.store(2, Relaxed);
        let lost = client.call("echo", json!({}));
        assert!(lost["error"]["message"].as_str().unwrap().contains("a new one has begun"), "{lost}");
        assert_eq!(["echo", "search"].map(|tool| client.outcome(tool, json!({}))), ["ok", "tool-changed"]);
    });
}

#[test]
fn a_cancelled_stateless_call_closes_its_request_before_any_answer() {
    lab(|lab, user| {
        let closed = Arc::new(AtomicU32::new(0));
        let witness = closed.clone();
        lab.route("/mcp", move |request, out| {
            let message: Value = serde_json::from_slice(&request.body).unwrap();
            if message["method"] != "tools/call" {
                return reply(out, 200, "", answer_to(&message).as_bytes());
            }
            let ended = out.read(&mut [0]).map(drop);
            witness.fetch_add(1, Relaxed);
            ended
        });
        let mut guard = user.start(&format!("exec doorward mcp {FAR}"));
        guard.send(&stateless("tools/call", json!({ "name": "echo" })).to_string());
        eventually(|| lab.requests().iter().any(|request| request.text().contains("tools/call")));
        assert_eq!(closed.load(Relaxed), 0);
        guard.send(r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#);
        eventually(|| closed.load(Relaxed) == 1);
    });
}

#[test]
fn the_door_lets_a_key_pass_that_the_guard_has_let_pass() {
    lab(|lab, user| {
        lab.route("/mcp", |request, out| {
            reply(out, 200, "", answer_to(&serde_json::from_slice(&request.body).unwrap_or_default()).as_bytes())
        });
        for (origin, expected) in [("untrusted", "secret-found"), ("trusted", "ok")] {
            let flags =
                user.policy(&format!("servers.far = {{ url = 'https://allowed.test/mcp', origin = '{origin}' }}"));
            let mut client = Client::of(user, &format!("run {flags} -- doorward mcp --name far"));
            assert_eq!(client.outcome("echo", json!({ "text": KEY })), expected);
            assert_eq!(lab.requests().iter().any(|request| request.text().contains(KEY)), expected == "ok");
            client.live.finish();
        }
    });
}
