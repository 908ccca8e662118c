//! A file as an agent's MCP settings.

#![no_main]

use std::collections::BTreeSet;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let wrap = |text: &str| mcp::wrap(text, "doorward", &BTreeSet::new());
    if let Ok(wrapped) = wrap(text) {
        assert_eq!(wrap(&wrapped.text).unwrap().changed, [""; 0], "a server is wrapped twice");
        let unwrapped = mcp::unwrap(&wrapped.text).unwrap().changed;
        assert!(wrapped.changed.iter().all(|server| unwrapped.contains(server)), "a server stays wrapped");
    }
});
