//! The one way through HTTP. `server` or `forward` reads a client's requests, `exchange` has each one decided and
//! shown to the observers, and `upstream` sends it.

mod body;
mod codec;
mod exchange;
pub(crate) mod forward;
mod frame;
pub(crate) mod framing;
mod git;
mod graphql;
mod login_refresh;
pub(crate) mod mask;
pub(crate) mod messages;
mod meter;
mod model;
mod model_socket;
mod monitored;
mod observer;
mod outbox;
mod raw_target;
mod request_body;
mod scan;
pub(crate) mod server;
pub(crate) mod session;
mod signing;
pub(crate) mod upstream;
pub(crate) mod websocket;

/// For a head in either direction. Bodies stream through buffers of the same size.
pub(super) const MAX_HEAD: usize = 256 * 1024;
pub(crate) const MAX_HEADERS: usize = 100;
pub(super) const MAX_STREAMS: u32 = 256;
pub(super) const WINDOW: u32 = 1 << 20;
