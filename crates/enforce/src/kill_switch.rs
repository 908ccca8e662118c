//! The kill switch, as a trigger sees it.

use std::collections::BTreeSet;
use std::sync::Arc;

use policy::{Reason, Step};

/// Which steps of the kill switch to take, and why.
#[derive(Clone, Debug)]
pub struct KillOrder {
    pub cause: String,
    /// What the closed door gives as its reason.
    pub reason: Reason,
    pub steps: BTreeSet<Step>,
}

impl KillOrder {
    pub fn all_steps(cause: impl Into<String>, reason: Reason) -> Self {
        Self { cause: cause.into(), reason, steps: Step::ALL.into() }
    }
}

/// The run's controller. Neither call may wait for the run, since a door's thread makes them.
pub trait KillSwitch: Send + Sync {
    /// If the order closes the door, it is closed when this returns.
    fn trigger(self: Arc<Self>, order: KillOrder);
    fn ask_to_stop(self: Arc<Self>, cause: &str);
}
