//! Signs a growing record, and gets it onto the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

use record::Delivery;

use super::{Desk, Recorder};
use crate::lock;

pub(super) fn keep(desk: &Arc<Desk>) {
    let mut syncing: Option<JoinHandle<()>> = None;
    while let Some(lines) = sign(desk) {
        // On a thread of its own, so that a slow disk does not hold up the next checkpoint.
        if lines > desk.synced.load(Relaxed) && syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            let shared = desk.clone();
            syncing = Builder::new()
                .spawn(move || sync(&shared, lines, false))
                .inspect_err(|_| sync(desk, lines, false))
                .ok();
        }
        std::thread::sleep(Recorder::TICK);
    }
}

pub(super) fn sign(desk: &Desk) -> Option<u64> {
    desk.ledger.with_writer(|writer| {
        writer.write_counts(false);
        // With no room for it, the next tick tries again.
        let _ = writer.checkpoint();
        *lock(&desk.checkpoint) = writer.last_checkpoint();
        writer.lines()
    })
}

pub(super) fn sync(desk: &Desk, lines: u64, whole: bool) {
    match desk.runs.sync(&desk.run, whole || desk.synced.load(Relaxed) == 0) {
        Ok(()) => desk.synced.store(lines, Relaxed),
        // The kernel may have dropped what it could not write, so no later success takes this back.
        Err(error) => desk.report(Delivery::new("sync", "the disk", Some(error.to_string()))),
    }
}
