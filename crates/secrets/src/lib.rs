//! The credentials that doorward holds for a run, and the scanner that finds secrets in what the run sends.

#![forbid(unsafe_code)]

mod aws;
mod aws_keys;
mod credential;
mod error;
mod fetched;
mod header;
mod rotated;
mod rsa_key;
mod scan;
mod stored_secret;
mod token;
mod vault;

pub use aws::{ChunkSigner, PendingSignature};
pub use credential::{Credential, OnNewSecret, Renewal};
pub use error::{CredentialError, FetchError, Unsignable};
pub use fetched::oauth::{ClientAuthentication, OAuthClient, Token};
pub use scan::fields::FieldMask;
pub use scan::scanner::Scanner;
pub use scan::stream::StreamScanner;
pub use token::{API_TOKEN, basic_authorization, bearer_token, check_length, is_same_secret, secret_in};
pub use vault::{Scanners, Vault};
