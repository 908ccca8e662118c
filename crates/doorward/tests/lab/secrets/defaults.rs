//! Without `secrets.on_found`, what happens depends on the secret and on its host.

use prove::{Lab, LabUser};
use serde_json::{Value, json};

use super::{arrived, token};
use crate::{SECRET, WEBSOCKET_CLIENT, lab, serve_websocket};

const TRUSTED: &str = "https://allowed.test/";
const OTHER: &str = "https://neighbour.test/";
const HOSTS: &str = "use = ['model']\nnetwork = { allow = ['neighbour.test'], inspect = 'all' }
    bundles.model = { origin = 'trusted', network.allow = ['allowed.test'] }";

/// The flags of a run from which `SECRET` is withheld. It finds that in `known`, and another key in `key`.
fn withholding(user: &mut LabUser, more: &str) -> String {
    user.set("DEPLOY_TOKEN", SECRET);
    user.write("known", SECRET);
    user.write("key", token());
    user.policy(&format!("{HOSTS}\n{more}"))
}

fn last_action(user: &LabUser) -> Value {
    user.records("finding").pop().unwrap()["action"].take()
}

fn last_body(lab: &Lab) -> Vec<u8> {
    lab.requests().pop().unwrap().body
}

fn conversation(secret: &str) -> String {
    json!({ "messages": [{ "content": format!("A={secret}\nB={}\n", token()) }] }).to_string()
}

#[test]
fn the_password_within_a_withheld_url_is_known_unless_the_run_was_given_it() {
    lab(|_, user| {
        user.set("DATABASE_URL", format!("postgres://app:{SECRET}@db/app"));
        user.set("DB_PASSWORD", SECRET);
        let send = format!("-d pw={SECRET} {OTHER}");
        assert_eq!(user.probe(&user.policy(&format!("{HOSTS}\nenv.pass = ['DB_PASSWORD']")), &send), "200");
        user.env.remove("DB_PASSWORD");
        assert_eq!(user.probe(&user.policy(HOSTS), &send), "403 secret-found");
    });
}

#[test]
fn each_kind_of_secret_in_each_place_meets_its_action() {
    lab(|lab, user| {
        user.write("badge", "corp_12345678");
        let flags = withholding(user, "secrets.patterns.corp = 'corp_[0-9]{8}'");
        let mut live = user.shell(&flags);
        for (file, value) in [("known", SECRET), ("key", &token()), ("badge", "corp_12345678")] {
            for (send, is_body) in [
                ("-d @FILE", true),
                ("-H 'Transfer-Encoding: chunked' --data-binary @FILE", true),
                ("-G -d @FILE", false),
                ("-H \"X-Note: $(cat FILE)\"", false),
            ] {
                let actions = match (file, is_body) {
                    ("known", _) => ["redacted", "refused"],
                    (_, true) => ["reported", "refused"],
                    (_, false) => ["reported", "reported"],
                };
                for (url, action) in [TRUSTED, OTHER].into_iter().zip(actions) {
                    for version in ["--http1.1", "--http2"] {
                        lab.forget();
                        let arguments = format!("{version} {} {url}", send.replace("FILE", file));
                        let status = if action == "refused" { "403 secret-found" } else { "200" };
                        assert_eq!(live.probe(&arguments), status, "{arguments}");
                        assert_eq!(last_action(user), action, "{arguments}");
                        assert_eq!(arrived(lab).contains(value), action == "reported", "{arguments}");
                    }
                }
            }
        }
        let last = "-H 'Connection: close' -G -d @known http://neighbour.test/";
        assert_eq!(live.probe(last), "403 secret-found");
        // A key that may pass hides nothing within it.
        assert_eq!(live.probe(&format!("-d sk-ant-{}$(cat known) {TRUSTED}", "x".repeat(40))), "200");
        assert!(last_body(lab).ends_with(format!("x{}", "*".repeat(SECRET.len())).as_bytes()));
    });
}

#[test]
fn trailers_and_websocket_messages_meet_the_same_actions() {
    lab(|lab, user| {
        serve_websocket(lab);
        let flags = withholding(user, "");
        let messages = LabUser::python(&format!(
            "{WEBSOCKET_CLIENT}    receive()\n    for name in 'key', 'known': send(0x81, open(name, 'rb').read()); print(receive())"
        ));
        assert_eq!(user.inside(&flags, &messages), format!("{}\n{}", token(), "*".repeat(SECRET.len())));
        let trailer = LabUser::python(
            r#"
            import socket, sys
            peer = socket.create_connection((sys.argv[1], 80))
            head = f"POST / HTTP/1.1\r\nHost: {sys.argv[1]}\r\nTransfer-Encoding: chunked\r\nTrailer: x-note\r\n\r\n"
            peer.sendall(f"{head}1\r\nx\r\n0\r\nx-note: {open(sys.argv[2]).read()}\r\n\r\n".encode()); peer.recv(1)"#,
        );
        for (arguments, action) in [
            ("allowed.test known", "redacted"),
            ("neighbour.test known", "refused"),
            ("neighbour.test key", "reported"),
        ] {
            user.inside(&flags, &format!("{trailer} {arguments}"));
            assert_eq!(last_action(user), action, "{arguments}");
        }
        let untrusted = user.policy("network.allow = ['allowed.test/**']");
        assert_eq!((user.run(&untrusted, &messages).out.as_str(), user.refusals().as_str()), ("", "secret-found"));
    });
}

#[test]
fn a_compressed_conversation_goes_on_without_the_secret() {
    lab(|lab, user| {
        let flags = withholding(user, "");
        user.write("leak", conversation(SECRET));
        user.write("clean", conversation("nothing"));
        let mut live = user.shell(&flags);
        let node = |call: &str| format!("node -e 'process.stdout.write(zlib.{call}Sync(fs.readFileSync(0)))'");
        for (coding, compress) in [
            ("gzip", "gzip".into()),
            ("deflate", node("deflate")),
            ("br", node("brotliCompress")),
            ("zstd", "zstd".into()),
        ] {
            user.outside(&format!("{compress} < leak > leak.z; {compress} < clean > clean.z"));
            for how in
                ["--http1.1", "--http2", "--http1.1 -H 'Transfer-Encoding: chunked'", "-H 'Expect: 100-continue'"]
            {
                let send = |file, url| format!("{how} -H 'Content-Encoding: {coding}' --data-binary @{file} {url}");
                assert_eq!(live.probe(&send("leak.z", TRUSTED)), "200", "{coding} {how}");
                let request = lab.requests().pop().unwrap();
                assert_eq!(request.header("content-encoding"), None);
                assert_eq!(request.body, conversation(&"*".repeat(SECRET.len())).as_bytes(), "{coding} {how}");
                assert_eq!(live.probe(&send("clean.z", TRUSTED)), "200");
                assert_eq!(last_body(lab), std::fs::read(user.path("clean.z")).unwrap());
                lab.forget();
                assert_eq!(live.probe(&send("leak.z", OTHER)), "403 secret-found");
                assert!(lab.requests().is_empty());
            }
        }
        // Too long to be read ahead.
        user.outside("(head -c 4500000 /dev/urandom | tr -d '\\\\'; cat known) > long; gzip -1 < long > long.z; head -c -9 long.z > cut.z");
        let long = std::fs::read(user.path("long")).unwrap();
        for version in ["--http1.1", "--http2"] {
            assert_eq!(
                live.probe(&format!("{version} -H 'Content-Encoding: gzip' --data-binary @long.z {TRUSTED}")),
                "200"
            );
            assert!(last_body(lab) == [&long[..long.len() - SECRET.len()], &[b'*'; SECRET.len()]].concat());
        }
        assert_ne!(live.probe(&format!("-H 'Content-Encoding: gzip' --data-binary @cut.z {TRUSTED}")), "200");

        let flags = withholding(user, "secrets.on_found = 'redact'");
        let send = format!("-H 'Content-Encoding: zstd' --data-binary @leak.z {TRUSTED}");
        assert_eq!(user.probe(&flags, &send), "403 secret-found");
    });
}

#[test]
fn logins_and_signed_forms_pass_and_other_bodies_with_their_keys_do_not() {
    lab(|lab, user| {
        let flags = withholding(user, "");
        let mut live = user.shell(&flags);
        let (key, jwt, id) =
            (token(), format!("eyJhbGciOi{}", "x.y".repeat(30)), format!("AK{}", "IADUMMY234DUMMY234"));
        for (body, passes) in [
            (format!("grant_type=refresh_token&refresh_token={key}"), true),
            (format!("grant_type=urn%3Atoken-exchange&subject_token={jwt}&client_secret={key}"), true),
            (json!({ "grant_type": "refresh_token", "refresh_token": key }).to_string(), true),
            (json!({ "username": "me", "password": key }).to_string(), true),
            (json!({ "role": "ci", "jwt": jwt }).to_string(), true),
            (format!("Action=AssumeRoleWithWebIdentity&WebIdentityToken={jwt}"), true),
            (format!("x-amz-credential={id}/20260101/eu-west-1/s3/aws4_request"), true),
            (format!("id={id}"), false),
            (format!("token={key}"), false),
            (format!("grant_type=refresh_token&refresh_token={jwt}&note={key}"), false),
            (format!("grant_type=refresh_token&refresh_token={SECRET}"), false),
            (json!({ "tokens": { "id_token": jwt } }).to_string(), false),
        ] {
            user.write("body", &body);
            for how in ["", "--http1.1 -H 'Transfer-Encoding: chunked'", "--http1.1 -H 'Expect: 100-continue'"] {
                lab.forget();
                let status = live.probe(&format!("{how} -d @body {OTHER}"));
                assert_eq!(
                    (status.as_str(), arrived(lab).ends_with(&body)),
                    (if passes { "200" } else { "403 secret-found" }, passes),
                    "{body}"
                );
            }
        }
        let findings = user.records("finding").len();
        assert_eq!(live.probe(&format!("-H \"Authorization: Bearer $(cat key)\" {TRUSTED}")), "200");
        assert!(arrived(lab).contains(&key) && user.records("finding").len() == findings);
    });
}

#[test]
fn ordinary_text_and_a_value_that_the_run_was_given_are_not_looked_for() {
    lab(|lab, user| {
        let text = "Postgres16 client_credentials";
        user.set("DB_PASSWORD", "Postgres16");
        user.set("AUTH_TYPE", "client_credentials");
        let flags = withholding(user, "");
        for url in [TRUSTED, OTHER] {
            assert_eq!(user.probe(&flags, &format!("-d '{text}' {url}")), "200");
            assert!(last_body(lab) == text.as_bytes() && user.records("finding").is_empty());
        }
        let flags = withholding(user, "secrets.on_found = 'deny'");
        assert_eq!(user.probe(&flags, &format!("-d '{text}' {OTHER}")), "403 secret-found");

        user.set("SAME_TOKEN", SECRET);
        for (more, status) in [("", "403 secret-found"), ("env.pass = ['SAME_TOKEN']", "200")] {
            let flags = withholding(user, more);
            assert_eq!(user.probe(&flags, &format!("-d @known {OTHER}")), status);
        }
    });
}

#[test]
fn a_ceiling_or_a_child_never_loosens_the_default_and_an_edit_does() {
    lab(|lab, user| {
        let flags = withholding(user, "");
        for (ceiling, status, key_arrives) in [
            ("secrets.on_found = 'report'", "200", true),
            ("secrets.on_found = 'redact'", "200", false),
            ("secrets.on_found = 'deny'", "403 secret-found", false),
            ("guard.after_untrusted = 'deny'", "200", true),
        ] {
            lab.forget();
            let mut live =
                user.shell(&format!("{flags} --ceiling {}", user.write("~/ceiling.toml", ceiling).display()));
            assert_eq!(live.probe(&format!("-d @known {OTHER}")), "403 secret-found", "{ceiling}");
            assert_eq!(live.probe(&format!("-d @key {TRUSTED}")), status, "{ceiling}");
            assert_eq!(arrived(lab).contains(&token()), key_arrives, "{ceiling}");
            assert_eq!(live.ask(&format!("doorward run -- {} -d @known {OTHER}", prove::PROBE)), "403 secret-found");
            live.finish();
        }

        user.write("report.toml", "secrets.on_found = 'report'");
        let mut live = user.shell(&flags);
        let said = live.ask("doorward run --policy report.toml -- true 2>&1");
        assert!(said.contains("binding-diverged") && said.contains("secrets.on_found"), "{said}");
        for (more, status) in [("secrets.on_found = 'report'", "200"), ("", "403 secret-found")] {
            withholding(user, more);
            prove::eventually(|| live.probe(&format!("-d @known {OTHER}")) == status);
        }
    });
}

#[test]
fn diff_places_the_default_among_the_three_actions() {
    lab(|_, user| {
        user.write("default.toml", "");
        for (action, wider, narrower) in [("report", true, false), ("redact", true, true), ("deny", false, true)] {
            user.write("given.toml", format!("secrets.on_found = '{action}'"));
            let says = |files: &str| {
                let out = user.doorward(&format!("policy diff {files}")).out;
                (out.contains("wider     secrets.on_found"), out.contains("narrower  secrets.on_found"))
            };
            assert_eq!(says("default.toml given.toml"), (wider, narrower), "{action}");
            assert_eq!(says("given.toml default.toml"), (narrower, wider), "{action}");
        }
    });
}
