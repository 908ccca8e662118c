//! Keeps a file that was handed over to be read from being written.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Access, FileType, OFlags, access, fcntl_getfl, fstat};

use crate::error::Context;
use crate::sys;

/// The caller's descriptor, and the file opened anew through a read-only mount.
pub(super) struct ReadOnlyInput([OwnedFd; 2]);

impl ReadOnlyInput {
    /// Through `/dev/fd`, a file that was given to read could be opened again to write. `reopen` opens a path
    /// read-only for good. `None` if there is no such danger.
    pub(super) fn replace(
        given: BorrowedFd<'static>,
        reopen: impl FnOnce(&Path) -> io::Result<OwnedFd>,
    ) -> io::Result<Option<Self>> {
        let (Ok(file), Ok(flags)) = (fstat(given), fcntl_getfl(given)) else { return Ok(None) };
        if FileType::from_raw_mode(file.st_mode) != FileType::RegularFile || flags.intersects(OFlags::RWMODE) {
            return Ok(None);
        }
        let link = format!("/proc/self/fd/{}", given.as_raw_fd());
        let copy = std::fs::read_link(&link).and_then(|path| reopen(&path)).and_then(|copy| match fstat(&copy)? {
            copied if copied.st_ino == file.st_ino => Ok(copy),
            _ => Err(io::ErrorKind::NotFound.into()),
        });
        if copy.is_err() && (file.st_nlink == 0 || access(&link, Access::WRITE_OK).is_err()) {
            return Ok(None);
        }
        let what =
            format!("keeping descriptor {} read-only (put `cat` between its file and doorward)", given.as_raw_fd());
        let both = Self([given.try_clone_to_owned()?, copy.context(what)?]);
        both.pass_position(0);
        sys::replace_inherited(given, both.0[1].as_fd()).map(|()| Some(both))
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
