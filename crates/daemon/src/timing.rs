//! How often a node does its recurring work, and how long it goes on without its database.

use std::io;
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(100);
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a node goes on after it last heard from a shared database.
pub(crate) const LEASE: Duration = Duration::from_secs(5);
/// After this long without a heartbeat, a node has surely closed its doors.
pub(crate) const NODE_TIMEOUT: Duration =
    LEASE.saturating_add(HEARTBEAT_INTERVAL).saturating_add(Duration::from_secs(1));

/// Repeats `work` on a thread of that name, for as long as the process lives.
pub(crate) fn every(name: &str, pause: Duration, mut work: impl FnMut() + Send + 'static) -> io::Result<()> {
    let repeat = move || loop {
        std::thread::sleep(pause);
        work();
    };
    std::thread::Builder::new().name(name.into()).spawn(repeat).map(drop)
}
