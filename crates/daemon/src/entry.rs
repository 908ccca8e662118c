//! What a node holds of one run.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use enforce::Generation;
use sandbox::lock;

use crate::chain::Chain;
use crate::settings::PolicyFor;
use crate::tables::Row;

/// The name of a node's own run, which has the clients that bring no credentials.
pub(crate) const ANONYMOUS: &str = "anonymous";

/// A run on this node. It gets a chain when it is first needed here.
pub(crate) struct RunEntry {
    pub row: Mutex<Arc<Row>>,
    pub is_own: bool,
    pub chain: OnceLock<Chain>,
    /// Held while its chain is begun, or its policy changed.
    pub applied: Mutex<Applied>,
    pub opening: tokio::sync::Mutex<()>,
}

impl RunEntry {
    pub(crate) fn new(row: Arc<Row>, is_own: bool) -> Arc<Self> {
        let (chain, applied, opening) = Default::default();
        Arc::new(Self { row: row.into(), is_own, chain, applied, opening })
    }

    pub(crate) fn row(&self) -> Arc<Row> {
        lock(&self.row).clone()
    }

    pub(crate) fn policy_for(&self) -> PolicyFor {
        if self.is_own { PolicyFor::Anonymous } else { PolicyFor::Pushed }
    }

    /// The one in force here, if the run has a chain.
    pub(crate) fn generation(&self) -> Option<Arc<Generation>> {
        self.chain.get().map(|chain| chain.controller.enforcer.generation())
    }
}

/// Those that have a chain on this node, each with it.
pub(crate) fn with_chains(entries: &[Arc<RunEntry>]) -> impl Iterator<Item = (&RunEntry, &Chain)> {
    entries.iter().filter_map(|entry| Some((&**entry, entry.chain.get()?)))
}

/// What the policy in force was made of.
#[derive(Default)]
pub(crate) struct Applied {
    pub row: Option<Arc<Row>>,
    pub epoch: u64,
    /// When a grant runs out, or a failure is tried again.
    pub due: Option<SystemTime>,
}
