//! Scans a stream that leaves the run, and does what the policy says with each finding.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use enforce::{Refusal, RequestPass};
use policy::{OnFound, SecretActions};
use secrets::{Scanner, StreamScanner};

use crate::http::observer::MessageFilter;

pub(in crate::http) struct StreamScan {
    pub request: Arc<RequestPass>,
    stream: StreamScanner,
    place: &'static str,
    /// Then nothing needs to be held back.
    only_reports: bool,
    /// Each detector is recorded once for a stream, however much of it there is.
    recorded: Vec<(Arc<str>, OnFound)>,
}

impl StreamScan {
    pub(super) fn new(request: &Arc<RequestPass>, place: &'static str, actions: SecretActions) -> Self {
        Self::with(request.scanner(), request, place, actions)
    }

    pub(in crate::http) fn with(
        scanner: Arc<Scanner>,
        request: &Arc<RequestPass>,
        place: &'static str,
        actions: SecretActions,
    ) -> Self {
        Self {
            request: request.clone(),
            stream: StreamScanner::with_actions(scanner, actions),
            place,
            only_reports: actions == SecretActions::always(OnFound::Report),
            recorded: Vec::new(),
        }
    }

    /// For bytes that go on in another form.
    pub(in crate::http) fn look_at(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.step(|stream, found| stream.push(bytes, found)).map(drop)
    }

    fn step(
        &mut self,
        step: impl FnOnce(&mut StreamScanner, &mut Vec<(Arc<str>, OnFound)>) -> Vec<u8>,
    ) -> Result<Bytes, Refusal> {
        let mut found = Vec::new();
        let cleaned = step(&mut self.stream, &mut found);
        // Where one finding refuses the rest, no other may be recorded as sent.
        found.sort_by_key(|(_, action)| *action != OnFound::Deny);
        for finding in found {
            if !self.recorded.contains(&finding) {
                self.request.found(&finding.0, self.place, finding.1)?;
                self.recorded.push(finding);
            }
        }
        Ok(cleaned.into())
    }
}

impl MessageFilter for StreamScan {
    fn push(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        match self.only_reports {
            true => self.look_at(&chunk).map(|()| chunk),
            false => self.step(|stream, found| stream.push(Vec::from(chunk), found)),
        }
    }

    fn flush(&mut self, ends_message: bool) -> Result<Bytes, Refusal> {
        let cleaned = self.step(if ends_message { StreamScanner::finish } else { StreamScanner::flush })?;
        Ok(if self.only_reports { Bytes::new() } else { cleaned })
    }

    fn timeout(&self) -> Option<Duration> {
        self.stream.timeout()
    }
}
