//! The files in which the system keeps all its certificate authorities.

use std::path::PathBuf;
use std::sync::OnceLock;

const PLACES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// `files`, and after them where each of `paths` leads, if that is a further file.
pub(crate) fn with_distinct(mut files: Vec<PathBuf>, paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut given = files.clone();
    for path in paths {
        if !given.contains(&path) {
            files.extend(
                path.is_file().then(|| path.canonicalize().ok()).flatten().filter(|file| !files.contains(file)),
            );
            given.push(path);
        }
    }
    files
}

pub fn system_bundles() -> &'static [PathBuf] {
    static FOUND: OnceLock<Vec<PathBuf>> = OnceLock::new();
    FOUND.get_or_init(|| with_distinct(Vec::new(), PLACES.iter().map(PathBuf::from)))
}
