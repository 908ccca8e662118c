//! A file as a policy.

#![no_main]

use fuzz::documents::{compile, reads_back};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(policy::Loaded { document, .. }) = policy::load("fuzz", bytes) {
        reads_back(&document, &document.to_toml());
        reads_back(&document, &serde_json::to_string(&document.normal()).unwrap());
        compile(document);
    }
});
