//! Takes in child runs, whose policy is their parent's under bindings of their own.

use super::{Member, State, Steward};
use crate::lock;
use policy::{Layer, Mistake, Policy};
use settings::{Additions, LoadError};
use std::collections::BTreeSet;
use std::sync::Arc;

impl Steward {
    fn additions_below(state: &State, parent: &Member, bindings: &[Layer], without: &BTreeSet<String>) -> Additions {
        let mut additions = Self::additions(state, parent);
        additions.bindings.extend_from_slice(bindings);
        additions.without.extend(without.iter().cloned());
        additions
    }

    /// Fails on a name in `without` that is no bundle.
    pub fn check_without(&self, without: &BTreeSet<String>) -> Result<(), Mistake> {
        settings::check_bundle_names(without, &lock(&self.state).files.in_force, &self.reach.places)
    }

    /// The policy that a child of `parent` would have: its parent's, under its own bindings.
    pub fn policy_for(
        &self,
        parent: &Member,
        bindings: &[Layer],
        without: &BTreeSet<String>,
    ) -> Result<Policy, LoadError> {
        let state = lock(&self.state);
        self.compile_for(&state, &Self::additions_below(&state, parent, bindings, without))
    }

    /// Takes in a child run, with no change of policy in between. `make` is given that policy, and all
    /// that binds the child.
    pub fn adopt<T, E: From<LoadError>>(
        &self,
        parent: &Member,
        bindings: &[Layer],
        without: &BTreeSet<String>,
        make: impl FnOnce(Policy, Vec<Layer>, BTreeSet<String>) -> Result<(Member, T), E>,
    ) -> Result<(Arc<Member>, T), E> {
        let state = lock(&self.state);
        let additions = Self::additions_below(&state, parent, bindings, without);
        let (child, more) = make(self.compile_for(&state, &additions)?, additions.bindings, additions.without)?;
        let child = Arc::new(child);
        if let Some(why) = &parent.warden.generation().broken {
            child.close(why);
        }
        lock(&self.members).push(Arc::downgrade(&child));
        self.apply_halts();
        Ok((child, more))
    }
}
