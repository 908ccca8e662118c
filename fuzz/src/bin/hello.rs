//! A client's first bytes, as a hello of TLS or HTTP.

#![no_main]

use proxy::fuzzing::hello;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(hello(&fuzz::pieces(bytes)), hello(&[bytes]), "a hello depends on how it is cut");
});
