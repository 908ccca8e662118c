//! Keeps a file that was given as standard input from being written.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{FileType, fstat};
use rustix::stdio;

/// Standard input, opened anew through a read-only mount, beside the caller's own.
pub(super) struct ReadOnlyStdin([OwnedFd; 2]);

impl ReadOnlyStdin {
    /// Through `/dev/stdin`, a file that was given to read could be opened again to write. `reopen`
    /// opens a path read-only for good.
    pub(super) fn new(reopen: impl FnOnce(&std::path::Path) -> io::Result<OwnedFd>) -> Option<Self> {
        let given =
            fstat(stdio::stdin()).ok().filter(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)?;
        rustix::fs::fcntl_getfl(stdio::stdin()).ok().filter(|flags| !flags.intersects(rustix::fs::OFlags::RWMODE))?;
        let copy = reopen(&std::fs::read_link("/proc/self/fd/0").ok()?).ok()?;
        fstat(&copy).ok().filter(|stat| stat.st_ino == given.st_ino)?;
        let both = Self([stdio::stdin().try_clone_to_owned().ok()?, copy]);
        both.pass_position(0);
        stdio::dup2_stdin(&both.0[1]).ok().map(|()| both)
    }

    /// The caller's script goes on reading where the command stopped.
    pub(super) fn restore_position(&self) {
        self.pass_position(1);
    }

    fn pass_position(&self, from: usize) {
        // A regular file can always be sought in.
        let _ = rustix::fs::tell(&self.0[from])
            .and_then(|place| rustix::fs::seek(&self.0[1 - from], rustix::fs::SeekFrom::Start(place)));
    }
}
