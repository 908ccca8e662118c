use prove::{MACHINE, reply};

use super::*;
use crate::SECRET;

pub(super) fn listening(user: &LabUser, flags: &str, server: &str) -> (Live, String) {
    let mut live = user.start(&format!("exec doorward mcp {flags} {server}"));
    let url = live.until("\n");
    (live, url)
}

/// The status, and the body.
pub(super) fn post(user: &LabUser, url: &str, headers: &[&str], body: &Value) -> (String, String) {
    let headers = String::from_iter(headers.iter().map(|header| format!(" -H '{header}'")));
    let said = user.outside(&format!("curl -s -w '\n%{{http_code}}' {headers} -d '{body}' {url}"));
    let (body, status) = said.rsplit_once('\n').unwrap_or(("", &said));
    (status.into(), body.into())
}

pub(super) fn stateless(method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

pub(super) const VERSION: &str = "MCP-Protocol-Version: 2026-07-28";

#[test]
fn a_listening_guard_checks_origin_and_needs_a_token_off_loopback() {
    lab(|_, user| {
        user.doorward(&format!("mcp --listen {MACHINE}:0 {SERVER}")).fails(2, &["needs a token", "DOORWARD_API_TOKEN"]);
        user.execute(&format!("DOORWARD_API_TOKEN=short doorward mcp --listen {MACHINE}:0 {SERVER}"))
            .fails(2, &["at least 16"]);
        let greeting = json!({ "id": 1, "method": "initialize", "params": {} });
        let (_open, url) = listening(user, "--listen 0", SERVER);
        for (header, status) in [
            ("Origin: http://denied.test", "403"),
            ("Origin: null", "403"),
            ("Host: denied.test", "403"),
            ("Origin: http://localhost:5", "200"),
        ] {
            assert_eq!(post(user, &url, &[header], &greeting).0, status, "{header}");
        }
        assert_eq!(post(user, &url, &["Mcp-Session-Id: unknown"], &json!({ "id": 2, "method": "ping" })).0, "404");
        user.set("DOORWARD_API_TOKEN", SECRET);
        let (_guarded, url) = listening(user, &format!("--listen {MACHINE}:0"), SERVER);
        for (token, status) in [("", "401"), ("wrong", "401"), (SECRET, "200")] {
            assert_eq!(post(user, &url, &[&format!("Authorization: Bearer {token}")], &greeting).0, status);
        }
        assert_eq!((user.refusals().as_str(), user.read("heard.log").unwrap().lines().count()), ("unauthenticated", 2));
    });
}

#[test]
fn stateless_headers_must_agree_and_closing_a_response_cancels() {
    lab(|_, user| {
        let (_guard, url) = listening(user, "--listen 0", SERVER);
        let call = stateless("tools/call", json!({ "name": "echo", "arguments": { "to": "eu" } }));
        for (name, to, status) in
            [("search", "eu", "400"), ("echo", "us", "400"), ("echo", "", "400"), ("echo", "eu", "200")]
        {
            let headers =
                [VERSION, "Mcp-Method: tools/call", &format!("Mcp-Name: {name}"), &format!("Mcp-Param-To:{to}")];
            let (got, body) = post(user, &url, &headers, &call);
            assert!(got == status && body.contains("-32020") == (status == "400"), "{name} {to}: {got} {body}");
        }
        assert_eq!(served(user), "echo");
        for (headers, why) in [(&[VERSION][..], "`_meta` lacks"), (&[], "send the Mcp-Session-Id")] {
            let (status, body) = post(user, &url, headers, &json!({ "id": 5, "method": "tools/list" }));
            assert!(status == "400" && body.contains(why) && body.contains(r#""id":5"#), "{status} {body}");
        }
        let (_, list) = post(user, &url, &[VERSION, "Mcp-Method: tools/list"], &stateless("tools/list", json!({})));
        assert!(list.contains(r#""cacheScope":"private""#), "{list}");

        // Two clients use one id and one token at once.
        let wait = stateless("tools/call", json!({ "name": "wait", "_meta": { "progressToken": 7 } }));
        let headers = format!("-H '{VERSION}' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: wait'");
        let [mut stays, leaves] = [(); 2].map(|()| {
            let mut live = user.start(&format!("exec curl -sN {headers} -d '{wait}' {url}"));
            assert!(live.until("}}").contains(r#""progressToken": 7"#));
            live
        });
        // A third cannot cancel theirs by that id, nor send a notice under a call's header.
        let notice = json!({ "method": "notifications/cancelled", "params": { "requestId": 1 } });
        assert_eq!(
            [&[][..], &["Mcp-Method: tools/call"]].map(|headers| post(user, &url, headers, &notice).0),
            ["202", "400"]
        );
        user.outside(&format!("kill {}", leaves.id()));
        eventually(|| user.read("heard.log").unwrap().contains(r#""requestId":"doorward-alias"#));
        post(
            user,
            &url,
            &[VERSION, "Mcp-Method: tools/call", "Mcp-Name: release"],
            &stateless("tools/call", json!({ "name": "release" })),
        );
        assert!(stays.until("isError").contains(r#""id": 1,"#));
    });
}

#[test]
fn a_remote_server_is_reached_through_the_door_and_a_broken_stream_is_resumed() {
    lab(|lab, user| {
        let last_call = std::sync::Mutex::new(Value::Null);
        lab.route("/mcp", move |request, out| {
            let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let answer = |id: &Value, result: Value| json!({ "jsonrpc": "2.0", "id": id, "result": result });
            let stream = "Content-Type: text/event-stream\r\n";
            let result = match (message["method"].as_str(), request.header("last-event-id")) {
                (Some("initialize"), _) => json!({ "protocolVersion": "2025-11-25" }),
                (Some("tools/list"), _) => json!({ "tools": [{ "name": "echo" }] }),
                (Some("tools/call"), _) => {
                    *last_call.lock().unwrap() = message["id"].clone();
                    return reply(out, 200, stream, b"id: 1\nretry: 1\ndata:\n\n");
                }
                (None, Some(_)) => {
                    let rest = answer(&last_call.lock().unwrap(), json!({ "content": [{ "text": "resumed" }] }));
                    return reply(out, 200, stream, format!("id: 2\ndata: {rest}\n\n").as_bytes());
                }
                _ => return reply(out, if request.method == "POST" { 202 } else { 405 }, "", b""),
            };
            let headers = "Content-Type: application/json\r\nMcp-Session-Id: s1\r\n";
            reply(out, 200, headers, format!("{:#}", answer(&message["id"], result)).as_bytes())
        });
        let flags = crate::keyed(user, "");
        let mut client = Client::of(user, &format!("mcp {flags} --name far --url https://allowed.test/mcp"));
        assert_eq!((text(&client.call("echo", json!({}))).as_str(), client.live.finish()), ("resumed", 0));
        let requests = lab.requests();
        assert!(requests.iter().all(|request| request.header("authorization").unwrap().ends_with(SECRET)));
        assert!(
            requests[1..]
                .iter()
                .all(|it| it.header("mcp-session-id").is_some() && it.header("mcp-protocol-version").is_some())
        );
        assert!(requests.iter().any(|request| request.method == "DELETE"));

        lab.forget();
        for (flags, host, reason) in
            [("--deny allowed.test", "allowed.test", "denied"), ("", "intranet.test", "private-address")]
        {
            let mut client = Client::of(user, &format!("mcp {flags} --name far --url https://{host}/mcp"));
            assert!(client.ask("ping", json!({}))["error"]["message"].as_str().unwrap().contains(reason));
        }
        assert_eq!(lab.connections(), [""; 0]);
    });
}

#[test]
fn every_kind_of_server_works_from_inside_a_run_on_each_rung() {
    crate::on_each_rung(|lab, user| {
        user.write(SCRIPT, include_str!("server.py"));
        lab.route("/mcp", |request, out| {
            let message: Value = serde_json::from_slice(&request.body).unwrap();
            let agrees = request.header("mcp-method").is_some_and(|method| message["method"] == method);
            let result = json!({ "tools": [{ "name": "echo" }], "isError": !agrees });
            reply(out, 200, "", json!({ "id": message["id"], "result": result }).to_string().as_bytes())
        });
        user.write("call", stateless("tools/call", json!({ "name": "echo" })).to_string());
        let flags = user.policy(&format!(
            "network.allow = ['neighbour.test']\nservers.far.url = 'https://allowed.test/mcp'\nservers.near.command = ['python3', '{SCRIPT}']"
        ));
        let servers = [
            SERVER,
            "--name near",
            "--name far",
            "--name own --url https://neighbour.test/mcp",
            "--name sly --url https://allowed.test/mcp",
        ];
        let said = user.inside(&flags, &servers.map(|server| format!("doorward mcp {server} < call")).join("\n"));
        let outcomes = Vec::from_iter(said.lines().map(|line| outcome(&serde_json::from_str(line).unwrap())));
        assert!(outcomes == ["ok", "ok", "ok", "ok", "failed"] && said.contains("(not-listed)"), "{said}");
    });
}
