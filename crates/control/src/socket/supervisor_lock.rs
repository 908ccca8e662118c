//! Finds a run's supervisor without its help, so that one which is suspended or stuck can still be reached.
//!
//! The supervisor holds a POSIX lock on an empty file, and the kernel names the holder. Unlike a stored process
//! id, that is never stale, and is right in whichever PID namespace asks.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, Pid, Signal, fcntl_getlk, kill_process};

pub(super) struct Supervisor(Pid);

impl Supervisor {
    /// This process is found by `path` until the file is dropped.
    pub(super) fn register(path: &Path) -> io::Result<File> {
        let file = File::create(path)?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
        Ok(file)
    }

    /// `None` if it has ended, or is in a PID namespace out of sight.
    pub(super) fn find(path: &Path) -> Option<Self> {
        fcntl_getlk(File::open(path).ok()?, &FlockType::WriteLock.into()).ok()??.pid.map(Self)
    }

    /// `None` where the system does not say.
    pub(super) fn is_suspended(&self) -> Option<bool> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0.as_raw_nonzero())).ok()?;
        Some(stat.rsplit_once(") ")?.1.starts_with('T'))
    }

    pub(super) fn wake(&self) {
        // The signal is passed on to the command, and would thaw one that is frozen.
        if self.is_suspended() != Some(false) {
            let _ = kill_process(self.0, Signal::CONT);
        }
    }

    pub(super) fn kill(&self) -> io::Result<()> {
        Ok(kill_process(self.0, Signal::KILL)?)
    }
}
