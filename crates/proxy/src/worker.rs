//! A thread with a runtime of its own. It passes a request along without waking another thread, which
//! would be most of its cost.

use std::io;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

/// Its thread ends when it is dropped.
pub struct Worker {
    pub runtime: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Worker {
    /// For one run.
    pub fn start() -> io::Result<Self> {
        Self::with_blocking_threads(64)
    }

    /// At most `max` lookups, and other calls that block, go on at once.
    pub fn with_blocking_threads(max: usize) -> io::Result<Self> {
        // A thread that is started during a burst would stay a batch job.
        let as_usual = || sandbox::schedule_as_batch(false);
        let runtime =
            Builder::new_current_thread().enable_all().max_blocking_threads(max).on_thread_start(as_usual).build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let runtime = DetachedRuntime(Some(runtime));
        let serve = move || {
            as_usual();
            _ = runtime.0.as_ref().map(|runtime| runtime.block_on(stopped));
        };
        let thread = thread::Builder::new().name("door".into()).spawn(serve)?;
        Ok(Self { runtime: handle, stop, thread })
    }

    /// Waits until every connection is dropped, and so has its close recorded.
    pub fn stop(self) {
        drop(self.stop);
        // A panic on that thread has been printed already.
        let _ = self.thread.join();
    }
}

/// A runtime that can be dropped anywhere, also in a task. A lookup that hangs is left behind.
struct DetachedRuntime(Option<Runtime>);

impl Drop for DetachedRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Runs `work` on a worker's thread, after all that is waiting there, and waits for it.
pub fn run_and_wait<T: Send + 'static>(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    let (done, wait) = oneshot::channel();
    runtime.spawn(async { drop(done.send(work.await)) });
    wait.blocking_recv().ok()
}
