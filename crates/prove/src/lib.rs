//! The sealed lab in which doorward's claims are tried: a network with its own resolver, authority
//! and origins, which witness what arrives. It needs no root, and nothing leaves it.

#![forbid(unsafe_code)]
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    clippy::print_stderr,
    reason = "a lab that cannot be built must fail its trial"
)]

mod lab;

pub use lab::{ALLOWED, ALLOWED_V6, BLACK_HOLE, DENIED, INTRANET, MACHINE, PROXY, RESOLVER};
pub use lab::{Done, Lab, Live, PROBE, Request, Seat, Stream, eventually, reply};
