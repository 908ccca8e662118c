//! A live run's control socket, in a folder that only its user can open and that no run can see. A request and its
//! answer are one line of JSON each.

mod client;
mod dispatch;
mod protocol;
mod server;
mod supervisor_lock;

pub use client::{Peer, PeerError};
pub use dispatch::{StateStore, answer};
pub use protocol::{LiveStatus, Request, Response};
pub use server::ControlSocket;
