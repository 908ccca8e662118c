//! `doorward serve`: the doors for clients that something else confines, each with a policy of its own.
//!
//! A client comes in at `doors`, `client_authentication` finds its run, and that run's `chain` has its controller and
//! its record. From there on it goes the way of any run's connection. `api` changes the database's `tables`, and
//! `following` and `reconcile` put in force what any node has changed there.

#![forbid(unsafe_code)]

mod api;
mod client_authentication;
mod control_socket;
mod doors;
mod ending;
mod entry;
mod expiry;
mod failure;
mod following;
mod halting;
mod listen;
mod log;
mod metrics;
mod node;
mod push;
mod questions;
mod reconcile;
mod serve;
mod settings;
mod signing_key;
mod status;
mod tables;
mod timing;
mod upkeep;

pub use listen::Address;
pub use serve::{Options, serve_doors};
