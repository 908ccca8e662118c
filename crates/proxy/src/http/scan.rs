//! Scans a stream that leaves the run, and does what the policy says with each finding.

use bytes::Bytes;
use enforce::{Refusal, RequestPass};
use policy::{OnFound, SecretActions};
use secrets::StreamScanner;
use std::sync::Arc;
use std::time::Duration;

pub(super) struct Scan {
    pub request: Arc<RequestPass>,
    sieve: StreamScanner,
    place: &'static str,
    /// Then nothing needs to be held back.
    only_reports: bool,
    /// Each detector is recorded once for a stream, however much of it there is.
    recorded: Vec<(Arc<str>, OnFound)>,
}

impl Scan {
    pub(super) fn new(request: &Arc<RequestPass>, place: &'static str, actions: SecretActions) -> Self {
        Self {
            request: request.clone(),
            sieve: StreamScanner::with_actions(request.scanner(), actions),
            place,
            only_reports: actions == SecretActions::always(OnFound::Report),
            recorded: Vec::new(),
        }
    }

    /// What may go on now.
    pub(super) fn push(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        let sifted = self.step(|sieve, found| sieve.push(&chunk, found))?;
        Ok(if self.only_reports { chunk } else { sifted })
    }

    /// What was held back. With `finish`, what comes next is unrelated.
    pub(super) fn flush(&mut self, finish: bool) -> Result<Bytes, Refusal> {
        let sifted = self.step(if finish { StreamScanner::finish } else { StreamScanner::flush })?;
        Ok(if self.only_reports { Bytes::new() } else { sifted })
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.sieve.timeout()
    }

    fn step(
        &mut self,
        step: impl FnOnce(&mut StreamScanner, &mut Vec<(Arc<str>, OnFound)>) -> Vec<u8>,
    ) -> Result<Bytes, Refusal> {
        let mut found = Vec::new();
        let sifted = step(&mut self.sieve, &mut found);
        // Where one finding refuses the rest, no other may be recorded as sent.
        found.sort_by_key(|(_, action)| *action != OnFound::Deny);
        for finding in found {
            if !self.recorded.contains(&finding) {
                self.request.found(&finding.0, self.place, finding.1)?;
                self.recorded.push(finding);
            }
        }
        Ok(sifted.into())
    }
}
