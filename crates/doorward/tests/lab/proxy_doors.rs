//! The SOCKS5 and HTTP doors.

use prove::{ALLOWED, LabUser, PROBE, eventually};

use crate::{ALLOW, READ_ONLY, SECRET, keyed, lab, on_each_rung, serve_banner};

/// Python in which `ask(variable, *pieces)` sends to that door, and returns all that it answers.
fn asking(program: &str) -> String {
    LabUser::python(&format!(
        r#"
        import os, socket, time, urllib.parse
        def door(variable):
            url = urllib.parse.urlparse(os.environ[variable]); return socket.create_connection((url.hostname, url.port))
        def ask(variable, *pieces):
            peer = door(variable)
            for piece in pieces: peer.sendall(piece); time.sleep(0.01)
            peer.shutdown(socket.SHUT_WR); return peer.makefile("rb").read()
        def socks(host, port, command=1): return bytes([5, 1, 0, 5, command, 0, 3, len(host), *host, *port.to_bytes(2)]){program}"#
    ))
}

#[test]
fn each_door_leads_to_the_same_judge_name_check_inspection_and_record() {
    on_each_rung(|lab, user| {
        let flags = format!("{} --proxy-variables", keyed(user, ""));
        let mut live = user.shell(&flags);
        for way in ["-x $ALL_PROXY", "-x socks5${ALL_PROXY#socks5h}", "-x $HTTPS_PROXY -p", ""] {
            lab.forget();
            for (request, answer) in [
                ("https://allowed.test/", "200"),
                ("http://neighbour.test/", "200"),
                ("-X PUT https://api.allowed.test/", "403 not-listed"),
                ("-H 'Host: denied.test' http://neighbour.test/", "403 name-mismatch"),
                ("-k --connect-to denied.test:443:neighbour.test:443 https://denied.test/", "403 name-mismatch"),
                ("https://denied.test/", "000"),
            ] {
                let got = live.probe(&format!("{way} {request}"));
                assert!(got.starts_with(answer), "{way} {request}: {got}");
            }
            let (seen, refused) = (lab.requests(), user.records("connect").pop().unwrap());
            assert!(
                seen.len() == 2 && seen[0].text().contains(SECRET) && !seen[1].text().to_lowercase().contains("proxy")
            );
            assert_eq!([&refused["host"], &refused["reason"]], ["denied.test", "not-listed"]);
            assert!(!lab.lookups().contains(&"denied.test".into()));
        }
        assert_eq!(user.inside(ALLOW, "env | grep -i _proxy"), "");
    });
}

#[test]
fn socks5_gives_the_right_code_and_keeps_what_came_with_the_handshake() {
    lab(|lab, user| {
        serve_banner(lab);
        let script = asking(&format!(
            r#"
        early = socks(b"allowed.test", 22) + b"\0early"
        for pieces in [early], [bytes([byte]) for byte in early]: print(ask("ALL_PROXY", *pieces)[12:])
        by_address = bytes([5, 1, 2, 1, 1, 97, 1, 98, 5, 1, 0, 1]) + socket.inet_aton("{ALLOWED}") + bytes([0, 22])
        print(*ask("ALL_PROXY", by_address)[:6], "/", *ask("ALL_PROXY", bytes([5, 1, 1])), "/", *ask("ALL_PROXY", b"\4\1"))
        for request in (socks(b"denied.test", 22), socks(b"allowed.test", 23), socks(b"nowhere.test", 22), socks(b"allowed.test", 22, 2),
                        socks(b"allowed.test", 22, 3), bytes([5, 1, 0, 5, 1, 0, 9]), socks(b"a b\0", 22), socks(b"2130706433", 22)):
            print(ask("ALL_PROXY", request)[3], end=" ")"#
        ));
        let flags = "--proxy-variables --allow 'allowed.test:*' --allow nowhere.test:22";
        let echoed = r"b'SSH-2.0-lab\r\n\x00early'";
        assert_eq!(
            user.inside(flags, &script),
            format!("{echoed}\n{echoed}\n5 2 1 0 5 2 / 5 255 / 5 255\n2 5 4 7 7 8 2 2")
        );
        assert_eq!(user.refusals(), "denied invalid-name not-listed");
    });
}

#[test]
fn the_http_door_explains_keeps_early_bytes_and_judges_each_request_by_its_own_url() {
    lab(|lab, user| {
        serve_banner(lab);
        let script = asking(
            r#"
        import re
        print(ask("HTTP_PROXY", b"CONNECT allowed.test:22 HTTP/1.1\r\n\r\n\0early").split(b"\r\n\r\n")[1])
        get = lambda url, host: b"GET %s HTTP/1.1\r\nHost: %s\r\nProxy-Connection: keep-alive\r\n\r\n" % (url, host)
        for request in (b"CONNECT denied.test:443 HTTP/1.1\r\n\r\n", b"CONNECT allowed.test:23 HTTP/1.1\r\n\r\n", b"CONNECT allowed.test HTTP/1.1\r\n\r\n",
                        b"\0nonsense\r\n\r\n", b"GET / HTTP/1.1\r\nA: " + b"a" * 70000, get(b"/", b"allowed.test"),
                        get(b"http://allowed.test?a", b"allowed.test") + get(b"https://api.allowed.test/b", b"api.allowed.test")
                        + get(b"http://allowed.test/c", b"denied.test") + get(b"http://denied.test/d", b"allowed.test")):
            print(*(b"".join(found).decode() for found in re.findall(rb"HTTP/1.1 (\d+)|refusal: (\S+)", ask("HTTP_PROXY", request))))"#,
        );
        let answers = [
            r"b'SSH-2.0-lab\r\n\x00early'",
            "403 not-listed",
            "502",
            "403 invalid-name",
            "400 not-http",
            "403 limit-reached",
            "400 invalid-name",
            "200 200 403 name-mismatch 403 not-listed",
        ];
        assert_eq!(
            user.inside("--proxy-variables --allow 'allowed.test:*' --allow api.allowed.test", &script),
            answers.join("\n")
        );
        assert_eq!(Vec::from_iter(lab.requests().into_iter().map(|request| request.target)), ["/?a", "/b"]);
    });
}

#[test]
fn a_slow_handshake_is_cut_and_a_halt_cuts_what_goes_through_a_door() {
    lab(|lab, user| {
        lab.route("/never", |_, stream| stream.read(&mut [0]).map(drop));
        let mut live = user.shell(&format!("{READ_ONLY} --proxy-variables"));
        let script = asking(
            r#"
        slow = [door("ALL_PROXY"), door("HTTP_PROXY")]
        slow[0].send(b"\5"); slow[1].send(b"CONN")
        for peer in slow:
            try: peer.recv(1)
            except ConnectionResetError: print("cut", end=" ")"#,
        );
        assert_eq!(live.ask(&script), "cut cut");
        for way in ["", "-p", "-x $ALL_PROXY"] {
            lab.forget();
            live.send(&format!("curl -s {way} http://allowed.test/never; echo ended-$?"));
            eventually(|| lab.requests().len() == 1);
            user.outside("doorward halt --all; doorward resume --all");
            live.until("ended-56");
        }
    });
}

#[test]
fn the_doors_serve_their_run_alone_and_are_gone_at_exit() {
    lab(|_, user| {
        let try_from_outside =
            |user: &LabUser, url: &str| user.execute(&format!("{PROBE} -x {url} http://allowed.test/")).out;
        let mut live = user.shell(&format!("{ALLOW} --proxy-variables"));
        assert_eq!(live.probe("https://allowed.test/"), "200");
        assert_eq!(try_from_outside(user, &live.ask("echo $HTTPS_PROXY")), "000");
        let child = live.ask(&format!("doorward run --deny allowed.test -- {PROBE} http://allowed.test/"));
        assert_eq!(child, "403 denied");

        // With no rung they listen on the machine's own loopback, so there they want a password.
        user.enter_container();
        user.set("DOORWARD_LANDLOCK_ABI", "0");
        let mut live = user.shell(&format!("{ALLOW} --allow-unenforced"));
        let urls = ["ALL_PROXY", "HTTPS_PROXY"].map(|name| live.ask(&format!("echo ${name}")));
        for (url, refused) in urls.iter().zip(["000", "407 unauthenticated"]) {
            let (scheme, place) = (url.split_once("run:").unwrap().0, url.split_once('@').unwrap().1);
            for login in ["", "run:wrong@"] {
                assert_eq!(try_from_outside(user, &format!("{scheme}{login}{place}")), refused);
            }
            assert_eq!(try_from_outside(user, url), "200");
        }
        assert_eq!((live.finish(), user.refusals().as_str()), (0, "unauthenticated"));
        assert!(urls.iter().all(|url| user.execute(&format!("curl -sx {url} https://allowed.test/")).status == 7));
    });
}
