//! Scans a stream that leaves the run, and does what the policy says with each finding.

use bytes::Bytes;
use policy::OnFound;
use std::sync::Arc;
use std::time::Duration;
use warden::{Refusal, RequestPass, Sieve};

pub(super) struct Scan {
    pub request: Arc<RequestPass>,
    sieve: Sieve,
    place: &'static str,
    pub action: OnFound,
    /// Each detector is recorded once for a stream, however much of it there is.
    recorded: Vec<Arc<str>>,
}

impl Scan {
    pub(super) fn new(request: &Arc<RequestPass>, place: &'static str) -> Self {
        Self {
            request: request.clone(),
            sieve: request.outgoing_sieve(),
            place,
            action: request.on_found(),
            recorded: Vec::new(),
        }
    }

    /// What may go on now.
    pub(super) fn push(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        let sifted = self.step(|sieve, found| sieve.push(&chunk, found))?;
        Ok(if self.action == OnFound::Report { chunk } else { sifted })
    }

    /// What was held back. With `finish`, what comes next is unrelated.
    pub(super) fn flush(&mut self, finish: bool) -> Result<Bytes, Refusal> {
        let sifted = self.step(if finish { Sieve::finish } else { Sieve::flush })?;
        Ok(if self.action == OnFound::Report { Bytes::new() } else { sifted })
    }

    pub(super) fn patience(&self) -> Option<Duration> {
        self.sieve.patience()
    }

    fn step(&mut self, step: impl FnOnce(&mut Sieve, &mut Vec<Arc<str>>) -> Vec<u8>) -> Result<Bytes, Refusal> {
        let mut found = Vec::new();
        let sifted = step(&mut self.sieve, &mut found);
        for detector in found {
            if !self.recorded.contains(&detector) {
                self.request.found(&detector, self.place, self.action)?;
                self.recorded.push(detector);
            }
        }
        Ok(sifted.into())
    }
}
