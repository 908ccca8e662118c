//! `[kill]` and `[posture]`: the kill switch, and the checks of the machine.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::choice::{Choice, choice};
use crate::section::{is_default, section};
use crate::{Destination, Period};

// These sets sort as their words do, for the digest.
choice!(Step { Close "close", DropCredentials "drop-credentials", Freeze "freeze", Kill "kill", Seal "seal" });
choice!(Trigger {
    BudgetSpent "budget-spent", HeartbeatMissed "heartbeat-missed", PostureFailed "posture-failed",
    RefusalBurst "refusal-burst", SecretFound "secret-found", Sentinel "sentinel", ToolChanged "tool-changed"
});
choice!(Signal {
    Clock "clock", Command "command", EncryptedDisk "encrypted-disk", Hours "hours", Lockdown "lockdown",
    MachineId "machine-id", NotRoot "not-root", SecureBoot "secure-boot", Tpm "tpm", Url "url", User "user"
});
choice!(OnFailure { Warn "warn", Deny "deny", Kill "kill" });

section!(Kill {
    /// What a trigger does. All of them if not given.
    steps: Option<BTreeSet<Step>>,
    /// The triggers that are armed.
    on: BTreeSet<Trigger>,
    /// So many refusals are a burst.
    burst: Option<u32>,
    /// If they come within this time.
    burst_within: Option<Period>,
    /// The longest wait for an outside monitor's heartbeat.
    heartbeat: Option<Period>,
    /// A file that stops the run once it holds the run's token.
    sentinel: Option<String>,
    /// A loopback address and port for the run's status endpoint.
    listen: Option<SocketAddr>,
});

section!(Posture {
    /// How often the signals are read.
    interval: Option<Period>,
    /// The signals.
    require: BTreeSet<Requirement>,
});

/// A signal that must pass.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Requirement {
    /// What is read.
    pub signal: Signal,
    /// For `user`, `machine-id` and `hours`: one of these must fit.
    #[serde(skip_serializing_if = "is_default")]
    pub is: BTreeSet<String>,
    /// For `command`: a program and its arguments, which must succeed.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    /// For `url`: it must answer with a status of 2xx.
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<Destination>,
    /// `deny` if not given.
    #[schemars(skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
}

impl Step {
    pub const ALL: [Self; 5] = [Self::Close, Self::Freeze, Self::DropCredentials, Self::Kill, Self::Seal];
}

impl Signal {
    pub const ALL: &[Self] = Self::VALUES;
}

impl Kill {
    pub fn chosen_steps(&self) -> BTreeSet<Step> {
        self.steps.clone().unwrap_or_else(|| Step::ALL.into())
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

    /// Whether whatever fails `other` fails this one too, with a consequence at least as strict.
    pub(crate) fn is_at_least_as_strict_as(&self, other: &Self) -> bool {
        (self.signal, &self.command, &self.url) == (other.signal, &other.command, &other.url)
            && self.is.is_subset(&other.is)
            && self.on_failure >= other.on_failure
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A command's arguments may be long, and are in the policy.
        let url = self.url.iter().map(ToString::to_string);
        let about = self.is.iter().chain(self.command.first()).cloned().chain(url);
        f.write_str(format!("{} {}", self.signal, Vec::from_iter(about).join(", ")).trim_end())
    }
}
