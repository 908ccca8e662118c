//! The one way through HTTP. `server` or `forward` reads a client's requests, `exchange` has each one decided and
//! shown to the observers, and `upstream` sends it.

mod body;
mod codec;
mod exchange;
pub(crate) mod forward;
pub(crate) mod framing;
mod graphql;
pub(crate) mod limits;
pub(crate) mod mask;
mod meter;
mod monitored;
mod observer;
mod request_body;
mod scan;
pub(crate) mod server;
pub(crate) mod session;
pub(crate) mod upstream;
pub(crate) mod websocket;
