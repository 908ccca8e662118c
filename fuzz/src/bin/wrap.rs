//! A file as an agent's MCP settings.

#![no_main]

use std::collections::BTreeSet;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let places = config::Places::find().unwrap();
    let wrap = |text: &str| {
        let (declared, probe) = (BTreeSet::new(), &mut |_: &str, _: &[String]| mcp::Probed::PrivateAddress);
        mcp::wrap(
            text,
            &mut mcp::Wrapping { program: "doorward", declared, places: &places, is_of_project: true, probe },
        )
    };
    if let Ok(wrapped) = wrap(text) {
        assert_eq!(wrap(&wrapped.text).unwrap().changed, [""; 0], "a server is wrapped twice");
        let unwrapped = mcp::unwrap(&wrapped.text).unwrap().changed;
        assert!(wrapped.changed.iter().all(|server| unwrapped.contains(server)), "a server stays wrapped");
    }
});
