//! What `doorward run` costs.

use std::io::Write;

use crate::stage::{ORIGIN, Stage, compare, memory_of};

const RUN: &str = "doorward run -q --allow origin.test --allow origin.test:9000 --";

/// Downloads from `HOST PORT`, through any proxy in `http_proxy`, and prints MiB a second. It does not
/// wait for the end, which sandbox-runtime can lose.
const DOWNLOAD: &str = r#"
import base64, os, socket, sys, time, urllib.parse
proxy, room, total = urllib.parse.urlsplit(os.environ.get("http_proxy", "")), bytearray(1 << 20), 0
peer = socket.create_connection((proxy.hostname or sys.argv[1], proxy.port or int(sys.argv[2])))
if proxy.hostname:
    login = base64.b64encode(urllib.parse.unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
    peer.sendall(f"CONNECT {sys.argv[1]}:{sys.argv[2]} HTTP/1.1\r\nHost: {sys.argv[1]}\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode())
began = time.monotonic()
while total < 1000 << 20 and (length := peer.recv_into(room)):
    total += length
assert total >= 1000 << 20, total
print("rate", (total >> 20) / (time.monotonic() - began))
"#;

/// Connects to a server of its own again and again, and prints how many connections a second it made.
const LOOPBACK: &str = r#"
import socket, time
server, began = socket.create_server(("127.0.0.1", 0)), time.monotonic()
for _ in range(5000):
    with socket.create_connection(server.getsockname()) as client, server.accept()[0] as served:
        client.sendall(b"x")
        assert served.recv(1) == b"x"
print("rate", 5000 / (time.monotonic() - began))
"#;

pub(crate) fn start(stage: &mut Stage) -> String {
    let time = |runs, sandbox: &str| stage.time("", runs, &format!("{sandbox} true"));
    compare(
        "ms",
        &[
            ("doorward", &|| time(30, RUN)),
            ("bubblewrap", &|| time(30, "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc")),
            ("sandbox-runtime", &|| time(3, stage.sandbox_runtime())),
        ],
    )
}

pub(crate) fn bulk(stage: &mut Stage) -> String {
    stage.lab.serve(ORIGIN, 9000, |mut peer| {
        let block = vec![0; 1 << 20];
        (0..1024).try_for_each(|_| peer.write_all(&block))
    });
    stage.user.write("download.py", DOWNLOAD);
    stage.haproxy(9000);
    stage.squid();
    let rate = |before: &str, place: &str| stage.figure(&format!("{before} python3 download.py {place}"), "rate");
    compare(
        "MiB/s",
        &[
            ("doorward", &|| rate(RUN, "origin.test 9000")),
            ("haproxy", &|| rate("", "127.0.0.1 9001")),
            ("squid", &|| rate("http_proxy=http://127.0.0.1:9003", "origin.test 9000")),
            ("sandbox-runtime", &|| rate(stage.sandbox_runtime(), "origin.test 9000")),
        ],
    )
}

pub(crate) fn connections(stage: &mut Stage) -> String {
    stage.nginx_as_origin();
    stage.haproxy(80);
    stage.squid();
    stage.user.write(
        "load",
        r#"proxy=${http_proxy#http://}
           ab -q -c 16 -n "$1" ${proxy:+-X "${proxy#*@}" -P "${proxy%@*}"} "$2" > ab.out
           grep -q '^Failed requests: *0' ab.out && ! grep -q ^Non-2xx ab.out && cat ab.out"#,
    );
    let rate = |before: &str, count: u32, host: &str| {
        stage.figure(&format!("{before} sh load {count} http://{host}/"), "Requests per second:")
    };
    compare(
        "a second",
        &[
            ("doorward", &|| rate(RUN, 10_000, "origin.test")),
            ("haproxy", &|| rate("", 10_000, "127.0.0.1:9001")),
            ("squid", &|| rate("http_proxy=http://127.0.0.1:9003", 5000, "origin.test")),
            ("sandbox-runtime", &|| rate(stage.sandbox_runtime(), 1000, "origin.test")),
        ],
    )
}

pub(crate) fn loopback(stage: &mut Stage) -> String {
    stage.user.write("loopback.py", LOOPBACK);
    let rate = |before: &str| stage.figure(&format!("{before} python3 loopback.py"), "rate");
    compare(
        "a second",
        &[
            ("seccomp", &|| rate("doorward run -q --rung seccomp --")),
            ("no sandbox", &|| rate("")),
            ("netns", &|| rate("doorward run -q --rung netns --")),
        ],
    )
}

pub(crate) fn handshakes(stage: &mut Stage) -> String {
    stage.nginx_as_origin();
    stage.haproxy(443);
    let rate = |before: &str, host: &str| {
        stage.requests_a_second(before, 1500, &format!("-c 16 -H 'Connection: close' https://{host}/"))
    };
    compare("a second", &[("doorward", &|| rate(RUN, "origin.test")), ("haproxy", &|| rate("", "127.0.0.1:9001"))])
}

pub(crate) fn inspected(stage: &mut Stage) -> String {
    stage.nginx_as_origin();
    stage.nginx_reencrypting();
    stage.serve(
        "127.0.0.1:9004",
        "exec mitmdump -q -k --listen-host 127.0.0.1 -p 9004 --mode reverse:https://origin.test",
    );
    let rate =
        |before: &str, count, host: &str| stage.requests_a_second(before, count, &format!("-c 16 https://{host}/"));
    compare(
        "requests a second",
        &[
            ("doorward", &|| rate("doorward run -q --allow 'GET origin.test/**' --", 20_000, "origin.test")),
            ("nginx", &|| rate("", 20_000, "127.0.0.1:9002")),
            ("mitmproxy", &|| rate("", 800, "127.0.0.1:9004")),
        ],
    )
}

pub(crate) fn memory(stage: &mut Stage) -> String {
    stage.nginx_as_origin();
    let (haproxy, squid) = (stage.haproxy(80), stage.squid());
    let idle_in = |sandbox: &str| {
        let mut run = stage.user.start(&format!("exec {sandbox} bash"));
        assert_eq!(run.probe("https://origin.test/"), "200");
        let size = with_helpers(run.id());
        run.finish();
        size
    };
    compare(
        "MiB",
        &[
            ("doorward", &|| idle_in(RUN)),
            ("haproxy", &|| with_helpers(haproxy)),
            ("squid", &|| with_helpers(squid)),
            ("sandbox-runtime", &|| idle_in(stage.sandbox_runtime())),
        ],
    )
}

/// MiB of a process and its descendants, but for shells and the dead. What they share counts once.
fn with_helpers(process: u32) -> f64 {
    let read = |file: String| std::fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let is_a_shell = read("comm".into()).ends_with("sh\n");
    let own = memory_of(process, "Pss").filter(|_| !is_a_shell).unwrap_or(0.0) / f64::from(1 << 20);
    let children = read(format!("task/{process}/children"));
    own + children.split_whitespace().map(|child| with_helpers(child.parse().unwrap())).sum::<f64>()
}
