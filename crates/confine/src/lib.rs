//! The rungs that confine a command. This is the only crate that knows the operating system, and
//! `sys` is its only module with `unsafe`.

mod controls;
mod error;
mod filter;
mod job;
mod netns;
mod plan;
mod restrict;
mod sockets;
#[allow(unsafe_code)]
mod sys;
mod user;

pub use controls::{Control, Kernel};
pub use error::Error;
pub use job::{Exit, raise_descriptor_limit};
pub use netns::{Inside, Line, Listeners, Notice, Sandbox, is_confined_peer, serve_each, stop_serving};
pub use plan::{Access, INSIDE, Launch, Mount, folder_of_this_run};
pub use sockets::delay_acknowledgements;
pub use user::User;
