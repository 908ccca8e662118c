//! A node's share of a run's `limits.upload`. The database has a share before any byte is sent under it, and all
//! shares together are within the limit. So the limit is never passed, and a node that dies loses what it had left.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandbox::lock;

use crate::exchange::Exchange;

/// A node holds this part of the limit beyond what it has sent, and asks for more when half of that is gone.
const PARTS: u64 = 16;
const MIN_AHEAD: u64 = 4096;
/// A sender asks far more often than this while it waits.
const STILL_WAITING: Duration = Duration::from_millis(250);
/// Longer than it takes to learn that a node with an unused share has died.
const MAX_WAIT: Duration = Duration::from_secs(15);

/// What a run has sent through this node.
#[derive(Default)]
pub(crate) struct Upload {
    pub sent: AtomicU64,
    /// The policy's limit, kept here because it is read for every piece that is sent.
    pub max: AtomicU64,
}

pub(crate) struct Share {
    pub exchange: Arc<Exchange>,
    pub run: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With what it has sent.
    granted: u64,
    /// No node has any left.
    is_spent: bool,
    has_asked: bool,
    /// When a sender first and last found the share empty.
    waiting: Option<(Instant, Instant)>,
}

/// The shares of the other nodes, and of this one's earlier starts.
#[derive(Clone, Copy, Default)]
pub struct OtherShares {
    pub granted: u64,
    /// One that is alive waits for more, or may still give some back.
    pub is_wanted: bool,
    pub has_unused: bool,
}

#[derive(Clone, Copy, Default)]
pub struct UploadShare {
    pub granted: u64,
    pub used: u64,
    pub is_wanted: bool,
    is_spent: bool,
    limit: u64,
}

fn ahead(limit: u64) -> u64 {
    (limit / PARTS).max(MIN_AHEAD)
}

impl State {
    fn waiting_since(&self) -> Option<Instant> {
        self.waiting.filter(|(_, last)| last.elapsed() < STILL_WAITING).map(|(first, _)| first)
    }
}

impl Share {
    pub(crate) fn new(exchange: Arc<Exchange>, run: &str) -> Self {
        Self { exchange, run: run.into(), state: Mutex::default() }
    }

    /// How many of `wanted` bytes may be sent now.
    pub(crate) fn take(&self, upload: &Upload, wanted: u64) -> u64 {
        let (mut state, limit) = (lock(&self.state), upload.max.load(Relaxed));
        let left = state.granted.min(limit).saturating_sub(upload.sent.load(Relaxed));
        let taken = wanted.min(left);
        upload.sent.fetch_add(taken, Relaxed);
        if wanted > 0 {
            let (now, since) = (Instant::now(), state.waiting_since());
            state.waiting = (taken == 0).then(|| (since.unwrap_or(now), now));
            if left - taken < ahead(limit) / 2 && !state.is_spent && !std::mem::replace(&mut state.has_asked, true) {
                // One that waits already does so for another node.
                self.exchange.ask(&self.run, taken > 0 || since.is_none());
            }
        }
        taken
    }

    pub(crate) fn is_spent(&self, upload: &Upload) -> bool {
        let state = lock(&self.state);
        (state.is_spent && upload.sent.load(Relaxed) >= state.granted)
            || state.waiting_since().is_some_and(|since| since.elapsed() > MAX_WAIT)
    }

    /// For a new limit.
    pub(crate) fn reset(&self) {
        *lock(&self.state) = State::default();
        self.exchange.ask(&self.run, true);
    }

    pub(crate) fn plan(&self, upload: &Upload, others: OtherShares, is_ending: bool) -> UploadShare {
        let mut state = lock(&self.state);
        let (limit, used) = (upload.max.load(Relaxed), upload.sent.load(Relaxed));
        let is_waiting = state.waiting_since().is_some() && !is_ending;
        let keeps_some = limit != u64::MAX && !is_ending && (is_waiting || !others.is_wanted);
        let room = limit.saturating_sub(others.granted);
        let granted = used.saturating_add(if keeps_some { ahead(limit) } else { 0 }).min(room).max(used);
        (state.granted, state.has_asked) = (state.granted.min(granted), false);
        let is_spent = room <= used && !others.has_unused;
        UploadShare { granted, used, is_wanted: is_waiting && granted == used && !is_spent, is_spent, limit }
    }

    pub(crate) fn raise(&self, upload: &Upload, planned: UploadShare) {
        let mut state = lock(&self.state);
        if planned.limit == upload.max.load(Relaxed) {
            (state.granted, state.is_spent) = (planned.granted, planned.is_spent);
        }
    }
}
