//! More threads for a door that is busy. Each accepts from the same listener and keeps its
//! connections to itself, so no request is handed between threads. A quiet run starts none.

use std::thread;

use sandbox::lock;
use tokio::runtime::Handle;

use crate::door::Door;
use crate::worker::{Worker, run_and_wait};

const MAX_THREADS: usize = 4;

impl Door {
    pub(crate) fn start_workers(&self) -> Vec<Handle> {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        if let Some(worker_pool) = lock(&self.worker_pool).as_mut().filter(|worker_pool| worker_pool.is_empty()) {
            // Without them the door is only slower.
            worker_pool.extend((1..threads).map_while(|_| Worker::start().ok()));
        }
        self.worker_runtimes()
    }

    fn worker_runtimes(&self) -> Vec<Handle> {
        lock(&self.worker_pool).iter().flatten().map(|worker| worker.runtime.clone()).collect()
    }

    /// Blocks until each further thread has done what was waiting there, such as cutting its connections.
    pub fn wait_for_workers(&self) {
        self.worker_runtimes().iter().for_each(|worker| _ = run_and_wait(worker, tokio::task::yield_now()));
    }

    /// For good. It ends their connections, and waits until the closes are recorded.
    pub fn stop_workers(&self) {
        let worker_pool = lock(&self.worker_pool).take();
        worker_pool.into_iter().flatten().for_each(Worker::stop);
    }
}
