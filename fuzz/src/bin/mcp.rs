//! Bytes as an MCP message, and as a stream of server-sent events.

#![no_main]

use mcp::fuzzing::{events, header_at_odds, message};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for path in [None, Some(&["result", "tools"][..]), Some(&["params", "_meta"][..])] {
        let Some((text, value)) = message(bytes, path.map(|path| (path, "set".into()))) else { break };
        assert!(!text.contains(['\n', '\r']), "a message goes on in two lines");
        let sent = message(text.as_bytes(), None).map(|(_, value)| value);
        assert_eq!(sent, Some(value), "what goes on is not what was judged: {text}");
    }
    assert_eq!(header_at_odds(bytes), None, "the guard would refuse headers that it wrote");

    let whole = events(&[bytes]);
    assert_eq!(events(&fuzz::pieces(bytes)), whole, "events depend on how they are cut");
    for (_, other_lines) in whole {
        let sent = events(&[other_lines.as_bytes(), b"\n"]);
        assert!(sent.iter().all(|(data, _)| data.is_empty()), "data passes unread: {other_lines:?}");
    }
});
