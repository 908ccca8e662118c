//! Sends a run's trace. It reads the record's file, so nothing is queued and no connection waits.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::trace::{self, Span, Trace};
use config::{RunScope, text_variable};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use http_client::Client;
use policy::{Policy, Protocol};
use record::{Delivery, Reader};
use serde_json::Value;

use crate::exporter::{Attempt, Exporter, TIMEOUT, distinct_name};
use crate::otel::{self, Collector};
use crate::shared_state::SharedState;
use crate::{DeliveryError, TICK};

const MAX_SPANS_AT_ONCE: usize = 512;
/// OTLP forbids sending a request again after any other status.
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(crate) fn start(shared: &Arc<SharedState>, policy: &Policy, run_scope: &RunScope) -> Vec<Exporter> {
    let (mut exporters, mut hosts) = (Vec::new(), Vec::new());
    for (source, collector) in otel::collectors(policy, run_scope, |notify| shared.listener.notify(notify)) {
        let mut trace = Trace::new(&shared.run.id);
        if text_variable("TRACEPARENT").is_some_and(|parent| !trace.join(&parent)) {
            shared.listener.notify("TRACEPARENT names no span, so the run is a trace of its own");
        }
        let reader = Reader::open(&shared.run.record());
        match collector.and_then(|collector| Ok((collector, otel::resource()?, reader?))) {
            Ok((collector, resource, reader)) => {
                let (to, timeout) =
                    (distinct_name(&mut hosts, &collector.endpoint.host), collector.timeout.unwrap_or(TIMEOUT));
                exporters.extend(Exporter::start(shared, ("telemetry", &to), timeout, move || {
                    let client = Client::new(collector.endpoint.clone(), timeout, &collector.authorities);
                    let (batch, lost, throttled, deadline) = Default::default();
                    let mut sender =
                        Sender { client, collector, resource, reader, trace, batch, lost, throttled, deadline };
                    move |shared: &SharedState| sender.attempt(shared)
                }));
            }
            Err(why) => shared.report(Delivery::new("telemetry", source, Some(why.to_string()))),
        }
    }
    exporters
}

struct Sender {
    client: Client,
    collector: Collector,
    resource: Vec<(String, Value)>,
    reader: Reader,
    trace: Trace,
    /// It is kept while the collector is in trouble, and the rest waits in the file.
    batch: Vec<Span>,
    /// How many spans the collector refused for good, and why.
    lost: Option<(u64, String)>,
    /// Until when the collector has asked for a pause, and its answer.
    throttled: Option<(Instant, String)>,
    /// When the end of the run stops waiting.
    deadline: Option<Instant>,
}

impl Sender {
    fn attempt(&mut self, shared: &SharedState) -> Attempt {
        let mut outcome = None;
        loop {
            if let Err(why) = self.wait_out_throttling(shared) {
                return Some(Err(why));
            }
            match self.fill(shared).and_then(|is_more| Ok((is_more, self.send()?))) {
                Err(_) if self.throttled.is_some() => {}
                Err(why) => return Some(Err(why)),
                Ok((_, false)) => return outcome,
                Ok((is_more, true)) => {
                    // A trace that lacks spans does not count as working again.
                    let lost = self.lost.as_ref().map(|(count, why)| DeliveryError::SpansLost(*count, why.clone()));
                    outcome = Some(lost.map_or(Ok(()), Err));
                    if !is_more {
                        return outcome;
                    }
                }
            }
        }
    }

    /// Fails while the collector's pause lasts. No attempt follows the run's end, so then it waits if there is time.
    fn wait_out_throttling(&mut self, shared: &SharedState) -> Result<(), DeliveryError> {
        let now = Instant::now();
        if shared.end.get().is_some() {
            self.deadline.get_or_insert(now + self.collector.timeout.unwrap_or(TIMEOUT));
        }
        if let Some((until, why)) = &self.throttled {
            if *until > self.deadline.unwrap_or(now).max(now) {
                return Err(DeliveryError::Refused(why.clone()));
            }
            std::thread::sleep(until.saturating_duration_since(now));
        }
        self.throttled = None;
        Ok(())
    }

    /// Returns whether the file may hold more.
    fn fill(&mut self, shared: &SharedState) -> Result<bool, DeliveryError> {
        // Asked first, so that no line from before the end is missed.
        let end = shared.end.get();
        while self.batch.len() < MAX_SPANS_AT_ONCE {
            let Some(line) = self.reader.next_line().map_err(DeliveryError::UnreadableRecord)? else {
                self.batch.extend(end.into_iter().flat_map(|end| self.trace.finish(end)));
                return Ok(false);
            };
            self.batch.extend(self.trace.add(&line));
        }
        Ok(true)
    }

    /// Returns whether there was anything to send.
    fn send(&mut self) -> Result<bool, DeliveryError> {
        if self.batch.is_empty() {
            return Ok(false);
        }
        let Collector { protocol, headers, gzip, .. } = &self.collector;
        let (mut body, mut headers) = (trace::encode(*protocol, &self.resource, &self.batch), headers.clone());
        let kind = if *protocol == Protocol::Json { "application/json" } else { "application/x-protobuf" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        if *gzip {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            body = packer.write_all(&body).and_then(|()| packer.finish())?;
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let answer = self.client.post(&headers, &body).map_err(DeliveryError::unreachable)?;
        if RETRYABLE.contains(&answer.status) {
            let pause = answer.retry_after().map(|pause| pause.clamp(TICK, MAX_RETRY_AFTER));
            self.throttled = pause.map(|pause| (Instant::now() + pause, answer.refusal()));
            return Err(DeliveryError::Refused(answer.refusal()));
        }
        let sent = std::mem::take(&mut self.batch).len() as u64;
        let (lost, why) = match answer.is_success() {
            true => (trace::rejected(&answer.body).min(sent), "it rejected them".into()),
            false => (sent, answer.refusal()),
        };
        if lost > 0 {
            self.lost.get_or_insert((0, why)).0 += lost;
        }
        Ok(true)
    }
}
