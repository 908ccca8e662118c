//! `truncate`, which Landlock does not see before ABI 3. It does see an `open`, so a thread of the supervisor's takes on
//! the run's rules, and opens the file to write.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, ftruncate, open, openat2};
use rustix::io::Errno;

use crate::linux::call::{Call, Result, errno};
use crate::linux::restrict::drop_capabilities;
use crate::sys;

/// It leaves the calling thread confined, so that must end afterwards.
pub(super) fn truncate(call: &Call, rulesets: &[OwnedFd]) -> Result<i32> {
    if rulesets.is_empty() {
        return Err(Errno::PERM);
    }
    let place = OFlags::PATH | OFlags::CLOEXEC;
    let (folder, path) = (open(call.in_proc("cwd"), place, Mode::empty())?, call.path(0)?);
    let length = u64::try_from(call.wide_argument(1) as i64).map_err(|_| Errno::INVAL)?;
    drop_capabilities().map_err(errno)?;
    rulesets.iter().try_for_each(|ruleset| sys::restrict_thread(ruleset.as_fd())).map_err(errno)?;
    // Here `/proc/self/fd` would name the supervisor's descriptors.
    let file = openat2(folder, path, place, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?;
    match FileType::from_raw_mode(fstat(&file)?.st_mode) {
        FileType::RegularFile => {}
        FileType::Directory => return Err(Errno::ISDIR),
        _ => return Err(Errno::INVAL),
    }
    let file = open(format!("/proc/self/fd/{}", file.as_raw_fd()), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    ftruncate(file, length).map(|()| 0)
}
