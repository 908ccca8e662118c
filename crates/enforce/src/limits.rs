//! Counts what a run has sent, and how long it has run and been idle. A child's use is its parent's too.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use policy::{Limits, Period, Reason, Size};
use record::Event;
use serde::{Deserialize, Serialize};

use crate::Enforcer;
use crate::Generation;

/// One of the two limits on a run's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeLimit {
    Duration,
    Idle,
}

impl TimeLimit {
    /// Its key in `[limits]`.
    pub fn key(self) -> &'static str {
        if self == Self::Duration { "duration" } else { "idle" }
    }

    pub fn value_in(self, limits: &Limits) -> Option<Period> {
        if self == Self::Duration { limits.duration } else { limits.idle }
    }
}

pub(crate) struct Usage {
    began: Instant,
    /// Since it began.
    active_at_micros: AtomicU64,
    uploaded: AtomicU64,
    /// The policy's, kept here because it is read for every piece that is sent.
    most_upload: AtomicU64,
    has_recorded_limit: AtomicBool,
}

impl Usage {
    pub(crate) fn new(first: &Generation) -> Self {
        let (active_at_micros, uploaded, most_upload, has_recorded_limit) = Default::default();
        let usage = Self { began: Instant::now(), active_at_micros, uploaded, most_upload, has_recorded_limit };
        usage.follow(first);
        usage
    }

    pub(crate) fn follow(&self, generation: &Generation) {
        let most = generation.policy.document().limits.upload.map_or(u64::MAX, |size| size.0);
        if self.most_upload.swap(most, Relaxed) != most {
            self.has_recorded_limit.store(false, Relaxed);
        }
    }

    /// Takes as much of `wanted` as is left.
    fn take(&self, wanted: u64) -> u64 {
        let share = |used: u64| wanted.min(self.most_upload.load(Relaxed).saturating_sub(used));
        let mut taken = 0;
        let _ = self.uploaded.fetch_update(Relaxed, Relaxed, |used| {
            taken = share(used);
            Some(used + taken)
        });
        taken
    }
}

impl Enforcer {
    /// How many of `wanted` bytes may be sent. They count from now on.
    pub(crate) fn take_upload(&self, wanted: u64) -> u64 {
        let own = self.usage.take(wanted);
        let taken = self.parent.as_ref().map_or(own, |parent| parent.take_upload(own));
        self.usage.uploaded.fetch_sub(own - taken, Relaxed);
        taken
    }

    pub(crate) fn give_upload_back(&self, unsent: u64) {
        self.line().for_each(|enforcer| _ = enforcer.usage.uploaded.fetch_sub(unsent, Relaxed));
    }

    /// The limit on upload, if it is used up. The first time, the record is told.
    pub(crate) fn spent_upload(&self) -> Option<String> {
        let is_spent =
            |enforcer: &&Self| enforcer.usage.uploaded.load(Relaxed) >= enforcer.usage.most_upload.load(Relaxed);
        let Self { usage, log, .. } = self.line().find(is_spent)?;
        let value = Size(usage.most_upload.load(Relaxed)).to_string();
        if !usage.has_recorded_limit.swap(true, Relaxed) {
            log.note(&Event::Limit { limit: "upload".into(), value: value.clone(), reason: Reason::LimitReached });
        }
        Some(format!("limits.upload = {value}"))
    }

    /// Call it for whatever passes the door or is decided there.
    pub fn note_activity(&self) {
        for Self { usage, .. } in self.line() {
            usage.active_at_micros.store(usage.began.elapsed().as_micros() as u64, Relaxed);
        }
    }

    /// When something last passed the door or was decided there. A run that waits for a person is not idle.
    pub fn active_at(&self) -> Option<Instant> {
        let micros = self.usage.active_at_micros.load(Relaxed);
        match self.questions().is_empty() {
            true => (micros > 0).then(|| self.usage.began + Duration::from_micros(micros)),
            false => Some(Instant::now()),
        }
    }

    /// The limit on time that is nearest, and how much of it is left.
    pub fn time_left(&self) -> Option<(TimeLimit, Duration)> {
        let (generation, began) = (self.generation(), self.usage.began);
        let left = |(limit, since): (TimeLimit, Instant)| {
            Some((limit, limit.value_in(&generation.policy.document().limits)?.0.saturating_sub(since.elapsed())))
        };
        let limits = [(TimeLimit::Duration, began), (TimeLimit::Idle, self.active_at().unwrap_or(began))];
        limits.into_iter().filter_map(left).min_by_key(|(_, left)| *left)
    }
}
