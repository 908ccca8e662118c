//! The keys and the witness that records are verified against.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde::Deserialize;

use crate::PublicKey;
use crate::chain::is_signed;

pub struct Verifier {
    /// If there are any, nothing may be signed by another key.
    pub given: Vec<PublicKey>,
    /// The key that this user signs with, and then those before it.
    pub own: Vec<PublicKey>,
    pub witness: Option<Witness>,
    /// Is told of each further number of bytes that were read.
    pub progress: Box<dyn Fn(u64) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
#[error("signed by {0}, which is not the key that was given")]
pub(crate) struct UnexpectedKey(PublicKey);

impl Default for Verifier {
    fn default() -> Self {
        Self { given: Vec::new(), own: Vec::new(), witness: None, progress: Box::new(|_| ()) }
    }
}

impl Verifier {
    pub(super) fn trusts(&self, key: &PublicKey) -> bool {
        if self.given.is_empty() { &self.own } else { &self.given }.contains(key)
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

const MAX_CHECKPOINT: u64 = 4096;

#[derive(Default)]
pub struct Witness {
    pub(super) runs: BTreeMap<String, Vec<Witnessed>>,
}

#[derive(Deserialize)]
pub(super) struct Witnessed {
    pub seq: u64,
    run: String,
    kind: String,
    pub key: PublicKey,
    #[serde(skip)]
    pub line: Vec<u8>,
}

impl Witnessed {
    /// Anyone can write to a log, so a copy counts against a record only if its signature holds.
    pub(super) fn is_genuine(&self) -> bool {
        is_signed(&self.line, &self.key)
    }
}

impl Witness {
    /// Adds the checkpoints that stand anywhere in `log`, and returns how many there are.
    pub fn read(&mut self, mut log: impl BufRead) -> io::Result<usize> {
        let (mut text, mut count) = (Vec::new(), 0);
        // A checkpoint has no braces but its own.
        while (&mut log).take(MAX_CHECKPOINT).read_until(b'}', &mut text)? > 0 {
            text.drain(..memchr::memrchr(b'{', &text).unwrap_or(text.len()));
            if !text.ends_with(b"}") && (text.len() as u64) < MAX_CHECKPOINT {
                continue;
            }
            if let Some(copy) = serde_json::from_slice::<Witnessed>(&text).ok().filter(|copy| copy.kind == "checkpoint")
            {
                self.runs.entry(copy.run.clone()).or_default().push(Witnessed { line: text.clone(), ..copy });
                count += 1;
            }
            text.clear();
        }
        Ok(count)
    }
}
