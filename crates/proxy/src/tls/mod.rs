//! TLS on both sides of an inspected connection.

pub(crate) mod authority;
pub(crate) mod client;
pub(crate) mod server;
