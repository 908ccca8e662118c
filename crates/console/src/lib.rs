//! The console: the pages on which a person watches, answers and stops runs. Its routes know nothing of who may use
//! them, so whoever serves them puts a [`Login`] in front.

#![forbid(unsafe_code)]

mod actions;
mod assets;
mod backwards;
mod chart;
mod download;
mod editor;
mod evidence;
mod fleet;
mod frame;
mod inbox;
mod login;
mod pages;
mod problem;
mod protection;
mod review;
mod routes;
mod slow;
mod stream;
mod tally;
mod words;

pub use axum::serve;
pub use download::download;
pub use login::Login;
use problem::Problem;
use routes::{Answer, Console, Shared, blocking, html};
pub use routes::{console, console_of_daemon};
use sandbox::lock;
