//! The tool guard, between a scripted client and the server in `mcp/server.py`.

mod conformance;
mod declared;
mod http;
pub(crate) mod oauth;
mod offline;
mod pins;
mod real;
mod relay;
mod remote;
mod rules;
mod wrap;
mod wrapped;

use prove::{LabUser, Live, eventually};
use serde_json::{Value, json};

/// Outside the project, where no run can write it.
const SCRIPT: &str = "/run/lab/bin/server.py";
const SERVER: &str = "--name files -- python3 /run/lab/bin/server.py";
const KEY: &str = "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";

fn lab(trial: impl FnOnce(&prove::Lab, &mut LabUser)) {
    crate::lab(|lab, user| {
        user.write(SCRIPT, include_str!("mcp/server.py"));
        trial(lab, user);
    });
}

struct Client {
    live: Live,
    requests: u64,
    greeting: Value,
}

impl Client {
    /// Of the test server, under a policy with this text.
    fn under(user: &LabUser, policy: &str) -> Self {
        Self::of(user, &format!("mcp {} {SERVER}", user.policy(policy)))
    }

    fn of(user: &LabUser, words: &str) -> Self {
        let mut client =
            Self { live: user.start(&format!("exec doorward {words}")), requests: 0, greeting: Value::Null };
        client.greeting = client.ask("initialize", json!({ "protocolVersion": "2025-11-25" }))["result"].take();
        client.live.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        client
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.live
            .send(&json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }).to_string());
        self.requests
    }

    fn next(&mut self) -> Value {
        serde_json::from_str(&self.live.until("\n")).unwrap()
    }

    fn answer(&mut self) -> Value {
        std::iter::repeat_with(|| self.next()).find(|message| message["method"].is_null()).unwrap()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let (id, answer) = (self.send(method, params), self.answer());
        assert_eq!(answer["id"], id, "{answer}");
        answer
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    fn outcome(&mut self, tool: &str, arguments: Value) -> String {
        outcome(&self.call(tool, arguments))
    }

    /// What a script prints in the server's sandbox.
    fn shell(&mut self, script: &str) -> String {
        text(&self.call("shell", json!({ "script": script })))
    }

    /// The server's own, from both pages.
    fn tools(&mut self) -> String {
        let pages = [json!({}), json!({ "cursor": "2" })].map(|params| self.ask("tools/list", params));
        let names = pages.iter().flat_map(|page| page["result"]["tools"].as_array().unwrap());
        Vec::from_iter(names.map(|tool| tool["name"].as_str().unwrap()).filter(|name| !name.starts_with("doorward_")))
            .join(" ")
    }
}

fn text(answer: &Value) -> String {
    answer["result"]["content"][0]["text"].as_str().ok_or(answer).unwrap().to_owned()
}

/// `ok`, `failed`, or the reason of a refusal, which its text must name too.
fn outcome(answer: &Value) -> String {
    let (result, error) = (&answer["result"], &answer["error"]);
    match result["_meta"]["doorward/refusal"].as_str().or(error["data"]["doorward/refusal"].as_str()) {
        Some(reason) => {
            assert!(
                answer.to_string().contains(&format!("({reason})")) && (result["isError"] == true || result.is_null())
            );
            reason.into()
        }
        None => if result.is_null() || result["isError"] == true { "failed" } else { "ok" }.into(),
    }
}

/// The tools whose calls reached the server.
fn served(user: &LabUser) -> String {
    let heard = user.read("heard.log").unwrap_or_default();
    let calls = heard
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|it| it["method"] == "tools/call");
    Vec::from_iter(calls.map(|call| call["params"]["name"].as_str().unwrap().to_owned())).join(" ")
}

/// Waits for the one open question.
fn question(user: &LabUser) -> Value {
    let mut open = Value::Null;
    eventually(|| {
        open = serde_json::from_str(&user.ok("approvals --json")).unwrap();
        open != json!([])
    });
    assert!(open[1].is_null(), "{open}");
    open[0].take()
}

fn answer(user: &LabUser, command: &str) -> Value {
    let question = question(user);
    user.ok(&format!("{command} {}", question["id"].as_str().unwrap()));
    question
}

/// The given fields of each line of a kind, for a short comparison.
fn lines(user: &LabUser, run: &str, kind: &str, fields: &[&str]) -> Vec<String> {
    let log = user.ok(&format!("log {run} --json"));
    let of_the_kind =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|line| line["kind"] == kind);
    of_the_kind
        .map(|line| Vec::from_iter(fields.iter().map(|key| ::record::plain(&line[key]))).join(" ").trim().into())
        .collect()
}
