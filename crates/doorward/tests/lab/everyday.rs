//! What programs take for granted: descriptors, names, odd HTTP, and trust.

use std::io::Read;
use std::net::UdpSocket;

use prove::{ALLOWED, Lab, LabUser, PROXY, reply};

use crate::{READ_ONLY, SECRET, keyed, lab, on_each_rung};

#[test]
fn files_and_pipes_that_are_handed_over_arrive_and_give_no_more_than_was_handed() {
    on_each_rung(|_, user| {
        user.write("~/input", "one\ntwo\n");
        assert_eq!(user.outside("doorward run -- cat <(echo piped) /dev/fd/3 3<~/input"), "piped\none\ntwo");
        assert_eq!(user.outside("{ doorward run -- bash -c 'read -ru 3 _'; cat <&3; } 3<~/input"), "two");
        // The reader sees the end while the run lives.
        let script = "echo sent >&4; exec 4>&-; until [ -e ended ]; do sleep 0.02; done; cat got";
        let reader = "mkfifo ~/pipe; (cat ~/pipe > got; touch ended) &";
        assert_eq!(user.outside(&format!("{reader} exec doorward run -- bash -c '{script}' 4> ~/pipe")), "sent");

        let overwrite = "bash -c 'echo changed > /dev/fd/3' 3<~/input";
        assert_eq!(user.doorward(&format!("run -- {overwrite}")).status, 1);
        assert_eq!(user.read("~/input").unwrap(), "one\ntwo\n");

        // A high number that nothing names was left open by mistake.
        user.write("read", "cat <&147");
        user.doorward("run -- bash read 147<~/input").fails(1, &["descriptor 147 did not enter"]);
        assert_eq!(user.outside("FROM=147 doorward run -- bash read 147<~/input"), "one\ntwo");

        for (given, kind) in [("~", "a folder"), ("/dev/ptmx", "a device"), ("/proc/self/ns/net", "neither")] {
            let look = format!("test -e /dev/fd/5 5<{given}");
            user.outside(&look);
            user.doorward(&format!("run -- {look}")).fails(1, &[&format!("descriptor 5 is {kind}")]);
        }
        user.write("~/token", SECRET);
        let flags = user.policy("credentials.lab = { from.file = '~/token', to = ['allowed.test'] }");
        user.doorward(&format!("run {flags} -- true 3<~/token")).fails(125, &["descriptor 3", "`lab`"]);
        user.ok(&format!("run {flags} -- true 3<~/input"));
        user.outside(overwrite);
    });
}

#[test]
fn a_name_that_the_hosts_file_maps_to_loopback_is_the_runs_own() {
    on_each_rung(|lab, user| {
        std::fs::write("/etc/hosts", "127.0.0.1 localhost shop.test # no.test\n").unwrap();
        let own = "python3 -m http.server 8080 >&2 & curl -fs --retry 9 --retry-connrefused http://shop.test:8080/";
        assert!(user.inside("", own).contains("Directory listing"));
        assert_eq!((user.inside("", "curl -s http://shop.test:8080/").as_str(), lab.connections()), ("", vec![]));
        for flags in ["--allow localhost:8080", "--allow-private shop.test:8080"] {
            assert_eq!(user.probe(flags, "http://shop.test:8080/"), "200", "{flags}");
            assert_eq!(user.probe(flags, "-H 'Host: no.test' http://shop.test:8080/"), "403 name-mismatch");
        }
    });
}

/// Becomes the machine's resolver. Every name has an SRV record and a TXT record. Returns the names that it is asked.
fn serve_records() -> std::sync::mpsc::Receiver<String> {
    let (socket, (asked, names)) = (UdpSocket::bind((PROXY, 53)).unwrap(), std::sync::mpsc::channel());
    std::fs::write("/etc/resolv.conf", format!("nameserver {PROXY}\n")).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap();
            let name = String::from_iter(query[13..end].iter().map(|&byte| if byte < 45 { '.' } else { byte.into() }));
            let port = if name.starts_with("_http") { 80 } else { 7 };
            let data = match query[end + 2] {
                33 => [&[0, 0, 0, 0, 0, port][..], b"\x04node\x05other\x04test\0"].concat(),
                _ => b"\x07set=one".to_vec(),
            };
            let head = [&query[..2], &[0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], &query[12..end + 5]].concat();
            let record = [&[0xc0, 12], &query[end + 1..end + 5], &[0, 0, 0, 60, 0, data.len() as u8], &data].concat();
            asked.send(name).unwrap();
            socket.send_to(&[head, record].concat(), client).unwrap();
        }
    });
    names
}

#[test]
fn srv_and_txt_records_are_looked_up_for_an_allowed_name_and_no_other() {
    on_each_rung(|_, user| {
        let asked = serve_records();
        let look_up = |flags: &str, kind: &str, name: &str| {
            let call = format!("dns.promises.resolve('{name}', '{kind}')");
            let done = user
                .run(flags, &format!("node -e \"{call}.then(it => console.log(it[0].name ?? it[0][0]), () => 0)\""));
            (done.out.clone(), asked.try_iter().any(|asked| asked == name), done.said())
        };
        let flags = "--allow db.allowed.test:7 --allow allowed.test --deny no.test";
        for (kind, name, answer) in
            [("SRV", "_mongodb._tcp.db.allowed.test", "node.other.test"), ("TXT", "db.allowed.test", "set=one")]
        {
            assert_eq!(look_up(flags, kind, name), (answer.into(), true, String::new()));
            let line = &user.records("lookup")[0];
            assert_eq!((&line["host"], &line["type"]), (&name.into(), &kind.into()));
            assert_eq!(user.records("untrusted").len(), usize::from(kind == "TXT"));
        }
        for (more, kind, name) in [
            ("", "TXT", "data.db.allowed.test"),
            ("", "TXT", "_one._two.db.allowed.test"),
            ("", "TXT", "_far-too-long-for-a-service.db.allowed.test"),
            ("", "MX", "db.allowed.test"),
            ("--dry-run", "TXT", "no.test"),
            ("--ask", "TXT", "other.test"),
        ] {
            let (answer, left, _) = look_up(&format!("{flags} {more}"), kind, name);
            assert_eq!((answer.as_str(), left), ("", false), "{name}");
        }
        let (_, left, said) = look_up(flags, "SRV", "_mongodb._tcp.other.test");
        assert!(!left && said.contains("other.test is not allowed"), "{said}");

        // A web client can keep to the name that is allowed.
        assert_eq!(look_up(flags, "SRV", "_http._tcp.allowed.test").0, "");
        assert_eq!(
            look_up("--allow allowed.test --allow node.other.test", "SRV", "_http._tcp.allowed.test").0,
            "node.other.test"
        );
        user.ok("halt --all");
        assert!(!look_up(flags, "TXT", "db.allowed.test").1);
    });
}

#[test]
fn tls_with_no_name_passes_only_on_a_port_of_its_own_that_a_rule_allows() {
    lab(|_, user| {
        let bare = |port| format!("-k --connect-to {ALLOWED}:{port}:allowed.test:{port} https://{ALLOWED}:{port}/");
        assert_eq!(user.probe("--allow allowed.test:8443", &bare(8443)), "200");
        for (flags, port) in [("--allow 'allowed.test:*'", 443), (&user.policy("network.unlisted = 'allow'"), 8443)] {
            assert_eq!(user.probe(flags, &bare(port)), "403 name-missing");
        }
    });
}

#[test]
fn a_wildcard_stands_for_one_label_or_a_part_of_one() {
    lab(|lab, user| {
        ["api.west.allowed.test", "api.far.west.allowed.test"].iter().for_each(|name| lab.name(name, &[ALLOWED]));
        for rule in ["--allow 'api.*.allowed.test'", "--allow 'a*.w*t.allowed.test'"] {
            assert_eq!(user.probe(rule, "http://api.west.allowed.test/"), "200");
            assert_eq!(user.probe(rule, "http://api.far.west.allowed.test/"), "403 not-listed");
        }
    });
}

fn targets(lab: &Lab) -> Vec<String> {
    lab.requests().into_iter().map(|request| request.target).collect()
}

#[test]
fn raw_marks_in_a_target_pass_and_are_still_judged() {
    lab(|lab, user| {
        // curl uses the Huffman code only where that is shorter.
        let (marks, filler) = (String::from_iter(('!'..='~').filter(|mark| !"#'".contains(*mark))), "a".repeat(200));
        let sent = ["/a`b<c>?q=\"<`>\"".to_owned(), format!("/{filler}?{marks}")];
        let last = format!("/{filler}?{}", marks.replace('"', "%22").replace('<', "%3C").replace('>', "%3E"));
        for version in ["--http1.1", "--http2"] {
            lab.forget();
            let urls = String::from_iter(sent.iter().map(|target| format!(" 'https://allowed.test{target}'")));
            assert_eq!(user.inside(READ_ONLY, &format!("curl -gsS {version}{urls}")), "hello\nhello");
            assert_eq!(targets(lab), ["/a%60b%3Cc%3E?q=%22%3C`%3E%22", &last]);
            let flags = format!("{READ_ONLY} --deny 'allowed.test/a%3Cb'");
            assert_eq!(user.probe(&flags, &format!("-g {version} 'https://allowed.test/a<b'")), "403 denied");
        }
    });
}

#[test]
fn early_hints_and_unannounced_trailers_pass_with_any_credential_masked() {
    lab(|lab, user| {
        lab.route("/early", |_, out| {
            let early = format!("HTTP/1.1 103 Early Hints\r\nLink: </{SECRET}>\r\n\r\n");
            let body = format!("2\r\nhi\r\n0\r\nSum: {SECRET}\r\nContent-Length: 1\r\n\r\n");
            out.write_all(format!("{early}HTTP/1.1 200 Lab\r\nTransfer-Encoding: chunked\r\n\r\n{body}").as_bytes())
        });
        let flags = keyed(user, "");
        let script = "curl -si --raw --http1.1 https://allowed.test/early https://allowed.test/early | sed s/$LAB_TOKEN/stand-in/";
        let one = "HTTP/1.1 103 Early Hints\r\nlink: </stand-in>\r\n\r\nHTTP/1.1 200 Lab\r\nTransfer-Encoding: chunked\r\n\r\n\
            2\r\nhi\r\n0\r\nsum: stand-in\r\n\r\n";
        assert_eq!(user.inside(&flags, script), one.repeat(2).trim());

        lab.serve(ALLOWED, 8090, |mut peer| {
            let (mut request, mut byte) = (Vec::new(), [0]);
            while request.windows(4).filter(|end| end == b"\r\n\r\n").count() < 2 {
                peer.read_exact(&mut byte).map(|()| request.extend(byte))?;
            }
            reply(&mut peer, 200, "Connection: close\r\n", &request)
        });
        let request = r"POST / HTTP/1.1\r\nHost: allowed.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nSum: 1\r\nHost: denied.test\r\n\r\n";
        let script = format!("exec 3<>/dev/tcp/allowed.test/8090; printf '{request}' >&3; cat <&3");
        let echoed = user.inside("--allow allowed.test:8090", &script);
        assert!(echoed.ends_with("1\r\nx\r\n0\r\nsum: 1"), "{echoed}");
    });
}

#[test]
fn a_stand_in_in_the_url_is_replaced_only_if_the_policy_and_its_ceiling_say_so() {
    lab(|lab, user| {
        lab.route("/bot", |request, out| reply(out, 200, "", request.target.as_bytes()));
        let script = "curl -s \"https://allowed.test/bot$LAB_TOKEN/x?key=$LAB_TOKEN\" | grep -c \"=$LAB_TOKEN\"";
        let flags = keyed(user, "");
        assert_eq!(user.inside(&flags, script), "1");
        assert!(!targets(lab)[0].contains(SECRET));
        user.outside("cp ~/policy.toml ~/plain.toml");

        lab.forget();
        let flags = keyed(user, "in_url = true");
        assert_eq!(user.inside(&flags, script), "1");
        assert_eq!(targets(lab), [format!("/bot{SECRET}/x?key={SECRET}")]);
        assert_eq!(user.execute(&format!("grep -r {SECRET} $DOORWARD_HOME")).status, 1);
        assert_eq!(user.doorward("policy diff ~/plain.toml ~/policy.toml").status, 1);

        lab.forget();
        user.inside(&flags, "curl -s https://api.allowed.test/$LAB_TOKEN");
        user.inside(&format!("{flags} --ceiling ~/plain.toml"), script);
        assert!(targets(lab).len() == 2 && !targets(lab).concat().contains(SECRET));

        lab.forget();
        user.set("LAB_TOKEN", "1234:dummy/with+marks&more");
        user.inside(&flags, script);
        assert!(targets(lab)[0].starts_with("/bot1234:dummy%2Fwith%2Bmarks%26more/x?"));
    });
}

#[test]
fn npm_trusts_the_run_beside_the_authorities_of_its_own_settings() {
    on_each_rung(|_, user| {
        let make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=company -keyout - -out - > company.pem";
        let company = user.outside(&format!("{make}; tail -3 company.pem | head -1"));
        let ping = "npm ping --registry https://allowed.test/ --fetch-retries 0 --no-update-notifier --cache cache >&2; echo $?";
        for settings in ["~/.npmrc", ".npmrc"] {
            let file = user.write(settings, format!("cafile = {}\n", user.path("company.pem").display()));
            let script = format!("{ping}; grep -cF '{company}' $npm_config_cafile; grep -c PRIVATE $npm_config_cafile");
            assert_eq!(user.inside(READ_ONLY, &script), "0\n1\n0", "{settings}");
            if settings == ".npmrc" {
                assert_eq!(user.inside(READ_ONLY, &format!("unset npm_config_cafile; {ping}")), "1");
            }
            std::fs::remove_file(file).unwrap();
        }
    });
}

#[test]
fn chromium_trusts_its_own_run_beside_another_and_what_the_user_trusts() {
    on_each_rung(|_, user| {
        let chromium = "timeout 100 chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
            --user-data-dir=$(mktemp -d) --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE allowed.test' \
            --dump-dom https://allowed.test/ 2>&1 | grep -o 'hello\\|ERR_CERT_AUTHORITY_INVALID' | sort -u";
        let mut first = user.shell(READ_ONLY);
        user.outside(
            "mkdir -p ~/.pki/nssdb; certutil -d sql:$HOME/.pki/nssdb -A -n company -t C,, -i $NODE_EXTRA_CA_CERTS",
        );
        let mut later = user.shell(READ_ONLY);
        assert_eq!(first.ask(chromium), "hello");
        assert_eq!(
            later.ask("certutil -d sql:$HOME/.pki/nssdb -L -h all | grep -Eo '(doorward|company) +C' | sort | xargs"),
            "company C doorward C"
        );
        if user.rung == "netns" {
            assert_eq!(first.ask(&format!("rm -r ~/.pki; {chromium}")), "ERR_CERT_AUTHORITY_INVALID");
        }
    });
}

#[test]
fn java_and_c_find_the_interfaces() {
    on_each_rung(|_, user| {
        let list = "java.net.NetworkInterface.getByName(\"lo\").getInterfaceAddresses()";
        user.write(
            "Look.java",
            format!(
                "class Look {{ public static void main(String[] a) throws Exception {{ System.out.print({list}); }} }}"
            ),
        );
        assert!(user.inside("", "java Look.java").contains("127.0.0.1/8"));
        assert_eq!(user.inside("", &LabUser::python("import socket; print(socket.if_nametoindex('lo'))")), "1");
    });
}
