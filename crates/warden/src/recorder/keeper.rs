//! Signs a growing record, and gets it onto the disk.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

use record::Delivery;

use super::{Desk, Recorder};
use crate::lock;

pub(super) const SYNC: &str = "/bin/sync";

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

/// Gets the last lines onto the disk. A process cannot end while one of its threads waits for that, so
/// `sync` is left to wait. A run that ended within its first tick and decided nothing is left to the kernel.
pub(super) fn sync_at_last(desk: &Desk, may_run_sync: bool, has_decided: bool) {
    if !has_decided && desk.synced.load(Relaxed) == 0 {
        return;
    }
    let mut command = Command::new(SYNC);
    command.args(desk.runs.files_of(&desk.run)).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if !(may_run_sync && command.spawn().is_ok()) {
        sync(desk, u64::MAX, true);
    }
}
