//! What a recorder's threads share, and where they say how their work went.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use record::{Delivery, Event, Key, Run, Runs, SharedWriter, Writer};
use sandbox::lock;
use serde::{Deserialize, Serialize};

/// The run whose record it is.
pub trait DeliveryListener: Send + Sync {
    /// Records something that the person should be told.
    fn notify(&self, text: &str);
    fn show_deliveries(&self, deliveries: Vec<DeliveryStatus>);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryStatus {
    #[serde(flatten)]
    pub last: Delivery,
    pub state: DeliveryState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryState {
    Pending,
    Working,
    Failed,
}

pub(crate) struct SharedState {
    pub runs: Runs,
    pub run: Run,
    pub key: Arc<Key>,
    pub writer: Arc<SharedWriter>,
    pub listener: Arc<dyn DeliveryListener>,
    /// The latest checkpoint's line.
    pub checkpoint: Mutex<Arc<[u8]>>,
    /// How many lines the disk is known to have.
    pub synced: AtomicU64,
    /// Set just before the seal.
    pub end: OnceLock<Event>,
    jobs: Mutex<Vec<Job>>,
}

/// One thing that goes to one place.
struct Job {
    last: Delivery,
    /// False until it has been tried.
    is_known: bool,
    /// An earlier failure, from which it recovered.
    earlier_error: Option<String>,
}

impl SharedState {
    pub(crate) fn new(
        runs: Runs,
        run: Run,
        key: Arc<Key>,
        writer: Arc<SharedWriter>,
        listener: Arc<dyn DeliveryListener>,
    ) -> Self {
        let checkpoint = writer.with(|writer: &mut Writer| writer.last_checkpoint()).unwrap_or_default();
        let (synced, end, jobs) = Default::default();
        Self { runs, run, key, writer, listener, checkpoint: checkpoint.into(), synced, end, jobs }
    }

    /// Shows in the status something that has not been tried yet.
    pub(crate) fn expect(&self, what: &str, to: &str) {
        let mut jobs = lock(&self.jobs);
        jobs.push(Job { last: Delivery::new(what, to, None), is_known: false, earlier_error: None });
        self.publish(&jobs);
    }

    /// Records an outcome, unless it is as the last one was. Once the record is sealed or out of room,
    /// the ledger of runs gets it.
    pub(crate) fn report(&self, now: Delivery) {
        let mut jobs = lock(&self.jobs);
        match jobs.iter_mut().find(|job| (&job.last.what, &job.last.to) == (&now.what, &now.to)) {
            Some(job) if job.is_known && job.last.error.is_some() == now.error.is_some() => {
                if std::mem::replace(&mut job.last, now.clone()) != now {
                    self.publish(&jobs);
                }
                return;
            }
            Some(job) => *job = Job { earlier_error: job.last.error.take(), last: now.clone(), is_known: true },
            None => jobs.push(Job { last: now.clone(), is_known: true, earlier_error: None }),
        }
        let event = if now.what == "anchor" { Event::Anchor(now.clone()) } else { Event::Delivery(now.clone()) };
        if !self.writer.with(|writer| writer.append(None, &event).is_ok()).unwrap_or(false) {
            // If there is no room there either, the person is still told at the end.
            let _ = self.runs.note(&self.run.id, &now, &self.key);
        }
        self.publish(&jobs);
    }

    fn publish(&self, jobs: &[Job]) {
        let shown = jobs.iter().map(|Job { last, is_known, .. }| {
            let state = match (is_known, &last.error) {
                (false, _) => DeliveryState::Pending,
                (true, Some(_)) => DeliveryState::Failed,
                (true, None) => DeliveryState::Working,
            };
            DeliveryStatus { last: last.clone(), state }
        });
        self.listener.show_deliveries(shown.collect());
    }

    pub(crate) fn failures(&self) -> Vec<String> {
        let said = |Job { last, earlier_error, .. }: &Job| match (&last.error, earlier_error) {
            (Some(_), _) => Some(last.to_string()),
            (None, Some(why)) => {
                Some(format!("{} to {} failed for a while, and then caught up: {why}", last.what, last.to))
            }
            (None, None) => None,
        };
        lock(&self.jobs).iter().filter_map(said).collect()
    }
}
