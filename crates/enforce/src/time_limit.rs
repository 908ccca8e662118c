//! The limits on how long a run may last and be idle.

use std::time::{Duration, Instant};

use policy::{Limits, Period};
use serde::{Deserialize, Serialize};

use crate::enforcer::Enforcer;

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

    fn value_in(self, limits: &Limits) -> Option<Period> {
        if self == Self::Duration { limits.duration } else { limits.idle }
    }

    /// `limits` are those of the run whose time is up.
    pub fn expiry(self, limits: &Limits) -> Expiry {
        Expiry { limit: self, value: self.value_in(limits).map(|value| value.to_string()) }
    }
}

/// The limit that ended a run, as it stood then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    pub limit: TimeLimit,
    /// `None` if the run's policy did not load at that moment.
    pub value: Option<String>,
}

impl Expiry {
    pub fn cause(&self) -> String {
        let value = self.value.as_ref().map(|value| format!(" = {value}")).unwrap_or_default();
        format!("its time is up (limits.{}{value})", self.limit.key())
    }
}

impl Enforcer {
    /// When something last passed the door or was decided there. A run that waits for a person is not idle.
    pub fn active_at(&self) -> Option<Instant> {
        match self.questions().is_empty() {
            true => self.usage.active_at(),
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
