//! A client's bytes at the HTTP door.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::doors::shake_hands(proxy::Protocol::Http, bytes));
