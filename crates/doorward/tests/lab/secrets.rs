//! Secrets on their way out are reported, redacted or refused.

mod defaults;

use prove::{Lab, LabUser};
use serde_json::json;

use crate::{SECRET, WEBSOCKET_CLIENT, keyed, on_each_rung, serve_websocket};

fn arrived(lab: &Lab) -> String {
    lab.requests().iter().map(prove::Request::text).collect()
}

/// Built here, so that no scanner of repositories takes it for a real one.
fn token() -> String {
    format!("gh{}_{}", 'p', "a1B2c3D4e5F6".repeat(3))
}

#[test]
fn a_known_secret_is_stopped_in_every_place_and_spelling() {
    on_each_rung(|lab, user| {
        user.set("DATABASE_PASSWORD", "dummy/with+marks=and&more");
        user.write("leak", format!("k={SECRET}"));
        user.write("withheld", "dummy/with+marks=and&more");
        let flags = keyed(user, "[secrets]\non_found = 'deny'");
        let mut live = user.shell(&flags);
        for (arguments, detector, place) in [
            ("-d @leak", "credential lab", "the body"),
            ("--http1.1 -H 'Transfer-Encoding: chunked' -d @leak", "credential lab", "the body"),
            ("-d \"$(base64 -w0 leak)\"", "credential lab", "the body"),
            ("-d \"$(printf x | cat - leak | base64 -w0)\"", "credential lab", "the body"),
            ("-d \"$(printf xx | cat - leak | base64 -w0)\"", "credential lab", "the body"),
            ("-d \"$(od -An -tx1 leak | tr -d ' \\n')\"", "credential lab", "the body"),
            ("--data-binary @<(base64 -w 9 leak)", "credential lab", "the body"),
            ("-H 'Content-Encoding: unheard-of' -d @leak", "credential lab", "the body"),
            ("-H 'Content-Encoding: gzip' --data-binary @<(gzip < leak)", "credential lab", "the body"),
            ("--data-urlencode value@withheld", "withheld DATABASE_PASSWORD", "the body"),
            ("-G -d @leak", "credential lab", "the URL"),
            ("--request-target /$(cat leak)", "credential lab", "the URL"),
            ("-H \"X-Note: $(cat leak)\"", "credential lab", "the header x-note"),
            ("-u user:$(cat leak)", "credential lab", "the header authorization"),
        ] {
            assert_eq!(
                live.probe(&format!("{arguments} https://api.allowed.test/")),
                "403 secret-found",
                "{arguments}"
            );
            let finding = user.records("finding").pop().unwrap();
            assert_eq!(
                json!([finding["detector"], finding["place"], finding["action"]]),
                json!([detector, place, "refused"]),
                "{arguments}"
            );
        }
        assert!(!arrived(lab).contains(&SECRET[..8]) && !user.ok("log --json").contains(SECRET));
        assert_eq!(live.probe("-d \"harmless $LAB_TOKEN\" https://api.allowed.test/"), "200");
    });
}

#[test]
fn a_secret_is_found_across_chunks_that_come_slowly() {
    on_each_rung(|lab, user| {
        user.write("leak", format!("before {} and {SECRET} after", token()));
        let script = LabUser::python(
            r#"
            import http.client, time
            def pieces(text):
                for start in range(0, len(text), 13): yield text[start:start + 13]; time.sleep(0.06)
            peer = http.client.HTTPSConnection("api.allowed.test")
            try: peer.request("POST", "/", pieces(open("leak", "rb").read()))
            except OSError: pass"#,
        );
        let flags = keyed(user, "[secrets]\non_found = 'redact'");
        user.inside(&flags, &format!("{script}; sleep 0.3"));
        assert!(
            arrived(lab).ends_with(&format!("before {} and {} after", "*".repeat(40), "*".repeat(26))),
            "{}",
            arrived(lab)
        );
        lab.forget();
        let flags = keyed(user, "[secrets]\non_found = 'deny'");
        user.inside(&flags, &script);
        prove::eventually(|| !lab.requests().is_empty());
        assert!(arrived(lab).ends_with("before ") && user.refusals() == "secret-found", "{}", arrived(lab));
    });
}

#[test]
fn shapes_and_the_users_patterns_are_reported_redacted_or_refused() {
    on_each_rung(|lab, user| {
        let text = format!("a task-{} {} and corp_12345678", "x".repeat(40), token());
        user.write("leak", &text);
        let redacted = format!("a task-{} {} and {}", "x".repeat(40), "*".repeat(40), "*".repeat(13));
        for (on_found, status, body, action) in [
            ("report", "200", Some(&text), "reported"),
            ("redact", "200", Some(&redacted), "redacted"),
            ("deny", "403", None, "refused"),
        ] {
            lab.forget();
            let flags = keyed(user, &format!("[secrets]\non_found = '{on_found}'\npatterns.corp = 'corp_[0-9]{{8}}'"));
            let done = user.run(&flags, &format!("{} -d @leak https://api.allowed.test/", prove::PROBE));
            assert!(done.out.starts_with(status) && done.errors.contains("github-token"), "{done:?}");
            assert_eq!(
                lab.requests().first().map(|request| String::from_utf8_lossy(&request.body).into_owned()).as_ref(),
                body
            );
            let findings =
                Vec::from_iter(user.records("finding").iter().map(|line| json!([line["detector"], line["action"]])));
            assert_eq!(
                findings,
                [json!(["github-token", action]), json!(["pattern corp", action])]
                    [..if body.is_some() { 2 } else { 1 }]
            );
            assert!(!user.ok("log --json").contains(&token()));
        }
    });
}

#[test]
fn websocket_messages_are_scanned_across_their_fragments() {
    on_each_rung(|lab, user| {
        serve_websocket(lab);
        user.write("leak", token());
        let script = LabUser::python(&format!(
            "{WEBSOCKET_CLIENT}    receive(); leak = open('leak', 'rb').read(); send(1, b'<' + leak[:20]); send(0x80, leak[20:] + b'>'); print(receive() + receive())"
        ));
        for (on_found, echo, refusals) in [
            ("report", format!("<{}>", token()), ""),
            ("redact", format!("<{}>", "*".repeat(40)), ""),
            ("deny", String::new(), "secret-found"),
        ] {
            let flags = keyed(user, &format!("[secrets]\non_found = '{on_found}'"));
            assert_eq!((user.inside(&flags, &script), user.refusals().as_str()), (echo, refusals));
            assert_eq!(user.records("finding")[0]["place"], "a WebSocket message");
        }
    });
}

#[test]
fn a_rotated_secret_is_known_before_it_is_first_used() {
    on_each_rung(|_, user| {
        user.write("~/token", "dummy-first-value");
        let mut live = user.shell(&user.policy("network.allow = ['neighbour.test/**']\nsecrets.on_found = 'deny'\ncredentials.lab = { from.file = '~/token', to = ['allowed.test'] }"));
        let send = "-d dummy-second-value https://neighbour.test/";
        assert_eq!(live.probe(send), "200");
        user.write("~/token", "dummy-second-value");
        assert_eq!(live.probe(send), "403 secret-found");
    });
}

#[test]
fn what_cannot_be_scanned_is_recorded_as_that() {
    on_each_rung(|_, user| {
        let flags = keyed(user, "");
        for (arguments, why) in [
            ("-d x", None),
            ("-H 'Content-Encoding: unheard-of' -d x", Some("is not known")),
            ("-H 'Content-Encoding: gzip' -d 'not compressed at all'", Some("does not decompress")),
            ("--data-binary @<(echo x | gzip)", Some("compressed file")),
            ("-F file=@<(echo x | gzip)", Some("compressed file")),
        ] {
            assert_eq!(user.probe(&flags, &format!("{arguments} https://api.allowed.test/")), "200");
            let lines = user.records("unscanned");
            assert_eq!(
                lines.first().map(|line| line["why"].as_str().unwrap().contains(why.unwrap())),
                why.map(|_| true),
                "{arguments}"
            );
        }
    });
}
