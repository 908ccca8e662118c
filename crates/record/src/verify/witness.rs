//! A witness's copy of the checkpoints, picked out of whatever log it keeps them in.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde::Deserialize;

use crate::PublicKey;
use crate::chain::is_signed;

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
