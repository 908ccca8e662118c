//! Counts a run's open connections and uploaded bytes against its limits. A child's use is its parent's too.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use policy::{Host, Limits, Reason, Size};
use record::Event;
use sandbox::lock;

use crate::run_log::RunLog;
use crate::upload_share::{Share, Upload};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LimitReached {
    #[error("limits.connections = {0}")]
    Connections(u32),
    #[error("limits.connections_per_host = {0}")]
    ConnectionsPerHost(u32),
    #[error("limits.upload = {0}")]
    Upload(Size),
}

pub(crate) struct Usage {
    parent: Option<Arc<Usage>>,
    log: Arc<RunLog>,
    pub began: Instant,
    /// Since it began.
    active_at_micros: AtomicU64,
    pub upload: Upload,
    /// Only a daemon's run has one.
    pub share: OnceLock<Share>,
    has_recorded_limit: AtomicBool,
    connections: Mutex<Connections>,
}

#[derive(Default)]
struct Connections {
    open: u32,
    per_host: HashMap<Host, u32>,
    max: u32,
    max_per_host: u32,
}

impl Usage {
    pub(crate) fn new(log: Arc<RunLog>, limits: &Limits, parent: Option<Arc<Self>>) -> Self {
        let (active_at_micros, upload, share, has_recorded_limit, connections) = Default::default();
        let began = Instant::now();
        let usage = Self { parent, log, began, active_at_micros, upload, share, has_recorded_limit, connections };
        usage.set_limits(limits);
        usage
    }

    pub(crate) fn set_limits(&self, limits: &Limits) {
        let max = limits.upload.map_or(u64::MAX, |size| size.0);
        if self.upload.max.swap(max, Relaxed) != max {
            self.has_recorded_limit.store(false, Relaxed);
            self.share.get().inspect(|share| share.reset());
        }
        let mut connections = lock(&self.connections);
        (connections.max, connections.max_per_host) = (limits.max_connections(), limits.max_connections_per_host());
    }

    fn with_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |usage| usage.parent.as_deref())
    }

    pub(crate) fn open_connections(&self) -> u32 {
        lock(&self.connections).open
    }

    pub(crate) fn reserve_connection(&self, host: &Host) -> Result<(), LimitReached> {
        let mut connections = lock(&self.connections);
        if connections.open >= connections.max {
            return Err(LimitReached::Connections(connections.max));
        }
        if connections.per_host.get(host).is_some_and(|count| *count >= connections.max_per_host) {
            return Err(LimitReached::ConnectionsPerHost(connections.max_per_host));
        }
        self.parent.as_ref().map_or(Ok(()), |parent| parent.reserve_connection(host))?;
        connections.open += 1;
        *connections.per_host.entry(host.clone()).or_default() += 1;
        Ok(())
    }

    pub(crate) fn release_connection(&self, host: &Host) {
        self.parent.as_ref().inspect(|parent| parent.release_connection(host));
        let mut connections = lock(&self.connections);
        connections.open -= 1;
        match connections.per_host.get_mut(host) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(connections.per_host.remove(host)),
        }
    }

    /// How many of `wanted` bytes may be sent. They count from now on.
    pub(crate) fn take_upload(&self, wanted: u64) -> u64 {
        if let Some(share) = self.share.get().filter(|_| self.upload.max.load(Relaxed) != u64::MAX) {
            return share.take(&self.upload, wanted);
        }
        let mut own = 0;
        let _ = self.upload.sent.fetch_update(Relaxed, Relaxed, |used| {
            own = wanted.min(self.upload.max.load(Relaxed).saturating_sub(used));
            Some(used + own)
        });
        let taken = self.parent.as_ref().map_or(own, |parent| parent.take_upload(own));
        self.upload.sent.fetch_sub(own - taken, Relaxed);
        taken
    }

    pub(crate) fn give_upload_back(&self, unsent: u64) {
        self.with_ancestors().for_each(|usage| _ = usage.upload.sent.fetch_sub(unsent, Relaxed));
    }

    /// Fails if the limit on upload is used up, and records that the first time.
    pub(crate) fn check_upload(&self) -> Result<(), LimitReached> {
        let is_spent = |usage: &&Self| {
            usage.upload.sent.load(Relaxed) >= usage.upload.max.load(Relaxed)
                || usage.share.get().is_some_and(|share| share.is_spent(&usage.upload))
        };
        let Some(usage) = self.with_ancestors().find(is_spent) else { return Ok(()) };
        let max = Size(usage.upload.max.load(Relaxed));
        if !usage.has_recorded_limit.swap(true, Relaxed) {
            usage.log.note(&Event::Limit {
                limit: "upload".into(),
                value: max.to_string(),
                reason: Reason::LimitReached,
            });
        }
        Err(LimitReached::Upload(max))
    }

    pub(crate) fn note_activity(&self) {
        for usage in self.with_ancestors() {
            usage.active_at_micros.store(usage.began.elapsed().as_micros() as u64, Relaxed);
        }
    }

    pub(crate) fn active_at(&self) -> Option<Instant> {
        let micros = self.active_at_micros.load(Relaxed);
        (micros > 0).then(|| self.began + Duration::from_micros(micros))
    }
}
