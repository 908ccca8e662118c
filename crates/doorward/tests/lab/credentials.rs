//! A credential reaches its host, and never the run.

mod aws;
mod fetched;

use prove::{Lab, LabUser, eventually, reply};
use serde_json::json;

use crate::{SECRET, WEBSOCKET_CLIENT, keyed, on_each_rung, serve_websocket};

fn sent(lab: &Lab, header: &str) -> Vec<String> {
    lab.requests().iter().map(|request| request.header(header).unwrap_or_default()).collect()
}

#[test]
fn the_secret_reaches_its_host_and_is_nowhere_in_the_run_or_the_record() {
    on_each_rung(|lab, user| {
        let flags = keyed(user, "");
        user.set("INNOCENT_COPY", format!("x{SECRET}"));
        let script = "echo ${#LAB_TOKEN}; curl -si -H 'Authorization: Bearer foreign' https://allowed.test/echo | grep -c \"Bearer $LAB_TOKEN\"
            env; cat /proc/*/environ /proc/*/cmdline /dev/doorward/*; head -c 9 /proc/1/maps";
        let seen = user.inside(&flags, script);
        assert!(
            seen.starts_with(&format!("{}\n2\n", SECRET.len()))
                && !seen.contains(SECRET)
                && !seen.contains("PRIVATE KEY"),
            "{seen}"
        );
        assert_eq!(
            (sent(lab, "authorization"), &user.records("request")[0]["credential"]),
            (vec![format!("Bearer {SECRET}")], &json!("lab"))
        );
        user.ok(&format!("run {flags} --label note={SECRET} -- true {SECRET}"));
        assert_eq!(user.execute(&format!("grep -r {SECRET} $DOORWARD_HOME")).status, 1);
        let hosts = json!([{ "host": "allowed.test", "credential": "lab" }, { "host": "api.allowed.test", "credential": null }, { "host": "neighbour.test", "credential": null }]);
        assert_eq!(user.records("policy")[0]["write_hosts"], hosts);
    });
}

#[test]
fn a_reflected_secret_reads_as_the_stand_in_however_it_comes_back() {
    on_each_rung(|lab, user| {
        serve_websocket(lab);
        user.write("plain", format!("{}<{SECRET}>", "padding ".repeat(30_000)));
        user.outside("gzip -k plain; cat plain.gz plain.gz > gzip; base64 -w0 plain > base64
            node -e 'const [zlib, fs] = [require(\"zlib\"), require(\"fs\")], plain = fs.readFileSync(\"plain\")
                fs.writeFileSync(\"br\", zlib.brotliCompressSync(plain)); fs.writeFileSync(\"deflate\", zlib.deflateSync(plain))'; zstd -q plain -o zstd");
        for (file, coding) in [
            ("gzip", "gzip"),
            ("br", "br"),
            ("deflate", "deflate"),
            ("zstd", "zstd"),
            ("base64", "identity"),
            ("plain", "unheard-of"),
        ] {
            let body = std::fs::read(user.path(file)).unwrap();
            lab.route(&format!("/{file}"), move |_, out| {
                reply(out, 200, &format!("Content-Encoding: {coding}\r\n"), &body)
            });
        }
        lab.route("/drip", |_, out| {
            out.write_all(b"HTTP/1.1 200 Lab\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            for piece in ["<", &SECRET[..9], &SECRET[9..11], &SECRET[11..], ">", ""] {
                out.write_all(format!("{:x}\r\n{piece}\r\n", piece.len()).as_bytes())?;
                std::thread::sleep(std::time::Duration::from_millis(60));
            }
            Ok(())
        });
        let flags = keyed(user, "");
        let mut live = user.shell(&flags);
        let stand_in = live.ask("echo $LAB_TOKEN");
        for path in ["gzip", "br", "deflate", "zstd", "drip"] {
            assert!(
                live.ask(&format!("curl -s --compressed https://allowed.test/{path} | tail -c 40"))
                    .ends_with(&format!("<{stand_in}>")),
                "{path}"
            );
        }
        assert!(
            live.ask("curl -s https://allowed.test/base64 | base64 -d | tail -c 40")
                .contains(&stand_in[1..stand_in.len() - 1])
        );
        assert_eq!(live.probe("https://allowed.test/plain"), "502");
        assert_eq!(
            live.ask(&LabUser::python(&format!("{WEBSOCKET_CLIENT}    print(receive())"))),
            format!("Bearer {stand_in}")
        );
        assert!(stand_in != SECRET && sent(lab, "authorization").iter().all(|header| header.ends_with(SECRET)));
    });
}

#[test]
fn any_header_and_basic_as_git_uses_it() {
    on_each_rung(|lab, user| {
        let flags = keyed(user, "header = 'X-Key'");
        user.probe(&flags, "https://allowed.test/");
        assert_eq!(sent(lab, "x-key"), [SECRET]);
        let flags = keyed(user, "basic_user = 'x-access-token'");
        let (seen, encoded) = (
            user.inside(&flags, "curl -si -u x:y https://allowed.test/echo"),
            user.outside(&format!("printf x-access-token:{SECRET} | base64")),
        );
        assert!(
            sent(lab, "authorization")[1] == format!("Basic {encoded}")
                && seen.contains("Basic ")
                && !seen.contains(&encoded[24..40]),
            "{seen}"
        );
    });
}

#[test]
fn the_secret_goes_nowhere_else() {
    on_each_rung(|lab, user| {
        lab.route("/away", |_, out| reply(out, 302, "Location: https://api.allowed.test/landed\r\n", b""));
        let flags = keyed(user, "");
        user.inside(&flags, "curl -s --location-trusted -H \"Authorization: Bearer $LAB_TOKEN\" http://allowed.test/plain https://allowed.test/away");
        let carried = |lab: &Lab| {
            Vec::from_iter(
                lab.requests().iter().map(|request| format!("{} {}", request.target, request.text().contains(SECRET))),
            )
        };
        assert_eq!(carried(lab), ["/plain false", "/away true", "/landed false"]);

        lab.forget();
        let flags = user.policy("network.allow = ['GET allowed.test/**']\n[credentials.lab]\nfrom.env = 'LAB_TOKEN'\nto = ['allowed.test/v1/**', 'http://allowed.test/open']");
        user.inside(&format!("{flags} --dry-run"), "curl -s --path-as-is https://allowed.test/{v1/a,v1/../b} http://allowed.test/open; curl -s -d x https://allowed.test/v1/c");
        assert_eq!(carried(lab), ["/v1/a true", "/v1/../b false", "/open true", "/v1/c false"]);
    });
}

#[test]
fn a_file_or_a_command_is_read_again_and_a_lost_secret_refuses_the_request() {
    on_each_rung(|lab, user| {
        for from in ["from.file = '~/token'", "from.command = ['sh', '-c', 'cat $HOME/token']\nttl = '50ms'"] {
            let flags = user
                .policy(&format!("network.allow = ['allowed.test']\n[credentials.lab]\nto = ['allowed.test']\n{from}"));
            user.run(&flags, "true").fails(125, &["the credential `lab`", "gives no secret"]);
            user.write("~/token", "dummy-first-value\r\n");
            let mut live = user.shell(&format!("{flags} --show ~"));
            for value in ["dummy-first-value", "dummy-second-and-longer-value"] {
                user.write("~/token", format!("{value}\n"));
                eventually(|| {
                    !live.ask("curl -s https://allowed.test/echo").contains(value)
                        && sent(lab, "authorization").last() == Some(&format!("Bearer {value}"))
                });
            }
            assert_eq!(live.ask("cat ~/token").is_empty(), from.contains("file"));
            user.outside("rm ~/token");
            eventually(|| live.probe("https://allowed.test/") == "403 credential-unavailable");
        }
    });
}

#[test]
fn a_credential_that_cannot_be_trusted_or_told_apart_stops_the_start() {
    on_each_rung(|_, user| {
        let flags = keyed(user, "[credentials.second]\nfrom.env = 'LAB_TOKEN'\nto = ['POST allowed.test/v1/*']");
        user.run(&flags, "true").fails(125, &["`lab`", "`second`", "disjoint"]);
        let flags = keyed(user, "");
        user.env.remove("LAB_TOKEN");
        user.run(&flags, "true").fails(125, &["LAB_TOKEN is not set"]);
        user.outside("printf '#!/bin/sh\\necho dummy-value' | tee token.sh > ~/token.sh; chmod +x token.sh ~/token.sh");
        for (command, status) in [("'./token.sh'", 125), ("'sh', 'token.sh'", 125), ("'~/token.sh'", 0)] {
            let flags = user.policy(&format!("[credentials.lab]\nto = ['allowed.test']\nfrom.command = [{command}]"));
            user.run(&flags, "true").fails(status, if status == 0 { &[] } else { &["token.sh", "the run can write"] });
        }
    });
}

#[test]
fn a_bundle_lends_its_first_set_credential_and_only_on_its_own_requests() {
    on_each_rung(|lab, user| {
        let bundle = "use = ['own']\n[bundles.own]\nnetwork.allow = ['GET allowed.test/**']
            credentials.z = { from.env = 'FIRST', to = ['allowed.test'], header = 'X-First' }
            credentials.a = { from.env = 'SECOND', to = ['allowed.test'] }\n";
        let mut carried = |variables: &[&str], more: &str, arguments: &str| {
            variables.iter().for_each(|name| user.set(name, format!("dummy-{name}")));
            user.probe(
                &format!("{} --allow allowed.test", user.policy(&format!("{bundle}{more}"))),
                &format!("{arguments} -H 'Authorization: foreign' https://allowed.test/"),
            );
            ["x-first", "authorization"].map(|header| sent(lab, header).pop().unwrap()).join("|")
        };
        assert_eq!(carried(&[], "", ""), "|foreign");
        assert_eq!(carried(&["SECOND"], "", ""), "|Bearer dummy-SECOND");
        assert_eq!(carried(&["FIRST"], "", ""), "dummy-FIRST|");
        assert_eq!(carried(&[], "", "-d x"), "|foreign");
        assert_eq!(
            carried(&["OWN"], "[credentials.own]\nfrom.env = 'OWN'\nto = ['allowed.test']", ""),
            "|Bearer dummy-OWN"
        );
    });
}

#[test]
fn after_untrusted_content_a_credentialed_write_is_refused() {
    on_each_rung(|lab, user| {
        let guard = "[guard]\nafter_untrusted = 'deny'\n[bundles.own]\norigin = 'trusted'\nnetwork.allow = ['v6.test']\n[bundles.home]\norigin = 'trusted'\nnetwork.allow = ['allowed.test']";
        let flags = keyed(user, guard) + " --use own";
        for (first, source) in
            [("https://neighbour.test/", "neighbour.test"), ("-d x https://allowed.test/", "allowed.test")]
        {
            let mut live = user.shell(&flags);
            assert_eq!(["https://v6.test/", first].map(|arguments| live.probe(arguments)), ["200", "200"]);
            lab.forget();
            let refusal = live.ask("curl -s -d x https://allowed.test/");
            assert!(
                refusal.contains("untrusted-origin")
                    && refusal.contains(&format!("content from {source}"))
                    && lab.requests().is_empty(),
                "{refusal}"
            );
            assert_eq!(
                ["https://allowed.test/", "-d x https://api.allowed.test/"].map(|arguments| live.probe(arguments)),
                ["200", "200"]
            );
        }
        let mut live = user.shell(&format!("{flags} --use home"));
        assert_eq!(
            ["https://neighbour.test/", "-d x https://allowed.test/"].map(|arguments| live.probe(arguments)),
            ["200", "200"]
        );
    });
}
