//! The one client for doorward's own calls, and the certificate authorities that this machine trusts. Nothing of a
//! run passes through here.

#![forbid(unsafe_code)]

pub mod authorities;
mod client;
mod error;
pub mod npmrc;
mod system_bundles;

pub use client::{AddressCheck, Answer, CertificateDer, Client, Endpoint, agent, authorities_in, config, tls_trusting};
pub use error::{CallError, TrustError, UrlError};
