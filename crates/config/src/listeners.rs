//! The ports at which this user's doorward listens. No run may reach them, at any address of this machine.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::files::make_private_folder;

/// A port counts for as long as this is held, however its process ends.
pub struct OwnListener {
    _locked: File,
}

/// Several listeners may have one port, at different addresses. Each locks a slot for itself alone, so
/// that those who look can share theirs, and are never taken for a listener.
fn slot_of(state: &Path, port: u16, slot: u64) -> PathBuf {
    state.join("listeners").join(format!("{port}.{slot}"))
}

impl OwnListener {
    pub fn register(state: &Path, port: u16) -> io::Result<Self> {
        make_private_folder(&state.join("listeners"))?;
        let mut slot = 0;
        loop {
            let file = File::options().create(true).append(true).open(slot_of(state, port, slot))?;
            match file.try_lock() {
                Ok(()) => return Ok(Self { _locked: file }),
                Err(TryLockError::WouldBlock) => slot += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// In doubt, it is.
    pub fn is_on(state: &Path, port: u16) -> bool {
        let slots = (0..).map(|slot| File::open(slot_of(state, port, slot)));
        slots
            .take_while(|slot| !slot.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound))
            .any(|slot| !slot.is_ok_and(|file| file.try_lock_shared().is_ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_counts_while_any_listener_has_it_and_not_while_it_is_looked_at() {
        let state = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| OwnListener::register(state.path(), 80).unwrap());
        drop(first);
        assert!(OwnListener::is_on(state.path(), 80) && !OwnListener::is_on(state.path(), 81));
        drop(second);
        let looked_at = File::open(slot_of(state.path(), 80, 0)).unwrap();
        looked_at.lock_shared().unwrap();
        assert!(!OwnListener::is_on(state.path(), 80));
    }
}
