//! A run or a child run, as its steward knows it.

use super::Ending;
use crate::Warden;
use policy::{Layer, Mistake, Policy};
use settings::Reach;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

/// What a policy needs of the run beside a judge.
pub trait Premises: Send + Sync {
    /// Makes ready what `policy` needs.
    fn prepare(&self, policy: &Policy) -> Result<(), Mistake>;
    /// Drops what `policy` does not need, and returns once open connections have been judged anew.
    fn settle(&self, policy: &Policy);
    /// Returns false if the command was not running.
    fn stop(&self, how: confine::Stopping) -> std::io::Result<bool>;
    /// For what cannot wait for the summary at the end.
    fn tell(&self, text: &str);
}

/// The run, or one of its child runs.
pub struct Member {
    pub warden: Arc<Warden>,
    pub premises: Arc<dyn Premises>,
    /// Its own and its ancestors' ids and names, by which it can be halted.
    pub names: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub bindings: Vec<Layer>,
    pub without: BTreeSet<String>,
    pub ending: Mutex<Ending>,
}

impl Member {
    pub(super) fn apply(&self, policy: Policy, reach: &Reach, reason: &str) -> Result<(), Mistake> {
        let last = self.warden.generation();
        if last.digest() == policy.digest() {
            return Ok(());
        }
        let applied = last.next(policy, reach).and_then(|next| {
            self.premises.prepare(&next.policy)?;
            let changes_walls = !next.policy.has_the_walls_of(&last.policy);
            let changes_endpoint = next.policy.document().kill.listen != last.policy.document().kill.listen;
            self.warden.put_in_force(next, reason)?;
            if changes_walls {
                self.warden.ledger.notify(
                    "file rules and the environment are fixed at the start, so their change applies from the next run",
                );
            }
            if changes_endpoint {
                self.warden
                    .ledger
                    .notify("`kill.listen` is fixed at the start, so its change applies from the next run");
            }
            Ok(())
        });
        self.premises.settle(&self.warden.generation().policy);
        applied
    }

    pub(super) fn close(&self, why: &str) {
        self.warden.close(why);
        self.premises.settle(&self.warden.generation().policy);
    }
}
