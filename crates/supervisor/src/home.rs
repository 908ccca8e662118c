//! Looks after a run's home while the run lasts.

use std::sync::Arc;
use std::time::Duration;

use enforce::RunLog;
use proxy::Door;
use sandbox::SandboxHandle;
use tokio::runtime::Handle;
use workspace::HomeInUse;

use crate::doors::start_after;

/// An agent reads its login again before it renews it, so this is how stale it can be.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(crate) fn keep_current(home: &Arc<HomeInUse>, runtime: &Handle, log: &Arc<RunLog>) {
    let (home, log) = (home.clone(), log.clone());
    if home.has_agents() {
        start_after(runtime, LOOK_EVERY, move || {
            loop {
                home.keep_current().iter().for_each(|note| log.notify(note));
                std::thread::sleep(LOOK_EVERY);
            }
        });
    }
}

/// Lets the user's browser reach an agent that waits for a sign-in.
pub(crate) fn open_for_sign_in(ports: &[u16], inside: &Arc<SandboxHandle>, runtime: &Handle, log: &RunLog) {
    let _entered = runtime.enter();
    for &port in ports.iter().filter(|_| !inside.shares_localhost()) {
        if let Err(error) = Door::publish(inside, port, port) {
            log.notify(&format!("a sign-in cannot come back on port {port}: {error}"));
        }
    }
}
