//! Calls to a model over a WebSocket.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use prove::{LabUser, Request, Stream};
use serde_json::{Value, json};

use super::models_lab;
use crate::WEBSOCKET_CLIENT;

/// Accepts a WebSocket, and answers each message with the events that `answer` gives.
pub(crate) fn converse(
    request: &Request,
    out: &mut dyn Stream,
    answer: impl Fn(Value) -> Vec<Value>,
) -> io::Result<()> {
    let digest =
        "import base64, hashlib; print(base64.b64encode(hashlib.sha1(input().encode()).digest()).decode(), end='')";
    let mut python =
        Command::new("python3").args(["-c", digest]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let key = request.header("sec-websocket-key").unwrap_or_default();
    writeln!(python.stdin.take().unwrap(), "{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11")?;
    let accept = String::from_utf8(python.wait_with_output()?.stdout).unwrap();
    write!(
        out,
        "HTTP/1.1 101 Lab\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
    )?;
    let mut message = Vec::new();
    loop {
        out.flush()?;
        let mut read = |length: usize| {
            let mut bytes = vec![0; length];
            out.read_exact(&mut bytes).map(|()| bytes)
        };
        let head = read(2)?;
        let length = match head[1] & 0x7f {
            126 => read(2)?,
            127 => read(8)?,
            short => vec![short],
        };
        let (key, payload) = (read(4)?, read(length.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))?);
        match head[0] & 0x0f {
            8 => return Err(io::ErrorKind::ConnectionAborted.into()),
            9 | 10 => continue,
            _ => message.extend(payload.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key)),
        }
        if head[0] & 0x80 != 0 {
            for event in answer(serde_json::from_slice(&std::mem::take(&mut message))?).iter().map(Value::to_string) {
                out.write_all(&[&[0x81, 126][..], &(event.len() as u16).to_be_bytes(), event.as_bytes()].concat())?;
            }
        }
    }
}

#[test]
fn each_message_is_judged_and_counted_and_a_refusal_leaves_the_socket_open() {
    models_lab("models.allow = ['lab-*']\nlimits.cost = '$0.03'", |lab, user, flags| {
        let arrived = Arc::new(Mutex::new(0));
        let count = arrived.clone();
        lab.route("/v1/responses", move |request, out| {
            converse(request, out, |_| {
                *count.lock().unwrap() += 1;
                let usage = json!({ "input_tokens": 1000, "output_tokens": 200 });
                vec![json!({ "type": "response.completed", "response": { "usage": usage } })]
            })
        });
        let program = r#"
    import json
    def ask(**fields):
        text = json.dumps({"type": "response.create", "model": "lab-model"} | fields).encode()
        send(0x01, text[:40]); send(0x89, b"ping"); send(0x80, text[40:])
        length = stream.read(2)[1]
        event = json.loads(stream.read(int.from_bytes(stream.read(2), "big") if length == 126 else length))
        print(event.get("error", {}).get("code", event["type"]))
    ask(); ask(model="other"); ask(tools=[{"type": "mcp"}]); ask(); ask()"#;
        let script = LabUser::python(&format!("{}{program}", WEBSOCKET_CLIENT.replace("/socket", "/v1/responses")));
        assert_eq!(
            user.inside(flags, &script),
            "response.completed\nmodel-refused\nmodel-refused\nresponse.completed\nbudget-spent",
            "{}",
            user.ok("log --json")
        );
        assert_eq!(Vec::from_iter(user.records("model").iter().map(|line| line["cost_usd"].clone())), [0.02, 0.02]);
        assert_eq!(*arrived.lock().unwrap(), 2);
        let live = "--http1.1 -H 'Upgrade: websocket' -H 'Connection: Upgrade' https://allowed.test/v1/realtime?model=lab-model";
        assert_eq!(user.probe(flags, live), "403 model-refused");
    });
}

#[test]
fn an_error_that_answers_another_message_does_not_make_a_call_free() {
    models_lab("", |lab, user, flags| {
        lab.route("/v1/responses", |request, out| {
            converse(request, out, |message| match message["type"].as_str() {
                Some("response.cancel") => {
                    let usage = json!({ "input_tokens": 1000, "output_tokens": 200 });
                    let completed = json!({ "type": "response.completed", "response": { "usage": usage } });
                    vec![json!({ "type": "error", "status": 400 }), completed]
                }
                _ => Vec::new(),
            })
        });
        let program = r#"
    send(0x81, b'{"type": "response.create", "model": "lab-model"}'); send(0x81, b'{"type": "response.cancel"}')
    while b"usage" not in stream.read1(): pass"#;
        user.inside(
            flags,
            &LabUser::python(&format!("{}{program}", WEBSOCKET_CLIENT.replace("/socket", "/v1/responses"))),
        );
        assert_eq!(super::usage(user, "last")["cost_usd"], 0.02);
    });
}
