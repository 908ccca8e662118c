//! A client's bytes at the SOCKS5 door.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::doors::shake_hands(proxy::Protocol::Socks5, bytes));
