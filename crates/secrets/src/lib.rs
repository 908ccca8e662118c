//! The credentials that doorward holds for a run, and the scanner that finds secrets in what the run sends.

#![forbid(unsafe_code)]

mod aws;
mod credential;
mod fetched;
mod header;
mod scan;
mod stored_secret;
mod token;
mod vault;

pub use aws::{ChunkSigner, PendingSignature, Unsignable};
pub use credential::{Credential, CredentialError, OnNewSecret, Renewal};
pub use fetched::oauth::{ClientAuthentication, OAuthClient};
pub use fetched::{FetchError, Token};
pub use header::basic_authorization;
pub use scan::fields::FieldMask;
pub use scan::scanner::Scanner;
pub use scan::stream::StreamScanner;
pub use token::{API_TOKEN, bearer_token, check_length, is_same_secret, secret_in};
pub use vault::{Scanners, Vault};
