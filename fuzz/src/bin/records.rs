//! Records and archives. No fuzzer finds a signature, so the input is read as an edit of a genuine
//! one: three bytes say where, one how much is cut out, and the rest is put in.

#![no_main]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::sync::LazyLock;

use record::{Audit, Contents, Key, Reader, Runs, State, Verified, Verifier};

const ARCHIVE: &[u8] = include_bytes!("../../../crates/doorward/tests/fixtures/format-1/evidence.zip");

static MEMBERS: LazyLock<BTreeMap<Vec<u8>, Vec<u8>>> = LazyLock::new(|| members(ARCHIVE));
static KEY: LazyLock<Key> = LazyLock::new(|| Key::find_or_make(&fuzz::SCRATCH).unwrap());

libfuzzer_sys::fuzz_target!(init: {
    assert!(is_intact_record(&MEMBERS[&b"record.jsonl"[..]]) && is_intact_archive(ARCHIVE));
}, |edit: &[u8]| {
    let genuine = &MEMBERS[&b"record.jsonl"[..]];
    let record = edited(genuine, edit);
    assert_eq!(is_intact_record(&record), record == *genuine, "a changed record verifies");
    let archive = edited(ARCHIVE, edit);
    assert!(!is_intact_archive(&archive) || members(&archive) == *MEMBERS, "a changed archive verifies");
    read_unverified(edit);
});

fn edited(genuine: &[u8], edit: &[u8]) -> Vec<u8> {
    let [high, middle, low, cut, put @ ..] = edit else { return genuine.into() };
    let from = u32::from_be_bytes([0, *high, *middle, *low]) as usize % (genuine.len() + 1);
    [&genuine[..from], put, genuine.get(from + usize::from(*cut)..).unwrap_or_default()].concat()
}

fn is_intact_record(record: &[u8]) -> bool {
    Verifier::default().records(record).unwrap().iter().all(|chain| chain.state() == State::Intact)
}

fn is_intact_archive(archive: &[u8]) -> bool {
    let path = fuzz::SCRATCH.join("edited.zip");
    fs::write(&path, archive).unwrap();
    Verifier::default().archive(&File::open(path).unwrap()).record.state() == State::Intact
}

fn members(archive: &[u8]) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut zip = zip::ZipArchive::new(Cursor::new(archive)).unwrap();
    let indices = 0..zip.len();
    let member = |index| {
        let (mut member, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        (member.name_raw().to_vec(), bytes)
    };
    indices.map(member).collect()
}

/// The log, the console and the report read lines that anyone may have written, and signed.
fn read_unverified(lines: &[u8]) {
    let run = Runs::new(&fuzz::SCRATCH).run("fuzz".into());
    fs::create_dir_all(&run.folder).unwrap();
    fs::write(run.record(), lines).unwrap();
    if let Ok(contents) = Contents::read(&run.record(), lines.len() as u64) {
        contents.markdown(&[]);
    }
    let (mut reader, mut trace) = (Reader::open(&run.record()).unwrap(), record::trace::Trace::new("fuzz"));
    while let Some(line) = reader.next_line().unwrap() {
        trace.add(&line);
    }
    let mut vouched = Verified::default();
    (vouched.run, vouched.bytes) = (run.id.clone(), lines.len() as u64);
    let audit = Audit { runs: vec![vouched], ledger: None };
    let sealed = record::archive::seal_chains(&[run], &audit, &KEY, &fuzz::SCRATCH.join("sealed.zip"), None);
    assert!(sealed.is_err(), "lines without a signature were sealed");
}
