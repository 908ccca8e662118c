//! The console: the pages on which a person watches, answers and stops runs. Its routes know nothing of who may use
//! them, so whoever serves them puts a [`Login`] in front. That gives each request the [`Source`] of its runs.

#![forbid(unsafe_code)]

mod actions;
mod background;
mod card;
mod changes;
mod chart;
mod derived;
mod display;
mod editor;
mod frame;
mod list;
mod local;
mod local_spending;
mod login;
mod measurements;
mod policy_file;
mod protection;
mod response;
mod review;
mod routes;
mod run_page;
mod source;
mod spending;
mod state;
mod stream;
mod tally;
mod transcript;
mod verification;

pub use axum::serve;
pub use login::{Login, SourceLookup};
pub use response::{ErrorPage, download};
pub use routes::console;
pub use source::{Action, Listed, Rights, RunView, Source, Spending};
