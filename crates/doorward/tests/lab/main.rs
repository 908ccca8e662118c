//! Tests of the real binary, each in a sealed lab of its own. A test of a refusal asserts the
//! reason, and has a control in which the same action succeeds.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod action;
mod agents;
mod approvals;
mod bundles;
mod ceilings;
mod changes;
mod children;
mod commands;
mod console;
mod credentials;
mod diagnostics;
mod door;
mod drift;
mod everyday;
mod exec;
mod faults;
mod files;
mod first_day;
mod formats;
mod git;
mod handshakes;
mod help;
mod hints;
mod home;
mod http;
mod invariants;
mod ladder;
mod large_inputs;
mod learning;
mod live;
mod load;
mod manual;
mod mcp;
mod models;
mod network;
mod outside_edits;
mod parent;
mod posture;
mod processes;
mod programs;
mod prove;
mod proxies;
mod proxy_doors;
mod record;
mod report;
mod retention;
mod run_commands;
mod rungs;
mod seccomp;
mod secrets;
mod serve;
mod snapshots;
mod soak;
mod switch;
mod trust;

use std::io::{Read, Write};

use ::prove::{ALLOWED, Lab, LabUser};
use rungs::on_each_rung;

const ALLOW: &str = "--allow allowed.test";
const READ_ONLY: &str = "--allow 'GET allowed.test/**'";
const SECRET: &str = "dummy-7f3a9c1e5b2d4f6a8c0e";

fn lab(trial: impl FnOnce(&Lab, &mut LabUser)) {
    Lab::enter(env!("CARGO_BIN_EXE_doorward"), trial);
}

/// On port 22 of `allowed.test`: speaks first, as ssh and mail servers do, then echoes.
fn serve_banner(lab: &Lab) {
    lab.serve(ALLOWED, 22, |mut peer| {
        peer.write_all(b"SSH-2.0-lab\r\n")?;
        std::io::copy(&mut peer.try_clone()?, &mut peer).map(drop)
    });
}

/// At `/socket`: a WebSocket that greets with the request's `Authorization`, and then sends every
/// short frame back unmasked.
fn serve_websocket(lab: &Lab) {
    lab.route("/socket", |request, stream| {
        stream.write_all(b"HTTP/1.1 101 Lab\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")?;
        let greeting = request.header("authorization").unwrap_or_default();
        stream.write_all(&[&[0x81, greeting.len() as u8], greeting.as_bytes()].concat())?;
        loop {
            let mut header = [0; 6];
            stream.read_exact(&mut header)?;
            let mut payload = vec![0; usize::from(header[1] & 0x7f)];
            stream.read_exact(&mut payload)?;
            payload.iter_mut().zip(header[2..].iter().cycle()).for_each(|(byte, key)| *byte ^= key);
            stream.write_all(&[&[header[0], payload.len() as u8], &payload[..]].concat())?;
        }
    });
}

/// Python that opens that WebSocket, with `send(first_byte, payload)` and `receive()`.
const WEBSOCKET_CLIENT: &str = r#"
    import socket, ssl
    peer = ssl.create_default_context().wrap_socket(socket.create_connection(("allowed.test", 443), 20), server_hostname="allowed.test")
    peer.sendall(b"GET /socket HTTP/1.1\r\nHost: allowed.test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
    stream = peer.makefile("rb")
    while stream.readline().strip(): pass
    def send(first, payload): peer.sendall(bytes([first, 0x80 | len(payload), 1, 2, 3, 4, *(b ^ (n % 4 + 1) for n, b in enumerate(payload))]))
    def receive(): return stream.read(stream.read(2)[1]).decode()
"#;

/// The flags of a run that holds `SECRET` as a credential for `allowed.test`.
fn keyed(user: &mut LabUser, more: &str) -> String {
    user.set("LAB_TOKEN", SECRET);
    user.policy(&format!(
        r#"network.allow = ["allowed.test", "neighbour.test", "GET,POST api.allowed.test/**"]
        [credentials.lab]
        from = {{ env = "LAB_TOKEN" }}
        to = ["allowed.test"]
        placeholder = "LAB_TOKEN"
        {more}"#
    ))
}

/// Waits until a server that is a program of its own listens.
fn await_port(user: &LabUser, port: u16) {
    ::prove::eventually(|| user.execute(&format!(": > /dev/tcp/{ALLOWED}/{port}")).status == 0);
}

fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes).unwrap()
}
