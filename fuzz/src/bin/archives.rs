//! An edit of an archive, and a forged manifest for its members.

#![no_main]

use std::fs::{self, File};
use std::io::{Cursor, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use fuzz::evidence::{ARCHIVE, MEMBERS, edited, forgers_key, forgers_signature, members, sha256};
use record::{State, Verifier};
use serde_json::Value;
use zip::write::SimpleFileOptions;

const MANIFEST: &[u8] = b"manifest.dsse.json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

libfuzzer_sys::fuzz_target!(init: {
    assert!(is_intact(ARCHIVE) && is_intact(&forged(&genuine_statement())));
}, |edit: &[u8]| {
    let archive = edited(ARCHIVE, edit);
    assert!(!is_intact(&archive) || members(&archive) == *MEMBERS, "a changed archive verifies");

    let statement = edited(&genuine_statement(), edit);
    if is_intact(&forged(&statement)) {
        let statement = String::from_utf8_lossy(&statement);
        let is_listed = |(name, bytes): (&Vec<u8>, &Vec<u8>)| name == MANIFEST || statement.contains(&sha256(bytes));
        // A digest may be spelt with JSON's escapes.
        assert!(statement.contains('\\') || MEMBERS.iter().all(is_listed), "a member verifies without its digest");
    }
});

fn is_intact(archive: &[u8]) -> bool {
    let path = fuzz::SCRATCH.join("edited.zip");
    fs::write(&path, archive).unwrap();
    Verifier::default().archive(&File::open(path).unwrap()).record.state() == State::Intact
}

fn genuine_statement() -> Vec<u8> {
    let envelope: Value = serde_json::from_slice(&MEMBERS[MANIFEST]).unwrap();
    BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap()
}

fn forged(statement: &[u8]) -> Vec<u8> {
    let preamble = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), statement.len());
    let signature = BASE64_STANDARD.encode(forgers_signature(&[preamble.as_bytes(), statement].concat()));
    let signatures = format!(r#"[{{"keyid":"{}","sig":"{signature}"}}]"#, forgers_key());
    let payload = BASE64_STANDARD.encode(statement);
    let manifest = format!(r#"{{"payloadType":"{PAYLOAD_TYPE}","payload":"{payload}","signatures":{signatures}}}"#);

    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in MEMBERS.iter() {
        zip.start_file(str::from_utf8(name).unwrap(), stored).unwrap();
        zip.write_all(if name == MANIFEST { manifest.as_bytes() } else { bytes }).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
