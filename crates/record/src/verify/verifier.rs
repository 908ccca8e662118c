//! The keys and the witness that records are verified against.

use super::witness::{Witness, Witnessed};
use crate::PublicKey;

pub struct Verifier {
    /// If there are any, nothing may be signed by another key.
    pub given: Vec<PublicKey>,
    /// The key that this user signs with.
    pub own: Option<PublicKey>,
    pub witness: Option<Witness>,
    /// Is told of each further number of bytes that were read.
    pub progress: Box<dyn Fn(u64) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
#[error("signed by {0}, which is not the key that was given")]
pub(crate) struct UnexpectedKey(PublicKey);

impl Default for Verifier {
    fn default() -> Self {
        Self { given: Vec::new(), own: None, witness: None, progress: Box::new(|_| ()) }
    }
}

impl Verifier {
    pub(super) fn trusts(&self, key: &PublicKey) -> bool {
        if self.given.is_empty() { self.own == Some(*key) } else { self.given.contains(key) }
    }

    pub(crate) fn accepts(&self, key: &PublicKey) -> Result<(), UnexpectedKey> {
        match self.given.is_empty() || self.given.contains(key) {
            true => Ok(()),
            false => Err(UnexpectedKey(*key)),
        }
    }

    /// The witness's copies of a run's checkpoints, the first one last.
    pub(super) fn witnessed(&self, run: &str) -> Vec<&Witnessed> {
        let copies = self.witness.iter().filter_map(|witness| witness.runs.get(run)).flatten();
        let mut copies = Vec::from_iter(copies.filter(|copy| self.accepts(&copy.key).is_ok()));
        copies.sort_by_key(|copy| std::cmp::Reverse(copy.seq));
        copies
    }
}
