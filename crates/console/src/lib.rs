//! The console: the pages on which a person watches, answers and stops runs. Its routes know nothing of who may use
//! them, so whoever serves them puts a [`Login`] in front.

#![forbid(unsafe_code)]

mod actions;
mod background;
mod chart;
mod display;
mod editor;
mod frame;
mod login;
mod pages;
mod policy_file;
mod protection;
mod response;
mod review;
mod routes;
mod runs;
mod state;
mod stream;
mod tally;
mod verification;

pub use axum::serve;
pub use login::Login;
pub use response::download;
pub use routes::{console, console_of_daemon};
