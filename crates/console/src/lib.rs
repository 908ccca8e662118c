//! The console: the pages on which a person watches, answers and stops runs. Its routes know nothing of who may use
//! them, so whoever serves them puts a [`Login`] in front.

#![forbid(unsafe_code)]

mod actions;
mod assets;
mod background;
mod backwards;
mod chart;
mod display;
mod download;
mod editor;
mod frame;
mod login;
mod pages;
mod policy_file;
mod protection;
mod questions;
mod response;
mod review;
mod routes;
mod runs;
mod state;
mod stream;
mod tally;
mod verification;

pub use axum::serve;
pub use download::download;
pub use login::Login;
pub use routes::{console, console_of_daemon};
