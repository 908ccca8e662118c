//! The key of Signature Version 4 for one day, region and service.

use ring::digest::{SHA256, digest};
use ring::hmac;

pub(super) const ALGORITHM: &str = "AWS4-HMAC-SHA256";

#[derive(Clone)]
pub(super) struct Signer {
    key: hmac::Key,
    time: String,
    pub scope: String,
}

impl Signer {
    pub(super) fn new(secret: &str, time: &str, scope: &str) -> Self {
        let key_of = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let first = key_of(format!("AWS4{secret}").as_bytes());
        let key = scope.split('/').fold(first, |key, part| key_of(hmac::sign(&key, part.as_bytes()).as_ref()));
        Self { key, time: time.into(), scope: scope.into() }
    }

    /// `kind` follows the algorithm's name.
    pub(super) fn sign(&self, kind: &str, lines: &[&str]) -> String {
        let text = format!("{ALGORITHM}{kind}\n{}\n{}\n{}", self.time, self.scope, lines.join("\n"));
        hex::encode(hmac::sign(&self.key, text.as_bytes()))
    }
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
