//! The server's side: a process on a socket, or a URL behind the run's door.

mod endpoint;
pub(crate) mod events;
mod exchange;
mod local;
mod monitor;
mod remote;
mod transport;

pub(crate) use events::is_event_stream;
pub use transport::Server;
pub(crate) use transport::Transport;
