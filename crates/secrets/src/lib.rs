//! The credentials that doorward holds for a run, and the scanner that finds secrets in what the run sends.

#![forbid(unsafe_code)]

mod scan;
mod token;
mod vault;

pub use scan::{Scanner, StreamScanner};
pub use token::{API_TOKEN, bearer_token, check_length, is_same_secret};
pub use vault::{Scanners, Vault, basic_authorization};
