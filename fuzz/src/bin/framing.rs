//! A client's bytes as HTTP/1 requests, and as WebSocket frames.

#![no_main]

use std::sync::{Arc, LazyLock};

use proxy::fuzzing::{masked_frames, plain_heads, whole_messages};
use secrets::Scanner;

static SCANNER: LazyLock<Arc<Scanner>> =
    LazyLock::new(|| Arc::new(Scanner::knowing([("known".into(), "a-dummy-secret-of-the-fuzzer".into())])));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (whole, pieces) = ([bytes], fuzz::pieces(bytes));
    assert_eq!(plain_heads(&pieces), plain_heads(&whole), "framing depends on how it is cut");

    assert_eq!(whole_messages(&pieces).ok(), whole_messages(&whole).ok(), "messages depend on how they are cut");

    let (cut, uncut) = (masked_frames(&pieces, &SCANNER).ok(), masked_frames(&whole, &SCANNER).ok());
    assert_eq!(cut.is_some(), uncut.is_some(), "a frame's soundness depends on how it is cut");
    if let Some((cut, uncut)) = cut.zip(uncut) {
        assert!(uncut.len() <= bytes.len(), "frames grew");
        assert!(cut.starts_with(&uncut) || uncut.starts_with(&cut), "masking depends on how frames are cut");
    }
});
