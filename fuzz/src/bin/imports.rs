//! A file as another tool's settings.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(policy::Imported { document, .. }) = policy::import(bytes) {
        fuzz::documents::reads_back(&document, &document.to_toml());
    }
});
