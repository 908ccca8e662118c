//! Evidence archives: what they hold, that no change goes unseen, and their way to a store.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use prove::{LabUser, reply};
use serde_json::{Value, json};

use super::{WORK, forge, last_id, python_verifier, verifies};
use crate::{ALLOW, lab};

fn member(user: &LabUser, archive: &str, name: &str) -> String {
    user.outside(&format!("python3 -c 'import sys, zipfile; print(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]).decode())' {archive} {name}"))
}

fn json_member(user: &LabUser, name: &str) -> Value {
    serde_json::from_str(&member(user, "evidence.zip", name)).unwrap()
}

#[test]
fn an_archive_holds_the_run_and_a_report_that_a_run_cannot_write_in() {
    lab(|_, user| {
        let mut live = user.shell("--name '<script>job' --allow 'GET allowed.test/**'");
        live.ask(&format!("{WORK}; curl -s 'https://allowed.test/<img>' --path-as-is"));
        user.doorward("evidence seal last -o early.zip").fails(0, &["verifies as unsealed"]);
        user.ok("allow neighbour.test --run last");
        live.finish();
        let key = user.ok("evidence key");
        verifies(user, "early.zip", 3, &["unsealed"]);
        assert_eq!(python_verifier(user, "early.zip", &key).status, 3);

        let sealed = user.ok("evidence seal last --output evidence.zip");
        assert!(sealed.ends_with(&user.outside("sha256sum evidence.zip | cut -c-64")), "{sealed}");
        assert_eq!(member(user, "evidence.zip", "record.jsonl"), user.ok("log --json"));
        assert_eq!(
            member(user, "evidence.zip", "verdicts.jsonl"),
            user.outside("doorward log --json | grep '\"verdict\"'")
        );
        assert_eq!(
            [json_member(user, "policy-1.json"), json_member(user, "policy-2.json")][..],
            user.records("policy")
        );
        assert_eq!(json_member(user, "controls.json")["achieved"], user.records("run.start")[0]["achieved"]);
        let posture = json_member(user, "posture.json");
        assert_eq!(
            json!([posture["state"], posture["generation"], posture["live_grants"], posture["status"]]),
            json!(["enforced", 2, ["allow neighbour.test"], 0])
        );
        let report = member(user, "evidence.zip", "report.html");
        for words in ["&lt;script&gt;job", "denied.test:443", "no rule allows it", "The policy was enforced", &key] {
            assert!(report.contains(words), "{words}: {report}");
        }
        assert!(!["<script", "<img", "src=", "href="].iter().any(|markup| report.contains(markup)), "{report}");
    });
}

#[test]
fn doorward_and_a_strangers_verifier_reject_the_same_changes() {
    lab(|_, user| {
        user.inside(ALLOW, WORK);
        user.ok("evidence seal last --output evidence.zip");
        let key = user.ok("evidence key");
        let lie = "edited(members, 'report.html', lambda data: data.replace(b'denied', b'benign'))";
        let rechained = "edited(members, 'record.jsonl', lambda data: b'\\n'.join(rechained(without_refusal(data.splitlines())) + [b'']))";
        for (change, status, words) in [
            ("members[::-1]", 0, "intact"),
            ("members + [('extra.txt', b'x')]", 1, "the member extra.txt was added"),
            ("members + [('../up', b'x')]", 1, "the member ../up was added"),
            ("[('report.html', b'x')] + members", 1, "reads in two ways"),
            ("[m for m in members if m[0] != 'record.jsonl']", 1, "the member record.jsonl is missing"),
            ("[m for m in members if m[0] != 'policy-1.json']", 1, "the member policy-1.json is missing"),
            ("members[:-1]", 1, "manifest.dsse.json is missing"),
            (lie, 1, "the member report.html was changed"),
            ("edited(members, 'controls.json', lambda data: data + b' ' * 2**22)", 1, "controls.json was changed"),
            ("edited(members, 'record.jsonl', lambda data: data.replace(b'denied', b'benign'))", 1, "broken at line"),
            ("edited(members, 'manifest.dsse.json', lambda data: data + b' ')", 1, "its manifest was changed"),
            (&format!("relisted({lie})"), 1, "its signature does not hold"),
            (&format!("relisted({lie}, STRANGER)"), 1, "not the key that was given"),
            (&format!("relisted({rechained}, own_key())"), 1, "its signature does not hold"),
        ] {
            forge(user, &format!("repack(lambda members: {change})"));
            verifies(user, &format!("changed.zip --key {key}"), status, &[words]);
            python_verifier(user, "changed.zip", &key).fails(status, if status == 0 { &[] } else { &["broken: "] });
        }
        user.outside("head -c 2000 evidence.zip > cut.zip");
        verifies(user, "cut.zip", 1, &["not a whole zip"]);
        user.doorward("verify absent.zip").fails(2, &["no file absent.zip"]);

        // A stranger needs no state of their own, and nothing is written anywhere.
        let traced = "strace -f -e trace=%file -o ~/calls env DOORWARD_HOME=/nowhere doorward verify evidence.zip";
        assert!(user.outside(traced).contains("merely found"));
        let calls = user.read("~/calls").unwrap();
        assert!(
            calls.contains("evidence.zip")
                && !["O_CREAT", "O_TMPFILE", "mkdir"].iter().any(|call| calls.contains(call))
        );
    });
}

#[test]
fn lines_of_kinds_that_are_not_written_yet_verify_and_go_into_the_archive() {
    lab(|_, user| {
        user.inside(&user.policy("record.require = ['plans', 'posture', 'tools']"), "true");
        let new_lines = r#"[lines[2].replace(b'"kind":"policy"', b'"kind":"%s","host":[1]' % kind) for kind in (b'plan', b'posture', b'novel')]"#;
        forge(user, &format!("rewrite_all(own_key(), lambda lines: lines[:3] + {new_lines} + lines[3:])"));
        user.doorward("evidence seal last -o evidence.zip").fails(0, &["required evidence is missing: tools"]);
        assert_eq!(json_member(user, "plans.jsonl"), user.records("plan")[0]);
        assert_eq!(json_member(user, "posture.json")["signals"], user.records("posture")[0]);
        assert!(user.ok("log --kind novel").contains("host 1"));
    });
}

#[test]
fn a_broken_record_is_not_sealed_and_no_link_is_written_through() {
    lab(|_, user| {
        user.write("~/precious", "mine");
        user.inside(ALLOW, &format!("{WORK}; ln -s ~/precious planted.zip; touch last"));
        user.doorward("evidence seal last -o planted.zip").fails(2, &["other than a regular file"]);
        assert_eq!(user.read("~/precious").unwrap(), "mine");
        verifies(user, "last", 0, &["intact"]);
        forge(user, "write(the_record(), read(the_record())[:-1])");
        user.doorward("evidence seal last -o evidence.zip").fails(1, &["the record was cut"]);
        assert!(!user.path("evidence.zip").exists());
    });
}

#[test]
fn a_run_seals_and_exports_itself_and_says_what_is_missing() {
    lab(|lab, user| {
        let flags = user.policy(
            "network.allow = ['allowed.test']\nrecord = { require = ['verdicts', 'requests', 'seal'], export = true }",
        );
        user.set("DOORWARD_EXPORT_URL", "https://neighbour.test/store?signature=dummy-signature");
        user.run(&format!("-q {flags}"), "exit 7").fails(7, &["required evidence is missing: requests, verdicts"]);
        let archive = format!("{}/runs/{}/evidence.zip", user.own.display(), last_id(user));
        verifies(user, &archive, 0, &["intact", "required evidence is missing: requests, verdicts"]);
        assert!(member(user, &archive, "report.html").contains("Required evidence is missing: requests, verdicts."));
        assert_eq!(lab.requests().pop().unwrap().body, std::fs::read(&archive).unwrap());
        assert_eq!(user.run(&flags, "curl -s http://allowed.test/").errors, "");

        lab.route("/store", |_, stream| reply(stream, 403, "", b"dummy-signature is wrong"));
        let failure = "export to neighbour.test failed: it answered with status 403";
        user.run(&flags, "exit 7").fails(7, &[failure]);
        verifies(user, "last", 0, &[failure]);
        user.doorward("log").fails(0, &[failure]);
        assert_eq!(user.execute("grep -rl dummy-signature $DOORWARD_HOME").out, "");

        user.env.remove("DOORWARD_EXPORT_URL");
        let mut live = user.shell(&flags);
        let status = user.ok("status");
        assert!(status.contains("export      failed") && status.contains("seal        pending"), "{status}");
        // Where the archive should go, there is a folder.
        user.outside(&format!("mkdir $DOORWARD_HOME/runs/{}/evidence.zip", last_id(user)));
        assert_eq!(live.finish(), 0);
        verifies(user, "last", 0, &["seal to evidence.zip failed"]);
        assert_eq!(user.records("delivery")[0]["error"], "DOORWARD_EXPORT_URL is not set");
    });
}

#[test]
fn export_is_one_put_that_is_tried_again_and_replaces_nothing() {
    lab(|lab, user| {
        user.outside("doorward run -- true; doorward evidence seal last -o evidence.zip");
        user.doorward("evidence export evidence.zip").fails(2, &["DOORWARD_EXPORT_URL is not set"]);
        let attempts = AtomicUsize::new(0);
        lab.route("/store", move |_, stream| match attempts.fetch_add(1, Relaxed) {
            0 => Err(std::io::ErrorKind::ConnectionReset.into()),
            1 => reply(stream, 503, "", b""),
            2 => reply(stream, 201, "ETag: \"first\"\r\n", b""),
            _ => reply(stream, 412, "", b""),
        });
        lab.route("/moved", |_, stream| reply(stream, 307, "Location: https://denied.test/\r\n", b""));
        lab.route("/busy", |_, stream| reply(stream, 503, "", b""));
        let export = |url: &str, file: &str| {
            lab.forget();
            let done = user.execute(&format!(
                "DOORWARD_EXPORT_URL='{url}/dummy-path?sig=dummy-signature' doorward evidence export {file}"
            ));
            assert!(!format!("{done:?}").contains("dummy-"), "{done:?}");
            done
        };
        let receipt: Value = serde_json::from_str(&export("https://neighbour.test/store", "evidence.zip").out).unwrap();
        let sha256 = user.outside("sha256sum evidence.zip | cut -c-64");
        assert_eq!(
            json!([receipt["run"], receipt["to"], receipt["sha256"], receipt["attempts"], receipt["etag"]]),
            json!([last_id(user), "neighbour.test", sha256, 3, "\"first\""])
        );
        assert!(user.read("~/doorward/ledger.jsonl").unwrap().contains(&sha256));
        for put in lab.requests() {
            assert_eq!((put.method.as_str(), put.header("if-none-match").as_deref()), ("PUT", Some("*")));
            assert_eq!(put.body, std::fs::read(user.path("evidence.zip")).unwrap());
            assert_eq!(put.header("content-length"), Some(put.body.len().to_string()));
        }
        user.write("other.zip", "not one");
        for (url, file, status, words, requests) in [
            ("https://neighbour.test/store", "evidence.zip", 1, "already there", 1),
            ("https://neighbour.test/moved", "evidence.zip", 1, "status 307", 1),
            ("https://neighbour.test/busy", "evidence.zip", 1, "the last of 4 attempts", 4),
            ("https://uncertified.test", "evidence.zip", 1, "certificate", 0),
            ("http://neighbour.test", "evidence.zip", 2, "must begin with `https://`", 0),
            ("https://neighbour.test", "other.zip", 1, "is not exported", 0),
        ] {
            export(url, file).fails(status, &[words]);
            assert_eq!(lab.requests().len(), requests, "{url}");
        }
        verifies(user, "", 0, &["1 intact"]);

        for (query, header) in [
            ("sv=2025&sig=x", "x-ms-blob-type: BlockBlob"),
            ("X-Goog-SignedHeaders=host%3Bx-goog-if-generation-match", "x-goog-if-generation-match: 0"),
        ] {
            user.outside(&format!(
                "DOORWARD_EXPORT_URL='https://neighbour.test/?{query}' doorward evidence export evidence.zip"
            ));
            assert!(lab.requests().pop().unwrap().head.contains(header), "{header}");
        }
        // The company proxy is asked, and here says no.
        lab.route("neighbour.test:443", |_, stream| reply(stream, 403, "", b""));
        user.set("HTTPS_PROXY", "http://allowed.test:80");
        user.set("DOORWARD_EXPORT_URL", "https://neighbour.test/");
        user.doorward("evidence export evidence.zip").fails(1, &["the proxy did not connect"]);
    });
}

#[test]
fn sealing_replaces_an_earlier_archive_and_no_other_file() {
    lab(|_, user| {
        user.outside("doorward run -- true; echo dear > notes; touch new.zip; python3 -m zipfile -c notes.zip notes");
        for other in ["notes", "notes.zip"] {
            user.doorward(&format!("evidence seal last -o {other}")).fails(2, &[other, "is no evidence archive"]);
        }
        user.doorward("evidence seal last -o missing/new.zip").fails(2, &["missing is not a folder"]);
        user.doorward("evidence seal last -o .").fails(2, &[". is a folder", "a file's name"]);
        assert_eq!(user.read("notes").unwrap(), "dear\n");
        for _ in 0..2 {
            user.ok("evidence seal last -o new.zip");
            assert!(user.ok("verify new.zip").contains("intact"));
        }
    });
}
