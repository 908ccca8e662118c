//! The digest of a policy's normal form.

use std::fmt;

use serde::{Deserialize, Serialize};

/// `sha256:` and the hex SHA-256 of a value as canonical JSON (RFC 8785).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(String);

impl Digest {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let canonical = serde_json_canonicalizer::to_vec(value).expect("documents have only text keys and no floats");
        Self(format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, &canonical))))
    }

    /// Stands for a policy that does not load. No document has it, since each has a version.
    pub fn of_broken_policy() -> Self {
        Self::of(&serde_json::json!({ "invalid": true }))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
