//! `doorward serve`: the doors for clients that something else confines, each with a policy of its own.
//!
//! A client comes in at `doors`, `client_authentication` finds its run, and that run's `chain` has its controller and
//! its record. From there on it goes the way of any run's connection. `api` changes the database's `tables`, and
//! `following` and `reconcile` put in force what any node has changed there.

#![forbid(unsafe_code)]

mod access;
mod api;
mod caller;
mod client_authentication;
mod client_setup;
mod console_cache;
mod console_source;
mod control_socket;
mod doors;
mod ending;
mod entry;
mod evidence;
mod expiry;
mod failure;
mod feed;
mod following;
mod halting;
mod key_rotation;
mod keys;
mod listen;
mod log;
mod metrics;
mod names;
mod node;
mod oidc;
mod operator_log;
mod push;
mod questions;
mod reconcile;
mod retention;
mod selection;
mod serve;
mod settings;
mod shares;
mod status;
mod tables;
mod timing;
mod tokens;
mod upkeep;

pub use failure::Failure;
pub use listen::Address;
pub use serve::{Options, serve_doors};
pub use tables::{Role, Token};
pub use tokens::{NewToken, Tokens};
