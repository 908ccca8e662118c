//! What each rung must be able to do.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::process::Pid;

use crate::channel::{Channel, KeeperRequest};
use crate::{Error, Launch, MountPlan, Notice, RunLayout};

/// What a rung does in the keeper.
pub(crate) trait Backend {
    /// Forks a keeper for this run, or for a child run. Returns `None` in the new process.
    fn fork(&mut self) -> Result<Option<Pid>, Error>;
    /// All that depends on the machine alone. Returns the run's own folder, then any sockets.
    fn open(&mut self) -> Result<(RunLayout, Vec<OwnedFd>), Error>;
    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<()>;
    /// Stops every process of the run with SIGSTOP.
    fn freeze(&self, command: Pid) -> io::Result<()>;
    /// Ends every process of the run.
    fn close(&mut self, command: Option<Pid>);

    /// Before `build`: what the command inherits beside its standard streams.
    fn take_inherited(&mut self, _: &[BorrowedFd<'static>]) -> io::Result<()> {
        Ok(())
    }

    /// In the command's process: applies the walls, and tests them.
    fn enter_early(&self, _: &MountPlan, _shares_group: bool) -> io::Result<()> {
        Ok(())
    }

    /// The same, for walls that need the door to be open.
    fn enter(&self, _: &MountPlan, _: &Launch, _shares_group: bool, _supervisor: &Channel) -> io::Result<()> {
        Ok(())
    }

    /// When to call `protect_again`: at an urgent condition on the descriptor, or after that time.
    fn mount_watcher(&self) -> Option<(&std::fs::File, Duration)> {
        None
    }

    fn protect_again(&mut self, _urgently: bool) -> io::Result<Vec<Notice>> {
        Ok(Vec::new())
    }

    /// The ports that refused a connection, in a network that only the keeper is in.
    fn refused_ports(&self) -> Vec<u16> {
        Vec::new()
    }

    /// A socket in a network that only the keeper is in.
    fn socket(&self, _request: &KeeperRequest) -> io::Result<OwnedFd> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A step of a wall's self-test.
pub(crate) fn must_fail<T, E>(failure: &str, attempt: Result<T, E>) -> io::Result<()> {
    attempt.map_or(Ok(()), |_| Err(io::Error::other(format!("its wall does not stand: {failure}"))))
}
