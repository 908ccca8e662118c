//! The console: pages on which a person watches runs, answers them and stops them. Its routes know
//! nothing of who may use them, so whoever serves them puts a [`Login`] in front.

#![forbid(unsafe_code)]

mod assets;
mod console;
mod login;

pub use axum::serve;
pub use console::console;
pub use login::Login;
