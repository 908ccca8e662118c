//! How faithfully a tunnel passes, and what the door checks on the way.

use std::io::{Read, Write};
use std::sync::mpsc::channel;

use prove::{ALLOWED, LabUser};

use crate::{ALLOW, lab, on_each_rung, read_all, serve_banner};

#[test]
fn a_tunnel_shows_the_origins_own_certificate() {
    on_each_rung(|_, user| {
        user.outside("cp $NODE_EXTRA_CA_CERTS only.pem");
        let script = "curl -fs --cacert only.pem --capath /none https://allowed.test/";
        assert_eq!(
            (user.inside(ALLOW, script).as_str(), user.inside(crate::READ_ONLY, script).as_str()),
            ("hello", "")
        );
    });
}

#[test]
fn a_server_can_speak_first_and_a_client_can_say_little() {
    on_each_rung(|lab, user| {
        serve_banner(lab);
        // Each word could be the start of a request line, and the client waits for its echo.
        let script = LabUser::python(
            r#"
            import socket
            peer = socket.create_connection(("allowed.test", 22), 20)
            print(peer.recv(99).decode().strip())
            for word in (b"G", b"ET ", b"key\r\n"): peer.sendall(word); print(peer.recv(99).decode(), end="")"#,
        );
        assert_eq!(user.inside("--allow allowed.test:22", &script), "SSH-2.0-lab\nGET key");
    });
}

#[test]
fn bulk_and_half_close_pass_whole() {
    on_each_rung(|lab, user| {
        lab.serve(ALLOWED, 7, |mut peer| peer.write_all(&read_all(peer.try_clone()?)));
        let script = "(printf '\\0'; head -c 30M /dev/urandom) > sent; socat -t 30 - TCP:allowed.test:7 < sent | cmp - sent && echo same";
        assert_eq!(user.inside("--allow allowed.test:7", script), "same");
        let close = &user.records("close")[0];
        assert_eq!((&close["sent"], &close["received"]), (&((30 << 20) + 1).into(), &((30 << 20) + 1).into()));
    });
}

#[test]
fn a_reset_is_a_reset_in_both_directions() {
    on_each_rung(|lab, user| {
        // Closing with unread bytes is a reset.
        lab.serve(ALLOWED, 7, |mut peer| peer.read_exact(&mut [0]).and_then(|()| peer.write_all(b"last words")));
        let (sender, ends) = channel();
        lab.serve(ALLOWED, 9, move |mut peer| {
            peer.write_all(b"x")?;
            sender.send(peer.read(&mut [0]).map_err(|error| error.kind())).map_err(std::io::Error::other)
        });
        let script = LabUser::python(
            r#"
            import socket, struct
            peer = socket.create_connection(("allowed.test", 7), 20); peer.sendall(b"\0\0")
            print(peer.recv(99).decode())
            try: peer.recv(1)
            except ConnectionResetError: print("reset")
            peer = socket.create_connection(("allowed.test", 9), 20); peer.recv(1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)); peer.close()"#,
        );
        assert_eq!(user.inside("--allow 'allowed.test:*'", &script), "last words\nreset");
        assert_eq!(ends.recv().unwrap(), Err(std::io::ErrorKind::ConnectionReset));
    });
}

#[test]
fn what_a_command_sends_just_before_it_ends_arrives() {
    on_each_rung(|lab, user| {
        let (sender, arrived) = channel();
        lab.serve(ALLOWED, 9, move |peer| {
            std::thread::sleep(std::time::Duration::from_secs(2));
            sender.send(read_all(peer).len()).map_err(std::io::Error::other)
        });
        user.inside("--allow allowed.test:9", "exec head -c 3000000 /dev/zero > /dev/tcp/allowed.test/9");
        assert_eq!(arrived.recv_timeout(std::time::Duration::from_secs(30)), Ok(3_000_000));
    });
}

#[test]
fn the_name_in_tls_and_http_must_be_the_host() {
    on_each_rung(|lab, user| {
        for (arguments, reason) in [
            ("--connect-to neighbour.test:443:allowed.test:443 https://neighbour.test/", "name-mismatch"),
            (&format!("-k --connect-to {ALLOWED}:443:allowed.test:443 https://{ALLOWED}/"), "name-missing"),
            ("-H 'Host: neighbour.test' http://allowed.test/", "name-mismatch"),
            ("--request-target http://neighbour.test/ http://allowed.test/", "name-mismatch"),
            ("-H 'Host:' http://allowed.test/", "name-missing"),
            ("-H 'Host: a..b' http://allowed.test/", "invalid-name"),
        ] {
            assert_eq!(user.outside(&format!("curl -s {arguments}")), "hello");
            lab.forget();
            assert_eq!(user.probe(ALLOW, arguments), format!("403 {reason}"), "{arguments}");
            assert!(lab.requests().is_empty() && user.refusals() == reason, "{arguments}");
        }
    });
}

#[test]
fn a_request_in_slow_pieces_is_still_checked() {
    on_each_rung(|lab, user| {
        let script = |host| {
            format!(
                r"(printf GE; sleep 0.3; printf 'T / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n') | socat -t 9 - TCP:allowed.test:80"
            )
        };
        assert!(user.inside(ALLOW, &script("neighbour.test")).contains("name-mismatch") && lab.requests().is_empty());
        assert!(user.inside(ALLOW, &script("allowed.test")).ends_with("hello"));
        assert!(
            user.inside(ALLOW, r"printf 'GET /echo HTTP/1.0\r\n\r\n' | socat -t 9 - TCP:allowed.test:80")
                .contains("allowed.test:80")
        );
    });
}

#[test]
fn a_hello_is_bounded_in_time_and_size_but_a_quiet_connection_is_not() {
    lab(|lab, user| {
        serve_banner(lab);
        let script = LabUser::python(
            r#"
            import socket
            def connect(port): return socket.create_connection(("allowed.test", port), 60)
            def end(peer):
                try: return peer.recv(9)
                except ConnectionResetError: return "reset"
            silent, spoken = connect(22), connect(22)
            for peer in silent, spoken: peer.recv(99)
            spoken.sendall(b"\0"); spoken.recv(1)
            slow, long = connect(443), connect(443)
            slow.sendall(b"\x16\3\1\0")
            long.sendall(b"\x16\3\1\0\4\1\xff\xff\xff" + (b"\x16\3\1\x40\0" + bytes(0x4000)) * 4)
            print(end(long), end(slow))
            for peer in silent, spoken: peer.sendall(b"\1"); print(end(peer))"#,
        );
        assert_eq!(user.inside("--allow 'allowed.test:*'", &script), "reset reset\nb'\\x01'\nb'\\x01'");
        assert_eq!(user.refusals(), "limit-reached name-missing");
    });
}

fn holding(count: u32, hosts: &str) -> String {
    LabUser::python(&format!(
        r#"
        import resource, socket, time
        resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
        def hold(host):
            try:
                peer = socket.create_connection((host, 22), 20)
                return peer.recv(9) and peer
            except OSError: pass
        held = [peer for host in {hosts} for _ in range({count}) if (peer := hold(host))]
        print(len(held))
        for peer in held: peer.close()
        while not hold("allowed.test"): time.sleep(0.05)
        print("again")"#
    ))
}

#[test]
fn connections_are_limited_in_all_and_per_host() {
    on_each_rung(|lab, user| {
        serve_banner(lab);
        for (limits, held, refusals) in
            [("", 10, ""), ("connections = 7", 7, "limit-reached"), ("connections_per_host = 2", 4, "limit-reached")]
        {
            let flags =
                user.policy(&format!("network.allow = ['allowed.test:22', 'neighbour.test:22']\n[limits]\n{limits}"));
            assert_eq!(
                user.inside(&flags, &holding(5, "('allowed.test', 'neighbour.test')")),
                format!("{held}\nagain")
            );
            assert_eq!(user.refusals(), refusals);
        }
    });
}

#[test]
fn running_out_of_descriptors_refuses_a_connection_and_the_run_goes_on() {
    on_each_rung(|lab, user| {
        serve_banner(lab);
        user.write("hold", holding(70, "['allowed.test']"));
        // With an odd and an even limit, the accept and the dial each get to be the one that fails.
        for limit in [100, 101] {
            let done = user.execute(&format!("ulimit -n {limit}; doorward run --allow allowed.test:22 -- sh hold"));
            done.fails(0, &["no file descriptors left"]);
            let out = done.out;
            let (held, rest) = out.split_once('\n').unwrap();
            assert!((20..50).contains(&held.parse().unwrap()) && rest == "again", "{out}");
            // Where the supervisor makes the sockets, that can be the step that fails.
            assert!(user.refusals() == "limit-reached" || (user.rung, &*user.refusals()) == ("seccomp", ""));
        }
    });
}

#[test]
fn a_refusal_explains_itself_to_the_client_the_person_and_the_agent() {
    on_each_rung(|_, user| {
        let script = "curl -si http://denied.test/ http://denied.test/ http://intranet.test/; cat $DOORWARD_STATUS >&2";
        let done = user.run("--allow intranet.test", script);
        for words in
            ["HTTP/1.1 403", "doorward-refusal: not-listed", "no rule allows it", "doorward allow denied.test --run "]
        {
            assert!(done.out.contains(words), "{words}: {}", done.out);
        }
        let summary =
            "doorward: refused denied.test:80 (not-listed), 2 times, from curl\n    hint: doorward allow denied.test\n";
        done.fails(
            0,
            &[
                summary,
                "doorward allow --private intranet.test",
                r#""why": "no rule allows it""#,
                if user.rung == "netns" { r#""state": "enforced""# } else { r#""state": "degraded""# },
            ],
        );
        assert_eq!(user.run("-q", "curl -s http://denied.test/").said(), "");
        let briefing =
            user.inside("", "cd $(dirname $DOORWARD_STATUS); cat README.md; echo > STATUS.json && echo WRITTEN");
        assert!(
            briefing.contains("stop and report it")
                && briefing.contains(if user.rung == "netns" { "git works as usual" } else { "$TMPDIR" })
                && !briefing.contains("WRITTEN")
        );
    });
}
