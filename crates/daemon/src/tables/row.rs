//! A run, as the database has it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use control::Grants;
use enforce::{Approved, Expiry};
use policy::{Limits, Period, Reason};
use serde::{Deserialize, Serialize};
use store::Cell;

#[derive(Clone, PartialEq)]
pub(crate) struct Row {
    pub id: String,
    pub name: String,
    pub phase: Phase,
    pub revision: u64,
    /// Its hash.
    pub token: String,
    pub started: SystemTime,
    /// Once it has ended: the node that is to seal it, and then the chain that has.
    pub sealer: String,
    pub seal: String,
    pub spec: RunSpec,
}

policy::words!(
    /// A run that was killed or has expired keeps its name until it is deleted, so that the next turn's push
    /// does not bring it back.
    pub(crate) Phase { Live "live", Killed "killed", Expired "expired", Deleted "deleted" }
);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunSpec {
    /// The last good one, in its normal form.
    pub document: String,
    pub labels: BTreeMap<String, String>,
    /// The halts by label that held it when a push changed its labels. They hold it until they are lifted.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub halted_as: BTreeSet<BTreeMap<String, String>>,
    pub secrets: BTreeMap<String, String>,
    /// What was wrong with the last push.
    pub failure: Option<String>,
    /// Of the effective policy, when it was pushed.
    pub digest: String,
    pub generation: u64,
    pub is_dry_run: bool,
    /// The variables that the client should have, with their stand-ins.
    pub variables: BTreeMap<String, String>,
    pub grants: Grants<SystemTime>,
    /// From `doorward budget`.
    #[serde(skip_serializing_if = "policy::SpendLimit::is_none")]
    pub budget: policy::SpendLimit,
    pub approved: Vec<Approved>,
    /// How often its token was replaced.
    pub rotations: u64,
    /// The hash of the token before, and until when that still works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_token: Option<(String, SystemTime)>,
    /// Why it has ended.
    pub cause: String,
    /// The limit that ended it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired: Option<Expiry>,
}

/// When a run's `limits.duration` is up, and when its `limits.idle` is unless it does something.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Deadlines {
    pub expires: Option<SystemTime>,
    pub idles: Option<SystemTime>,
}

/// Which way the time at which a run idles may move. Another node may know of later activity.
#[derive(Clone, Copy)]
pub(crate) enum IdleChange {
    Anew,
    Later,
    Sooner,
}

impl Deadlines {
    pub(crate) fn new(limits: &Limits, started: SystemTime, active: SystemTime) -> Self {
        let after = |time: SystemTime, limit: Option<Period>| limit.map(|limit| time + limit.0);
        Self { expires: after(started, limits.duration), idles: after(active, limits.idle) }
    }
}

impl Phase {
    pub(super) const ALL: [Self; 4] = [Self::Live, Self::Killed, Self::Expired, Self::Deleted];

    /// Why its clients are refused.
    pub(crate) fn refusal(self) -> Option<Reason> {
        [None, Some(Reason::Halted), Some(Reason::Expired), Some(Reason::Unauthenticated)][self as usize]
    }
}

impl Row {
    pub(crate) fn new(id: String, name: &str, token: String, spec: RunSpec) -> Self {
        let (started, (sealer, seal)) = (time_of(&cell(Some(SystemTime::now()))), Default::default());
        Self { id, name: name.into(), phase: Phase::Live, revision: 0, token, started, sealer, seal, spec }
    }

    /// By hashes, so that the time of the comparison tells nothing.
    pub(crate) fn admits(&self, hash: &str) -> bool {
        let is_former = |(former, until): &(String, SystemTime)| former == hash && SystemTime::now() < *until;
        self.token == hash || self.spec.former_token.as_ref().is_some_and(is_former)
    }

    pub(crate) fn expire(&mut self, expiry: &Expiry, sealer: &str) {
        if self.phase == Phase::Live {
            self.spec.expired = Some(expiry.clone());
            self.end(Phase::Expired, &expiry.cause(), sealer);
        }
    }

    /// Its secrets go at once. `sealer` is the node that ends it.
    pub(crate) fn end(&mut self, phase: Phase, cause: &str, sealer: &str) {
        if self.phase == Phase::Live {
            (self.phase, self.spec.cause, self.sealer) = (phase, cause.into(), sealer.into());
            (self.spec.secrets, self.spec.approved) = Default::default();
        } else if phase == Phase::Deleted {
            self.phase = phase;
        }
    }
}

/// `None` is never.
pub(super) fn cell(time: Option<SystemTime>) -> Cell {
    let since = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    time.map_or(u64::MAX, since).into()
}

pub(super) fn time_of(cell: &Cell) -> SystemTime {
    SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(cell.number().min(1 << 47))
}
