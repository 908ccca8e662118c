//! Company networks: the supervisor goes through the proxy that its own environment names.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, channel};

use prove::{ALLOWED, Lab, PROXY, Stream};

use crate::{ALLOW, on_each_rung};

const ONLY_THERE: &str = "--allow only-the-proxy-knows.test";
const LOGIN: &str = "user:dummy%2Fpassword";
const BASIC: &str = "Basic dXNlcjpkdW1teS9wYXNzd29yZA==";

fn read_head(peer: &mut dyn Stream) -> io::Result<String> {
    let (mut head, mut lines) = (String::new(), BufReader::with_capacity(1, peer));
    while !head.ends_with("\r\n\r\n") && lines.read_line(&mut head)? > 0 {}
    Ok(head)
}

/// Leads a tunnel to the allowed origin, whatever was asked for.
fn lead_on(mut peer: TcpStream) -> io::Result<()> {
    #[expect(clippy::disallowed_methods, reason = "this is the lab's proxy")]
    let mut origin = TcpStream::connect((ALLOWED, 443))?;
    let (mut from_origin, mut to_peer) = (origin.try_clone()?, peer.try_clone()?);
    std::thread::spawn(move || io::copy(&mut from_origin, &mut to_peer));
    io::copy(&mut peer, &mut origin).map(drop)
}

/// Tunnels to port 443, refuses other ports, and answers plain requests itself.
fn serve_proxy(lab: &Lab) -> Receiver<String> {
    let (sender, heads) = channel();
    lab.serve(PROXY, 3128, move |mut peer| {
        let head = read_head(&mut peer)?;
        sender.send(head.clone()).unwrap();
        match head.lines().next().unwrap_or_default() {
            line if !line.starts_with("CONNECT") => prove::reply(&mut peer, 200, "", b"from the proxy"),
            line if line.contains(":443 ") => peer.write_all(b"HTTP/1.1 200 Lab\r\n\r\n").and_then(|()| lead_on(peer)),
            _ => prove::reply(&mut peer, 403, "", b""),
        }
    });
    heads
}

#[test]
fn https_goes_through_the_proxy_after_it_is_judged() {
    on_each_rung(|lab, user| {
        let heads = serve_proxy(lab);
        user.set("HTTPS_PROXY", format!("http://{LOGIN}@{PROXY}:3128"));
        for flags in [ONLY_THERE, "--allow 'GET only-the-proxy-knows.test/**'"] {
            let seen =
                user.inside(flags, "env; curl -s https://denied.test/ >&2; curl -s https://only-the-proxy-knows.test/");
            assert!(
                seen.ends_with("hello") && !seen.contains("dummy") && !user.ok("log --json").contains("dummy"),
                "{seen}"
            );
            let heads = Vec::from_iter(heads.try_iter());
            assert!(
                heads.len() == 1
                    && heads[0].starts_with("CONNECT only-the-proxy-knows.test:443 ")
                    && heads[0].contains(BASIC),
                "{heads:?}"
            );
            assert_eq!(user.records("connect")[1]["via"], format!("{PROXY}:3128"));
        }
        assert_eq!(user.probe("--allow intranet.test", "https://intranet.test/"), "403 private-address");
        assert_eq!(
            (user.probe("--allow allowed.test:8443", "https://allowed.test:8443/").as_str(), heads.try_iter().count()),
            ("200", 1)
        );
        user.set("no_proxy", "other.test, .allowed.test");
        assert_eq!((user.probe(ALLOW, "https://allowed.test/").as_str(), heads.try_iter().count()), ("200", 0));
        user.set("HTTPS_PROXY", format!("gopher://{LOGIN}@{PROXY}"));
        let done = user.run(ALLOW, "true");
        assert!(
            done.status == 125 && done.errors.contains("HTTPS_PROXY") && !done.errors.contains("dummy"),
            "{done:?}"
        );
    });
}

#[test]
fn plain_http_goes_to_the_proxy_as_whole_requests_for_the_judged_host_only() {
    on_each_rung(|lab, user| {
        let heads = serve_proxy(lab);
        let secure = lab.clone();
        lab.serve(PROXY, 3129, move |peer| {
            let mut peer = secure.secured(peer);
            let head = read_head(&mut peer)?;
            prove::reply(&mut peer, 200, "", head.as_bytes())
        });
        user.set("http_proxy", format!("{LOGIN}@{PROXY}:3128"));
        assert_eq!(user.inside(ONLY_THERE, "curl -s http://only-the-proxy-knows.test/a?b"), "from the proxy");
        let head = heads.recv().unwrap();
        assert!(
            head.starts_with("GET http://only-the-proxy-knows.test/a?b HTTP/1.1") && head.contains(BASIC),
            "{head}"
        );
        assert_eq!(user.probe(ONLY_THERE, "-x only-the-proxy-knows.test:80 http://denied.test/"), "403 name-mismatch");
        assert_eq!(heads.try_iter().count(), 0);
        user.set("http_proxy", format!("https://{PROXY}:3129"));
        assert!(user.inside(ALLOW, "curl -s http://allowed.test/").starts_with("GET http://allowed.test/ HTTP/1.1"));
    });
}

#[test]
fn all_proxy_may_be_socks5_with_a_password() {
    on_each_rung(|lab, user| {
        lab.serve(PROXY, 1080, |mut peer| {
            let wanted: [(&[u8], &[u8]); 3] = [
                (b"\x05\x02\x00\x02", b"\x05\x02"),
                (b"\x01\x04user\x0edummy/password", b"\x01\x00"),
                (b"\x05\x01\x00\x03\x19only-the-proxy-knows.test\x01\xbb", b"\x05\x00\x00\x01\0\0\0\0\0\0"),
            ];
            for (question, answer) in wanted {
                let mut asked = vec![0; question.len()];
                peer.read_exact(&mut asked)?;
                peer.write_all(if asked == question { answer } else { b"\x05\xff" })?;
            }
            lead_on(peer)
        });
        for (login, status) in [(LOGIN, "200"), ("user:dummy-mistaken", "502")] {
            user.set("ALL_PROXY", format!("socks5h://{login}@{PROXY}"));
            assert_eq!(user.probe(ONLY_THERE, "https://only-the-proxy-knows.test/"), status);
        }
    });
}
