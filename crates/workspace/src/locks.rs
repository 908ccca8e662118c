//! Locks in the state folder. The system lifts them when their holder dies, so they also tell what is live.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

pub(crate) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Waits for it.
pub(crate) fn exclusive(path: &Path) -> io::Result<File> {
    let file = open(path)?;
    file.lock().map(|()| file)
}

pub(crate) fn shared(path: &Path) -> io::Result<File> {
    let file = open(path)?;
    file.lock_shared().map(|()| file)
}

/// `None` if somebody holds it.
pub(crate) fn if_free(path: &Path) -> io::Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
