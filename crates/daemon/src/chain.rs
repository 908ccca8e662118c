//! A run's door and record on this node. A run has one such chain of lines on each node that its clients come to.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use control::{ControlSocket, Controller};
use enforce::{KillOrder, Pending};
use proxy::Door;
use tokio::task::AbortHandle;

use crate::tables::Deadlines;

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
