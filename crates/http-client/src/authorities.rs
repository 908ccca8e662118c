//! The certificate authorities that this machine trusts, and how a run comes to trust its own too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub use crate::system_bundles::system_bundles;
use crate::system_bundles::with_distinct;

/// Variables that name a program's whole list of authorities.
pub const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
    "CODEX_CA_CERTIFICATE",
];

/// Names authorities that Node trusts beside its built-in ones.
pub const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

/// A run gets these only where the user has set them, or npm's settings name authorities.
pub const NPM_VARIABLES: &[&str] = &["npm_config_cafile", "NPM_CONFIG_CAFILE"];

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The system's bundle, and every file that the user's environment adds for some program.
pub fn trusted_files() -> Vec<PathBuf> {
    let named = BUNDLE_VARIABLES.iter().chain([&NODE_VARIABLE]).chain(NPM_VARIABLES).filter_map(|name| variable(name));
    with_distinct(system_bundles().into(), named.map(PathBuf::from))
}

/// Every authority that an origin's certificate may come from.
pub fn trusted() -> Vec<CertificateDer<'static>> {
    let load =
        |file: Option<&Path>, folder: Option<&Path>| rustls_native_certs::load_certs_from_paths(file, folder).certs;
    let folders = variable("SSL_CERT_DIR").unwrap_or_default();
    let in_folders = std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .flat_map(|folder| load(None, Some(&folder)));
    let for_npm = crate::npmrc::own_authorities().unwrap_or_default();
    let for_npm = CertificateDer::pem_slice_iter(for_npm.as_bytes()).flatten();
    trusted_files().iter().flat_map(|file| load(Some(file), None)).chain(in_folders).chain(for_npm).collect()
}

/// The cryptography of all of doorward's TLS.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc-rs would add 50 ms to every start")]
pub fn cryptography() -> Arc<CryptoProvider> {
    // The first is what a client proposes. rustls would begin with P-384, which costs both sides milliseconds.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}
