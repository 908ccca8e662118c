//! An edit of a record, and the lines of a forged one.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use fuzz::SCRATCH;
use fuzz::evidence::{MEMBERS, edited, forgers_key, forgers_signature, sha256};
use record::{Audit, Key, Reader, RecordSummary, Runs, State, Verifier};

const RUN: &str = "2345678abcde";

static KEY: LazyLock<Key> = LazyLock::new(|| Key::find_or_make(&SCRATCH).unwrap());

libfuzzer_sys::fuzz_target!(init: {
    assert!(is_intact(&MEMBERS[&b"record.jsonl"[..]]));
    assert!(is_intact(&forged(br#""kind":"run.start","format":1"#)));
}, |bytes: &[u8]| {
    // The seeds of a forgery begin with a field's name.
    if bytes.starts_with(b"\"") {
        return read(&forged(bytes));
    }
    let genuine = &MEMBERS[&b"record.jsonl"[..]];
    let record = edited(genuine, bytes);
    assert_eq!(is_intact(&record), record == *genuine, "a changed record verifies");
});

fn is_intact(record: &[u8]) -> bool {
    Verifier::default().records(record).unwrap().iter().all(|chain| chain.state() == State::Intact)
}

/// Each line of `fields` becomes a line of a sealed record.
fn forged(fields: &[u8]) -> Vec<u8> {
    let mut lines = Vec::from_iter(fields.split(|&byte| byte == b'\n').map(|fields| (fields, false)));
    lines.insert(1, (br#""kind":"checkpoint""#, true));
    lines.push((br#""kind":"checkpoint","seal":true"#, true));
    let (mut record, mut prev) = (Vec::new(), "0".repeat(64));
    for (seq, (fields, is_signed)) in lines.into_iter().enumerate() {
        let before = format!(r#"{{"seq":{seq},"time":"2026-01-01T00:00:00.000000Z","run":"{RUN}","#);
        let mut line = [before.as_bytes(), fields, format!(r#","prev":"{prev}""#).as_bytes()].concat();
        if is_signed {
            line.extend(format!(r#","key":"{}""#, forgers_key()).bytes());
            let signature = hex::encode(forgers_signature(&[b"doorward/1\n", &line[..]].concat()));
            line.extend(format!(r#","signature":"{signature}""#).bytes());
        }
        line.push(b'}');
        prev = sha256(&line);
        record.extend(line.into_iter().chain([b'\n']));
    }
    record
}

/// As the log, the console, a trace and an archive's report do.
fn read(lines: &[u8]) {
    let run = Runs::new(&SCRATCH).run(RUN.into());
    fs::create_dir_all(&run.folder).unwrap();
    fs::write(run.record(), lines).unwrap();
    if let Ok(contents) = RecordSummary::read(&run.record(), lines.len() as u64) {
        contents.report.markdown(&[]);
    }
    let (mut reader, mut trace) = (Reader::open(&run.record()).unwrap(), export::trace::Trace::new(RUN));
    while let Some(line) = reader.next_line().unwrap() {
        trace.add(&line);
    }
    let verified = Verifier::default().stored(&run).unwrap();
    let (state, audit) = (verified.state(), Audit { runs: vec![verified], ledger: None });
    if let Ok((archive, _)) = record::archive::seal_chains(&[run], &audit, &KEY, &SCRATCH.join("sealed.zip"), None) {
        assert_ne!(state, State::Broken, "a broken record was sealed");
        assert_eq!(archive.record.state(), state, "an archive says something else than its record");
    }
}
