//! The halts that a node knows of, and whether it has lost its database.

use std::collections::BTreeSet;

use config::Halts;
use policy::UserError;

#[derive(Clone, PartialEq)]
pub(crate) struct HaltState {
    pub shared: Halts,
    /// The file's, or why it cannot be read. They hold at once, even if the database cannot be told.
    pub local: Result<Halts, UserError>,
    /// Those that neither the file nor the database has yet. They hold at once too.
    pub unstored: Halts,
    pub outage: Option<String>,
}

impl Default for HaltState {
    fn default() -> Self {
        Self { shared: Halts::default(), local: Ok(Halts::default()), unstored: Halts::default(), outage: None }
    }
}

impl HaltState {
    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Halts> {
        [&self.shared, &self.unstored].into_iter().chain(&self.local)
    }

    /// All that is in force on this node.
    pub(crate) fn halts(&self) -> Halts {
        self.in_force().fold(Halts::default(), Halts::with)
    }

    pub(crate) fn revoked(&self) -> BTreeSet<String> {
        self.in_force().flat_map(|halts| halts.revoked.iter().cloned()).collect()
    }

    pub(crate) fn is_mirrored(&self) -> bool {
        self.unstored == Halts::default() && self.local.as_ref().ok().is_none_or(|local| *local == self.shared)
    }
}
