//! A file as a policy, and as another tool's settings.

#![no_main]

use policy::Document;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(imported) = policy::import(bytes) {
        reads_back(&imported.document, &imported.document.to_toml());
    }
    if let Ok(policy::Loaded { document, .. }) = policy::load("fuzz", bytes) {
        reads_back(&document, &document.to_toml());
        reads_back(&document, &serde_json::to_string(&document.normal()).unwrap().replace('\u{a0}', "\\u00a0"));
        fuzz::compile(document);
    }
});

fn reads_back(document: &Document, text: &str) {
    match policy::load("written", text.as_bytes()) {
        Ok(loaded) => assert_eq!(loaded.document.digest(), document.digest(), "it changed by being written:\n{text}"),
        Err(problems) => panic!("what was written does not load:\n{problems}"),
    }
}
