//! What keeps a person in charge of a run: `[kill]` and `[posture]`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;

use crate::choice::{Choice, choice};
use crate::section::{is_default, section};
use crate::{Destination, Document, Period};

// These sets sort as their words do, for the digest.
choice!(Step { Close "close", DropCredentials "drop-credentials", Freeze "freeze", Kill "kill", Seal "seal" });
choice!(Trigger {
    HeartbeatMissed "heartbeat-missed", PostureFailed "posture-failed", RefusalBurst "refusal-burst",
    SecretFound "secret-found", Sentinel "sentinel", ToolChanged "tool-changed"
});
choice!(Signal {
    Clock "clock", Command "command", EncryptedDisk "encrypted-disk", Hours "hours", Lockdown "lockdown",
    MachineId "machine-id", NotRoot "not-root", SecureBoot "secure-boot", Tpm "tpm", Url "url", User "user"
});
choice!(OnFailure { Warn "warn", Deny "deny", Kill "kill" });

section!(Kill {
    steps: Option<BTreeSet<Step>>,
    on: BTreeSet<Trigger>,
    burst: Option<u32>,
    burst_within: Option<Period>,
    heartbeat: Option<Period>,
    sentinel: Option<String>,
    listen: Option<SocketAddr>,
});

section!(Posture {
    interval: Option<Period>,
    require: BTreeSet<Requirement>,
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Requirement {
    pub signal: Signal,
    /// The users, ids or hours, of which one must fit.
    #[serde(skip_serializing_if = "is_default")]
    pub is: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<Destination>,
    pub on_failure: OnFailure,
}

impl Step {
    pub const LADDER: [Self; 5] = [Self::Close, Self::Freeze, Self::DropCredentials, Self::Kill, Self::Seal];
}

impl Signal {
    pub const ALL: &[Self] = Self::VALUES;
}

impl Kill {
    pub fn chosen_steps(&self) -> BTreeSet<Step> {
        self.steps.clone().unwrap_or_else(|| Step::LADDER.into())
    }

    /// So many refusals within this time are a burst.
    pub fn burst(&self) -> (u32, Period) {
        (self.burst.unwrap_or(100), self.burst_within.unwrap_or(Period(Duration::from_secs(10))))
    }
}

impl Posture {
    pub fn every(&self) -> Period {
        self.interval.unwrap_or(Period(Duration::from_secs(60)))
    }
}

impl Requirement {
    /// A signal alone, with nothing to compare it with.
    pub fn of(signal: Signal) -> Self {
        Self { signal, is: BTreeSet::new(), command: Vec::new(), url: None, on_failure: OnFailure::Warn }
    }

    /// Whether whatever fails `other` fails this one too, and fares no better.
    pub(crate) fn demands_as_much_as(&self, other: &Self) -> bool {
        (self.signal, &self.command, &self.url) == (other.signal, &other.command, &other.url)
            && self.is.is_subset(&other.is)
            && self.on_failure >= other.on_failure
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A command's arguments may be long, and are in the policy.
        let about = self
            .is
            .iter()
            .cloned()
            .chain(self.command.first().cloned())
            .chain(self.url.iter().map(ToString::to_string));
        f.write_str(format!("{} {}", self.signal, Vec::from_iter(about).join(", ")).trim_end())
    }
}

impl Document {
    /// Puts in `last` what this ceiling says of these matters, where that is stricter than `joined`.
    pub(crate) fn tighten_oversight(&self, joined: &Self, last: &mut Self) {
        fn if_less<T: Ord + Copy>(limit: Option<T>, own: Option<T>) -> Option<T> {
            limit.filter(|limit| own.is_none_or(|own| *limit < own))
        }
        last.limits.upload = if_less(self.limits.upload, joined.limits.upload);
        last.limits.duration = if_less(self.limits.duration, joined.limits.duration);
        last.limits.idle = if_less(self.limits.idle, joined.limits.idle);
        last.guard.approval_timeout = if_less(self.guard.approval_timeout, Some(joined.guard.timeout()));
        last.guard.approval_hook.clone_from(&self.guard.approval_hook);
        last.guard.approval_webhook.clone_from(&self.guard.approval_webhook);

        // A trigger that a ceiling arms must not be blunted by the policy's steps or thresholds.
        let (limit, arms) = (&self.kill, |trigger| self.kill.on.contains(&trigger));
        let binds_steps = limit.steps.is_some() || !limit.on.is_empty();
        let binds_burst = limit.burst.is_some() || limit.burst_within.is_some() || arms(Trigger::RefusalBurst);
        last.kill = Kill {
            steps: binds_steps.then(|| &limit.chosen_steps() | &joined.kill.chosen_steps()),
            burst: binds_burst.then(|| limit.burst().0.min(joined.kill.burst().0)),
            burst_within: binds_burst.then(|| limit.burst().1.max(joined.kill.burst().1)),
            heartbeat: if_less(limit.heartbeat, joined.kill.heartbeat),
            ..limit.clone()
        };
        let binds_interval = self.posture != Posture::default();
        let interval = if_less(binds_interval.then(|| self.posture.every()), Some(joined.posture.every()));
        last.posture = Posture { interval, require: self.posture.require.clone() };
    }
}
