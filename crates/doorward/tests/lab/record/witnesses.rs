//! A witness catches what the key's own holder does.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use prove::{ALLOWED, LabUser, eventually, reply};
use serde_json::{Value, json};

use super::{WORK, forge, verifies};
use crate::{ALLOW, lab};

const WITNESS: &str = "record.witness = ['https://neighbour.test/witness']";

pub(super) fn delivery_state(user: &LabUser) -> Value {
    serde_json::from_str::<Value>(&user.ok("status --json")).unwrap()["deliveries"][0]["state"].take()
}

#[test]
fn a_witness_catches_a_rewrite_by_the_holder_of_the_key() {
    lab(|lab, user| {
        assert_eq!(user.run(&format!("-q {ALLOW} {}", user.policy(WITNESS)), WORK).errors, "");
        let posts = lab.requests().into_iter().filter(|request| request.target == "/witness");
        user.write("seen.log", Vec::from_iter(posts.flat_map(|post| post.body)));
        verifies(
            user,
            "--witness seen.log",
            0,
            &[&format!("the witness saw it up to line {}", user.records("").len())],
        );
        assert_eq!(
            json!([user.records("anchor")[0]["to"], user.records("anchor")[0]["error"]]),
            json!(["neighbour.test", null])
        );
        user.outside("cp -a $DOORWARD_HOME ~/whole");

        forge(user, "rewrite_all(own_key())");
        verifies(user, &format!("--key {}", user.ok("evidence key")), 0, &["intact"]);
        verifies(user, "last --witness seen.log", 1, &["the witness"]);
        user.ok("evidence seal last -o evidence.zip");
        verifies(user, "evidence.zip --witness seen.log", 1, &["the witness"]);

        user.outside("rm -r $DOORWARD_HOME; cp -a ~/whole $DOORWARD_HOME");
        forge(
            user,
            "write(the_record(), rechained([line.replace(b'not-listed', b'denied') for line in read(the_record())], own_key())); write(LEDGER, read(LEDGER)[:1])",
        );
        verifies(user, "last", 0, &["intact"]);
        verifies(user, "last --witness seen.log", 1, &["the witness has another line"]);

        user.outside("rm -r $DOORWARD_HOME/{runs,ledger.jsonl}; doorward run -- true");
        verifies(user, "--witness seen.log", 1, &["the witness saw it, but it has no record"]);
        user.doorward("verify last --witness seen.log").fails(2, &["the witness has no checkpoint"]);
        user.doorward("verify --witness /dev/null").fails(2, &["holds no checkpoint"]);
    });
}

#[test]
fn syslog_is_a_witness() {
    lab(|_, user| {
        // The lab's /run is its own, and this socket goes before any of the machine's.
        std::fs::create_dir_all("/run/systemd/journal").unwrap();
        let syslog = UnixDatagram::bind("/run/systemd/journal/dev-log").unwrap();
        let flags = user.policy("record.witness = ['syslog']");
        let listener = std::thread::spawn(move || {
            let (mut log, mut message) = (String::from("Jan  1 lab other[1]: {\"seq\": {unrelated\n"), [0; 2048]);
            while !log.contains("\"seal\":true") {
                let length = syslog.recv(&mut message).unwrap();
                let text = str::from_utf8(&message[..length]).unwrap().strip_prefix("<86>doorward[").unwrap();
                log += &format!("Jan  1 lab doorward[{text}\r\n");
            }
            log
        });
        assert_eq!(user.run(&format!("-q {flags}"), WORK).errors, "");
        user.write("syslog", listener.join().unwrap());
        verifies(user, "last --witness syslog", 0, &[&format!("up to line {}", user.records("").len())]);
        forge(user, "write(the_record(), read(the_record())[:-2]); write(LEDGER, read(LEDGER)[:1])");
        verifies(user, "last", 3, &["unsealed"]);
        verifies(user, "last --witness syslog", 1, &["the record was cut"]);
        // Nobody listens there any more.
        user.run(&flags, "exit 3").fails(3, &["anchor to syslog failed"]);
    });
}

#[test]
fn a_failing_witness_is_recorded_and_said_and_changes_no_status() {
    lab(|lab, user| {
        let is_up = Arc::new(AtomicBool::new(false));
        let switch = is_up.clone();
        lab.route("/witness", move |_, stream| reply(stream, if is_up.load(Relaxed) { 204 } else { 500 }, "", b""));
        user.set("DOORWARD_WITNESS_URL", "https://neighbour.test/witness?token=dummy-token");
        let mut live = user.shell(ALLOW);
        eventually(|| delivery_state(user) == "failed");
        assert_eq!(live.probe("https://allowed.test/"), "200");
        assert_eq!(live.ask("env | cat - $DOORWARD_STATUS | grep -c dummy-token"), "0");
        switch.store(true, Relaxed);
        eventually(|| delivery_state(user) == "working");
        assert_eq!(live.finish(), 0);
        assert_eq!(user.records("anchor").first().unwrap()["error"], "it answered with status 500");
        assert!(user.records("anchor").last().unwrap()["error"].is_null());

        // One that takes the call and never answers.
        lab.serve(ALLOWED, 4443, |peer| std::io::copy(&mut &peer, &mut std::io::sink()).map(drop));
        user.set("DOORWARD_WITNESS_URL", "https://neighbour.test:4443/?token=dummy-token");
        user.run("-q", "exit 5").fails(5, &["anchor to neighbour.test:4443 failed: it did not answer in time"]);
        assert_eq!(user.records("anchor")[0]["error"], "it did not answer in time");
        verifies(user, "", 0, &["2 intact"]);
        assert_eq!(user.execute("grep -rl dummy-token $DOORWARD_HOME").out, "");
    });
}

#[test]
fn a_ceiling_decides_where_the_supervisor_sends() {
    lab(|lab, user| {
        let ceiling = "network.allow = ['allowed.test']\nrecord.witness = ['https://api.allowed.test/machine']";
        std::fs::write("/etc/doorward/ceiling.toml", ceiling).unwrap();
        let flags = user.policy(
            "record.witness = ['https://allowed.test/near', 'https://denied.test/far']\ntelemetry.endpoint = 'https://denied.test'",
        );
        user.write("~/second.toml", "record.witness = ['https://denied.test/smuggled']");
        user.run(&format!("{flags} --ceiling ~/second.toml"), "true").fails(
            0,
            &[
                "cuts `https://denied.test/far` in `record.witness`",
                "cuts `https://denied.test/smuggled`",
                "in `telemetry.endpoint`",
            ],
        );
        let targets = std::collections::BTreeSet::from_iter(lab.requests().into_iter().map(|request| request.target));
        assert_eq!(Vec::from_iter(targets), ["/machine", "/near"]);
    });
}

#[test]
fn neither_a_child_run_nor_an_edit_changes_where_the_record_goes() {
    lab(|lab, user| {
        user.write("witness.toml", WITNESS);
        user.write("sync.toml", "record.sync = true");
        let mut live = user.shell(&user.policy("network.allow = ['neighbour.test']"));
        assert!(live.ask("doorward run --policy witness.toml -- true 2>&1").contains("binding-diverged"));
        assert_eq!(live.ask("doorward run -- echo plain"), "plain");
        assert!(user.records("notice").is_empty());
        live.ask("doorward run --policy sync.toml -- true");
        assert!(user.records("notice")[0]["text"].as_str().unwrap().contains("does not apply"));
        user.policy(&format!("network.allow = ['neighbour.test']\n{WITNESS}"));
        eventually(|| user.records("notice").len() == 2);
        assert_eq!((live.finish(), lab.requests().len()), (0, 0));
    });
}
