//! What a controller can do to its run beyond the door.

use std::io;
use std::time::Duration;

use policy::{Policy, UserError};
use sandbox::StopMethod;

pub trait Backend: Send + Sync {
    /// Whether doorward started the run's processes, and so can stop them.
    fn runs_client(&self) -> bool;
    /// Makes ready what `policy` needs.
    fn prepare(&self, policy: &Policy) -> Result<(), UserError>;
    /// Drops what `policy` does not need, and returns once open connections have been judged anew.
    fn settle(&self, policy: &Policy);
    /// Returns false if the command was not running.
    fn stop(&self, how: StopMethod) -> io::Result<bool>;
    /// For what cannot wait for the summary at the end.
    fn tell(&self, text: &str);
    /// Does `work` after `delay`. It may block the caller only if nothing in `work` can wait for a process.
    fn later(&self, delay: Duration, work: Box<dyn FnOnce() + Send>);
}

/// A client that something else confines, such as a container. All that doorward has of it is its door.
pub struct ExternalClient;

impl Backend for ExternalClient {
    fn runs_client(&self) -> bool {
        false
    }

    fn prepare(&self, _: &Policy) -> Result<(), UserError> {
        Ok(())
    }

    fn settle(&self, _: &Policy) {}

    fn stop(&self, _: StopMethod) -> io::Result<bool> {
        Ok(false)
    }

    fn tell(&self, _: &str) {}

    /// There is no process to give time to.
    fn later(&self, _: Duration, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}
