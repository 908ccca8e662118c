//! Signs a growing record, and gets it onto the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

use record::Delivery;
use sandbox::lock;

use crate::shared_state::SharedState;

/// Half of the second within which a line is signed and on the disk. The other half is the disk's.
pub const TICK: std::time::Duration = std::time::Duration::from_millis(500);

pub(crate) fn sign_periodically(shared: &Arc<SharedState>) {
    let mut syncing: Option<JoinHandle<()>> = None;
    while let Some(lines) = sign(shared) {
        // On a thread of its own, so that a slow disk does not hold up the next checkpoint.
        if lines > shared.synced.load(Relaxed) && syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            let own = shared.clone();
            syncing =
                Builder::new().spawn(move || sync(&own, lines, false)).inspect_err(|_| sync(shared, lines, false)).ok();
        }
        std::thread::sleep(TICK);
    }
}

pub(crate) fn sign(shared: &SharedState) -> Option<u64> {
    shared.writer.with(|writer| {
        writer.write_counts(false);
        // With no room for it, the next tick tries again.
        let _ = writer.checkpoint();
        *lock(&shared.checkpoint) = writer.last_checkpoint();
        writer.lines()
    })
}

pub(crate) fn sync(shared: &SharedState, lines: u64, whole: bool) {
    match shared.runs.sync(&shared.run, whole || shared.synced.load(Relaxed) == 0) {
        Ok(()) => shared.synced.store(lines, Relaxed),
        // The kernel may have dropped what it could not write, so no later success takes this back.
        Err(error) => shared.report(Delivery::new("sync", "the disk", Some(error.to_string()))),
    }
}
