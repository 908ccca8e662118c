//! What a recorder's threads share, and where they say how their work went.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use record::{Delivery, Event, Key, Run, Runs};
use serde_json::{Value, json};

use crate::{Ledger, lock};

pub(super) struct Desk {
    pub runs: Runs,
    pub run: Run,
    pub key: Arc<Key>,
    pub ledger: Arc<Ledger>,
    /// The latest checkpoint's line.
    pub checkpoint: Mutex<Arc<[u8]>>,
    /// How many lines the disk is known to have.
    pub synced: AtomicU64,
    /// Set just before the seal.
    pub end: OnceLock<Event<'static>>,
    jobs: Mutex<Vec<Job>>,
}

/// One thing that goes to one place.
struct Job {
    last: Delivery,
    /// False until it has been tried.
    is_known: bool,
    /// An earlier failure, from which it recovered.
    lapse: Option<String>,
}

impl Desk {
    pub(super) fn new(runs: Runs, run: Run, key: Arc<Key>, checkpoint: Arc<[u8]>, ledger: Arc<Ledger>) -> Self {
        let (synced, end, jobs) = Default::default();
        Self { runs, run, key, ledger, checkpoint: checkpoint.into(), synced, end, jobs }
    }

    /// Shows in the status something that has not been tried yet.
    pub(super) fn expect(&self, what: &str, to: &str) {
        let mut jobs = lock(&self.jobs);
        jobs.push(Job { last: Delivery::new(what, to, None), is_known: false, lapse: None });
        self.publish(&jobs);
    }

    /// Records an outcome, unless it is as the last one was. Once the record is sealed or out of room,
    /// the ledger of runs gets it.
    pub(super) fn report(&self, now: Delivery) {
        let mut jobs = lock(&self.jobs);
        match jobs.iter_mut().find(|job| (&job.last.what, &job.last.to) == (&now.what, &now.to)) {
            Some(job) if job.is_known && job.last.error.is_some() == now.error.is_some() => {
                if std::mem::replace(&mut job.last, now.clone()) != now {
                    self.publish(&jobs);
                }
                return;
            }
            Some(job) => *job = Job { lapse: job.last.error.take(), last: now.clone(), is_known: true },
            None => jobs.push(Job { last: now.clone(), is_known: true, lapse: None }),
        }
        let event = if now.what == "anchor" { Event::Anchor(&now) } else { Event::Delivery(&now) };
        if !self.ledger.with_writer(|writer| writer.append(None, &event).is_ok()).unwrap_or(false) {
            // If there is no room there either, the person is still told at the end.
            let _ = self.runs.note(&self.run.id, &now, &self.key);
        }
        self.publish(&jobs);
    }

    fn publish(&self, jobs: &[Job]) {
        let shown = jobs.iter().map(|Job { last, is_known, .. }| {
            let mut shown = json!(last);
            shown["state"] = match (is_known, &last.error) {
                (false, _) => "pending",
                (true, Some(_)) => "failed",
                (true, None) => "working",
            }
            .into();
            shown
        });
        self.ledger.set_status("deliveries", Value::from_iter(shown));
    }

    pub(super) fn failures(&self) -> Vec<String> {
        let said = |Job { last, lapse, .. }: &Job| match (&last.error, lapse) {
            (Some(_), _) => Some(last.to_string()),
            (None, Some(why)) => {
                Some(format!("{} to {} failed for a while, and then caught up: {why}", last.what, last.to))
            }
            (None, None) => None,
        };
        lock(&self.jobs).iter().filter_map(said).collect()
    }
}
