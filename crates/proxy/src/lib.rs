//! The egress proxy, which is the only way out of a run. To follow one connection, read a way in (`transparent` or
//! `proxy_door`), then `connection`, and from there `relay` or `http`. The verdict is the enforcer's, and the `Pass`
//! that it gives records the end when it is dropped.

#![forbid(unsafe_code)]

mod acceptor;
mod address_map;
mod admission;
mod bursts;
mod client;
mod connection;
mod dial;
mod dns;
mod door;
mod explain;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod greeting;
mod handshake;
mod hello;
mod http;
mod http_proxy;
mod localhost;
mod protocol;
mod proxy_door;
mod relay;
mod search_domains;
mod socks5;
mod stop;
mod tls;
mod transparent;
mod worker;

pub use admission::{Admission, Authenticator, Login, PendingHandshakes, ProxyListener};
pub use door::Door;
pub use localhost::joined_ports;
pub use protocol::Protocol;
pub use proxy_door::Listener;
pub use tls::authority::Authority;
pub use tls::server::TlsServer;
pub use worker::{Worker, run_and_wait};
