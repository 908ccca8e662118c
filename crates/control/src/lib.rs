//! A run's life: its start, changes of policy, live rules, halts, expiry, the kill switch and its seal.
//!
//! The supervisor and the daemon drive the same [`Controller`]. They differ in what they can do to the run's client
//! (a [`Backend`]), and in where they keep its state (a [`StateStore`]). [`remote`] is what another process does to
//! live runs, through their control sockets.

#![forbid(unsafe_code)]

mod backend;
mod controller;
mod error;
mod grants;
mod kill_switch;
pub mod posture;
pub mod remote;
mod socket;
mod start;
#[cfg(test)]
mod tests;
mod thread_per_client;

pub use backend::{Backend, ExternalClient};
pub use controller::Controller;
pub use error::ControlError;
pub use grants::{Grants, LiveGrant, Moment};
pub use socket::{ControlSocket, LiveStatus, Peer, PeerError, Request, Response, StateStore, answer};
pub use start::{Started, start};
pub use thread_per_client::ThreadPerClient;
