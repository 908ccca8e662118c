//! The credentials that doorward holds for a run, and the scanner that finds secrets in what the run sends.

#![forbid(unsafe_code)]

mod credential;
mod header;
mod scan;
mod stored_secret;
mod token;
mod vault;

pub use credential::{Credential, CredentialError, OnNewSecret, Renewal};
pub use header::basic_authorization;
pub use scan::scanner::Scanner;
pub use scan::stream::StreamScanner;
pub use token::{API_TOKEN, bearer_token, check_length, is_same_secret, secret_in};
pub use vault::{Scanners, Vault};
