//! Many connections, many names and slow peers. `docs/limits.md` says how to run them at full size.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use prove::{ALLOWED, Lab, LabUser, Live, eventually};

/// The second if `LAB_LOAD` is set. It names the binary to load, such as a release build.
pub(crate) fn size<T>(small: T, full: T) -> T {
    if std::env::var_os("LAB_LOAD").is_some() { full } else { small }
}

pub(crate) fn lab(trial: impl FnOnce(&Lab, &mut LabUser)) {
    Lab::enter(&std::env::var("LAB_LOAD").unwrap_or(env!("CARGO_BIN_EXE_doorward").into()), trial);
}

/// The lab shows a test's output only if it fails, so the figures of a full run go to a file.
pub(crate) fn report(figures: std::fmt::Arguments<'_>) {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/load.txt");
    if size(false, true) {
        writeln!(std::fs::File::options().append(true).create(true).open(path).unwrap(), "{figures}").unwrap();
    }
}

/// A run whose shell takes commands. `before` prepares its supervisor.
pub(crate) fn shell(user: &LabUser, before: &str, flags: &str) -> Live {
    let mut live = user.start(&format!("{before} exec doorward run {flags} -- env -u LD_PRELOAD bash 2> ~/errors"));
    assert_eq!(live.ask("echo ready"), "ready", "{:?}", user.read("~/errors"));
    live
}

/// Ends the run, which must leave a sound record and no panic.
#[track_caller]
pub(crate) fn finish(user: &LabUser, mut live: Live) {
    let (status, errors) = (live.finish(), user.read("~/errors").unwrap());
    assert!(status == 0 && !errors.contains("panicked"), "{status}: {errors}");
    assert!(user.ok("verify").contains("1 intact"));
}

/// How many lines of all records have a kind and hold `text`. A line with a `count` stands for so many.
pub(crate) fn recorded(user: &LabUser, kind: &str, text: &str) -> usize {
    let sum =
        r#"{ sum += match($0, /"count":[0-9]+/) ? substr($0, RSTART + 8, RLENGTH - 8) : 1 } END { printf "%d", sum }"#;
    let lines = format!(r#"grep -shF '"kind":"{kind}"' $DOORWARD_HOME/runs/*/record.jsonl | grep -F '{text}'"#);
    user.outside(&format!("{lines} | awk '{sum}'")).parse().unwrap()
}

pub(crate) const PASSED: &str = r#""verdict":"allow""#;

pub(crate) fn kibibytes(live: &Live, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", live.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

pub(crate) fn descriptors(live: &Live) -> usize {
    // A pipe to the process that waits for a kill opens a moment after the start.
    let targets =
        std::fs::read_dir(format!("/proc/{}/fd", live.id())).unwrap().flatten().map(|it| it.path().read_link());
    targets.flatten().filter(|target| !target.to_string_lossy().starts_with("pipe:")).count()
}

/// On port 22, with one thread for all: greets each client, and hands on what `keep` makes of it.
fn greeter<T: Send + 'static>(keep: fn(TcpStream) -> T) -> Receiver<T> {
    let (listener, (sender, greeted)) = (TcpListener::bind((ALLOWED, 22)).unwrap(), channel());
    std::thread::spawn(move || {
        for peer in listener.incoming() {
            let peer = peer.unwrap();
            let mut copy = peer.try_clone().unwrap();
            // Handed on first, so that whoever is greeted has been counted.
            sender.send(keep(peer)).unwrap();
            copy.write_all(b"x").unwrap();
        }
    });
    greeted
}

#[test]
fn as_many_connections_as_there_are_descriptors_for_are_open_at_once_and_the_rest_are_refused() {
    lab(|_, user| {
        let (wanted, origin) = (size(300, 10_000), greeter(|peer| peer));
        let flags = user.policy("network.allow = ['allowed.test:22', 'neighbour.test:22']\nlimits.connections = 99999");
        // A tunnel takes two descriptors, and the supervisor some for itself.
        let mut live = shell(user, &format!("ulimit -n {};", 2 * wanted), &flags);
        live.send(&LabUser::python(&format!(
            r#"
            import socket
            held = []
            for number in range({wanted}):
                try:
                    peer = socket.create_connection(("allowed.test", 22))
                    assert peer.recv(1) == b"x"
                    held.append(peer)
                except ConnectionResetError: pass
                print(end=" ", flush=number % 100 == 0)
            try: socket.create_connection(("neighbour.test", 22)).recv(1)
            except ConnectionResetError: print(len(held), "<held>", flush=True)
            print(sum(peer.recv(1) == b"y" for peer in held), "<heard>", flush=True)"#
        )));
        let held: usize = live.until("<held>").parse().unwrap();
        let (memory, peers) = (kibibytes(&live, "RssAnon"), Vec::from_iter(origin.try_iter()));
        assert!((wanted - 50..wanted).contains(&held) && peers.len() == held, "{held} and {}", peers.len());
        peers.into_iter().for_each(|mut peer| peer.write_all(b"y").unwrap());
        assert_eq!(live.until("<heard>"), held.to_string());
        eventually(|| descriptors(&live) < 100);
        eventually(|| live.ask("head -c 1 < /dev/tcp/neighbour.test/22") == "x");
        finish(user, live);
        assert_eq!(recorded(user, "connect", "no file descriptors left"), wanted - held + 1);
        assert_eq!(user.refusals(), "limit-reached");
        assert!(recorded(user, "connect", PASSED) > held);
        report(format_args!("at once: {held} held in {memory} KiB, {} refused", wanted - held));
    });
}

/// Runs a Python program ten times with `numbers` for a part of `total`. Returns the supervisor's
/// memory and descriptors after the second time, when every cache is full, and after the last.
fn in_ten_parts(live: &mut Live, total: usize, program: &str) -> [(usize, usize); 2] {
    let measured = Vec::from_iter((0..10).map(|part| {
        let (from, to) = (part * total / 10, (part + 1) * total / 10);
        // The spaces are a sign of life.
        let script = format!(
            "
            import socket
            numbers = (print(end=' ' * (n % 100 == 0), flush=True) or n for n in range({from}, {to})){program}
            print('fine')"
        );
        assert_eq!(live.ask(&LabUser::python(&script)), "fine");
        (kibibytes(live, "RssAnon"), descriptors(live))
    }));
    [measured[1], measured[9]]
}

#[test]
fn connections_in_a_row_leave_memory_and_descriptors_flat() {
    lab(|_, user| {
        let (total, origin) = (size(3000, 1_000_000), greeter(drop));
        let mut live = shell(user, "", "--allow allowed.test:22");
        let program = r#"
            address = socket.gethostbyname("allowed.test")
            for _ in numbers:
                with socket.socket() as peer:
                    peer.connect((address, 22))
                    assert (peer.recv(1), peer.recv(1)) == (b"x", b"")"#;
        let [early, late] = in_ten_parts(&mut live, total, program);
        assert!(late.0 < early.0 + 1024, "{early:?} {late:?}");
        eventually(|| descriptors(&live) <= early.1);
        finish(user, live);
        let counts = [origin.try_iter().count(), recorded(user, "connect", PASSED), recorded(user, "close", "")];
        assert_eq!(counts, [total; 3]);
        report(format_args!("in a row: {total}; KiB and descriptors {early:?}, then {late:?}"));
    });
}

#[test]
fn distinct_names_take_bounded_memory_and_none_leaves() {
    lab(|lab, user| {
        let (total, range) = size((3000, "198.18.0.0/24"), (1_000_000, "198.18.0.0/15"));
        let flags = user.policy(&format!("[network]\nallow = ['allowed.test']\nsynthetic_range = '{range}'"));
        let mut live = shell(user, "", &flags);
        let program = r#"
            assert all(socket.gethostbyname(f"n{n}.allowed.test").startswith("198.1") for n in numbers)"#;
        let [early, late] = in_ten_parts(&mut live, total, program);
        // The table of names doubles once more after it is full.
        assert!(late.0 < early.0 + size(1024, 8192) && lab.lookups().is_empty(), "{early:?} {late:?}");
        assert_eq!(
            [live.probe("http://n7.allowed.test/"), live.probe("http://allowed.test/")],
            ["403 not-listed", "200"]
        );
        finish(user, live);
        assert_eq!(recorded(user, "connect", r#""host":"n7.allowed.test""#), 1);
        report(format_args!("names: {total}; KiB and descriptors {early:?}, then {late:?}"));
    });
}

#[test]
fn slow_readers_and_writers_lose_nothing_and_hold_nobody_up() {
    const BODY: u64 = 16 << 20;
    lab(|lab, user| {
        // More tunnels than there are pipes to splice through.
        let (tunnels, requests) = size((36, 8), (100, 50));
        // Full buffers come out of the TCP memory of the whole machine.
        std::fs::write("/proc/sys/net/ipv4/tcp_wmem", "4096 16384 524288").unwrap();
        crate::serve_banner(lab);
        lab.route("/big", |_, out| {
            out.write_all(format!("HTTP/1.1 200 Lab\r\nContent-Length: {BODY}\r\n\r\n").as_bytes())?;
            std::io::copy(&mut std::io::repeat(b'x').take(BODY), out).map(drop)
        });
        let mut live = shell(user, "", "--allow allowed.test:22 --allow 'GET api.allowed.test/**'");
        let idle = kibibytes(&live, "VmHWM");
        let program = format!(
            r#"
            import http.client, socket, urllib.request
            def fill(peer, sent=0):
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)
                try:
                    while True: sent += peer.send(bytes(1 << 16), socket.MSG_DONTWAIT)
                except BlockingIOError: return sent
            tunnels = [socket.create_connection(("allowed.test", 22)) for _ in range({tunnels})]
            sent = [fill(peer) for peer in tunnels]
            asking = [socket.create_connection(("api.allowed.test", 80)) for _ in range({requests})]
            for piece in [b"GET /big HTTP/1.1\r\n", *(bytes([byte]) for byte in b"Host: api.allowed.test\r\n\r\n")]:
                for peer in asking: peer.sendall(piece)
            answers = [http.client.HTTPResponse(peer) for peer in asking]
            for answer in answers: answer.begin()
            sent = [fill(*pair) for pair in zip(tunnels, sent)]
            print(urllib.request.urlopen("http://api.allowed.test/").status, end="", flush=True)
            for peer, length in zip(tunnels, sent):
                peer.shutdown(socket.SHUT_WR)
                assert peer.makefile("rb").read() == b"SSH-2.0-lab\r\n" + bytes(length)
                print(end=" ", flush=True)
            for answer in answers:
                assert answer.read() == b"x" * {BODY}
                print(end=" ", flush=True)
            print("whole")"#
        );
        assert_eq!(Vec::from_iter(live.ask(&LabUser::python(&program)).split_whitespace()), ["200", "whole"]);
        // The kernel updates the peak only now and then, so it can seem to fall.
        let grown = kibibytes(&live, "VmHWM").saturating_sub(idle);
        assert!(grown < 16 * 1024 + 64 * tunnels + 1024 * requests, "{grown} KiB");
        finish(user, live);
        assert_eq!(recorded(user, "connect", PASSED), lab.connections().len());
        report(format_args!("slow: {tunnels} tunnels and {requests} answers held up, in {grown} KiB more"));
    });
}
