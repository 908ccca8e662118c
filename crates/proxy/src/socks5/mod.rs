//! The SOCKS5 door: RFC 1928, with the passwords of RFC 1929. It takes only `CONNECT`.

pub(crate) mod handshake;
pub(crate) mod reply;
