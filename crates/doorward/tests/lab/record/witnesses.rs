//! A witness catches what the key's own holder does.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use prove::{ALLOWED, Seat, eventually, reply};
use serde_json::{Value, json};

use super::{WORK, forge, verifies};
use crate::{ALLOW, lab};

const WITNESS: &str = "record.witness = ['https://neighbour.test/witness']";

pub(super) fn delivery_state(seat: &Seat) -> Value {
    serde_json::from_str::<Value>(&seat.ok("status --json")).unwrap()["deliveries"][0]["state"].take()
}

#[test]
fn a_witness_catches_a_rewrite_by_the_holder_of_the_key() {
    lab(|lab, seat| {
        assert_eq!(seat.run(&format!("-q {ALLOW} {}", seat.policy(WITNESS)), WORK).errors, "");
        let posts = lab.requests().into_iter().filter(|request| request.target == "/witness");
        seat.write("seen.log", Vec::from_iter(posts.flat_map(|post| post.body)));
        verifies(
            seat,
            "--witness seen.log",
            0,
            &[&format!("the witness saw it up to line {}", seat.records("").len())],
        );
        assert_eq!(
            json!([seat.records("anchor")[0]["to"], seat.records("anchor")[0]["error"]]),
            json!(["neighbour.test", null])
        );
        seat.outside("cp -a $DOORWARD_HOME ~/whole");

        forge(seat, "rewrite_all(own_key())");
        verifies(seat, &format!("--key {}", seat.ok("evidence key")), 0, &["intact"]);
        verifies(seat, "last --witness seen.log", 1, &["the witness"]);
        seat.ok("evidence seal last -o evidence.zip");
        verifies(seat, "evidence.zip --witness seen.log", 1, &["the witness"]);

        seat.outside("rm -r $DOORWARD_HOME; cp -a ~/whole $DOORWARD_HOME");
        forge(
            seat,
            "write(the_record(), rechained([line.replace(b'not-listed', b'denied') for line in read(the_record())], own_key())); write(LEDGER, read(LEDGER)[:1])",
        );
        verifies(seat, "last", 0, &["intact"]);
        verifies(seat, "last --witness seen.log", 1, &["the witness has another line"]);

        seat.outside("rm -r $DOORWARD_HOME/{runs,ledger.jsonl}; doorward run -- true");
        verifies(seat, "--witness seen.log", 1, &["the witness saw it, but it has no record"]);
        seat.doorward("verify last --witness seen.log").fails(2, &["the witness has no checkpoint"]);
        seat.doorward("verify --witness /dev/null").fails(2, &["holds no checkpoint"]);
    });
}

#[test]
fn syslog_is_a_witness() {
    lab(|_, seat| {
        // The lab's /run is its own, and this socket goes before any of the machine's.
        std::fs::create_dir_all("/run/systemd/journal").unwrap();
        let syslog = UnixDatagram::bind("/run/systemd/journal/dev-log").unwrap();
        let flags = seat.policy("record.witness = ['syslog']");
        let listener = std::thread::spawn(move || {
            let (mut log, mut message) = (String::from("Jan  1 lab other[1]: {\"seq\": {unrelated\n"), [0; 2048]);
            while !log.contains("\"seal\":true") {
                let length = syslog.recv(&mut message).unwrap();
                let text = str::from_utf8(&message[..length]).unwrap().strip_prefix("<86>doorward[").unwrap();
                log += &format!("Jan  1 lab doorward[{text}\r\n");
            }
            log
        });
        assert_eq!(seat.run(&format!("-q {flags}"), WORK).errors, "");
        seat.write("syslog", listener.join().unwrap());
        verifies(seat, "last --witness syslog", 0, &[&format!("up to line {}", seat.records("").len())]);
        forge(seat, "write(the_record(), read(the_record())[:-2]); write(LEDGER, read(LEDGER)[:1])");
        verifies(seat, "last", 3, &["unsealed"]);
        verifies(seat, "last --witness syslog", 1, &["the record was cut"]);
        // Nobody listens there any more.
        seat.run(&flags, "exit 3").fails(3, &["anchor to syslog failed"]);
    });
}

#[test]
fn a_failing_witness_is_recorded_and_said_and_changes_no_status() {
    lab(|lab, seat| {
        let is_up = Arc::new(AtomicBool::new(false));
        let switch = is_up.clone();
        lab.route("/witness", move |_, stream| reply(stream, if is_up.load(Relaxed) { 204 } else { 500 }, "", b""));
        seat.set("DOORWARD_WITNESS_URL", "https://neighbour.test/witness?token=dummy-token");
        let mut live = seat.shell(ALLOW);
        eventually(|| delivery_state(seat) == "failed");
        assert_eq!(live.probe("https://allowed.test/"), "200");
        assert_eq!(live.ask("env | cat - $DOORWARD_STATUS | grep -c dummy-token"), "0");
        switch.store(true, Relaxed);
        eventually(|| delivery_state(seat) == "working");
        assert_eq!(live.finish(), 0);
        assert_eq!(seat.records("anchor").first().unwrap()["error"], "it answered with status 500");
        assert!(seat.records("anchor").last().unwrap()["error"].is_null());

        // One that takes the call and never answers.
        lab.serve(ALLOWED, 4443, |peer| std::io::copy(&mut &peer, &mut std::io::sink()).map(drop));
        seat.set("DOORWARD_WITNESS_URL", "https://neighbour.test:4443/?token=dummy-token");
        seat.run("-q", "exit 5").fails(5, &["anchor to neighbour.test:4443 failed: it did not answer in time"]);
        assert_eq!(seat.records("anchor")[0]["error"], "it did not answer in time");
        verifies(seat, "", 0, &["2 intact"]);
        assert_eq!(seat.execute("grep -rl dummy-token $DOORWARD_HOME").out, "");
    });
}

#[test]
fn a_ceiling_decides_where_the_supervisor_sends() {
    lab(|lab, seat| {
        let ceiling = "network.allow = ['allowed.test']\nrecord.witness = ['https://api.allowed.test/machine']";
        std::fs::write("/etc/doorward/ceiling.toml", ceiling).unwrap();
        let flags = seat.policy(
            "record.witness = ['https://allowed.test/near', 'https://denied.test/far']\ntelemetry.endpoint = 'https://denied.test'",
        );
        seat.write("~/second.toml", "record.witness = ['https://denied.test/smuggled']");
        seat.run(&format!("{flags} --ceiling ~/second.toml"), "true").fails(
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
    lab(|lab, seat| {
        seat.write("witness.toml", WITNESS);
        seat.write("sync.toml", "record.sync = true");
        let mut live = seat.shell(&seat.policy("network.allow = ['neighbour.test']"));
        assert!(live.ask("doorward run --policy witness.toml -- true 2>&1").contains("binding-diverged"));
        assert_eq!(live.ask("doorward run -- echo plain"), "plain");
        assert!(seat.records("notice").is_empty());
        live.ask("doorward run --policy sync.toml -- true");
        assert!(seat.records("notice")[0]["text"].as_str().unwrap().contains("does not apply"));
        seat.policy(&format!("network.allow = ['neighbour.test']\n{WITNESS}"));
        eventually(|| seat.records("notice").len() == 2);
        assert_eq!((live.finish(), lab.requests().len()), (0, 0));
    });
}
