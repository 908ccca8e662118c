//! What a node holds of one run.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use control::{ControlSocket, Controller};
use enforce::{Generation, KillOrder, Pending};
use proxy::Door;
use sandbox::lock;
use tokio::task::AbortHandle;

use crate::settings::PolicyFor;
use crate::tables::{Deadlines, Row};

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

/// A run's door and record on this node. A run has one such chain of lines on each node that its clients come to.
pub(crate) struct Chain {
    pub id: String,
    pub controller: Arc<Controller>,
    pub door: Arc<Door>,
    /// `None` once it is sealed.
    pub socket: Mutex<Option<Socket>>,
    /// How many lines were signed, and how many of them the shared database has.
    pub signed: AtomicU64,
    pub shipped: AtomicU64,
    /// What the database was last told, and the `limits.idle` that went into it.
    pub deadlines: Mutex<(Deadlines, Option<policy::Period>)>,
}

impl Chain {
    pub(crate) fn kill(&self, cause: &str) {
        // What fails is in the record. The door is closed whatever does.
        let _ = self.controller.kill(&KillOrder::all_steps(cause, policy::Reason::Halted));
    }

    /// No file is the run's own, so none can be answered with "always".
    pub(crate) fn questions(&self) -> Vec<Pending> {
        self.controller
            .enforcer
            .questions()
            .iter()
            .map(|question| Pending { always: None, ..question.pending() })
            .collect()
    }
}

/// A chain's control socket. Dropping it takes the chain off the list of live runs.
pub(crate) struct Socket {
    pub _listed: ControlSocket,
    pub answering: AbortHandle,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.answering.abort();
    }
}
