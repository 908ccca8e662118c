//! Work on another CPU while a run starts.

use std::io;
use std::thread::JoinHandle;

use crate::job::Job;
use crate::sys;

/// It, and the threads that it starts, never take a signal that is the command's. Dropping it waits for it, so that
/// after a failed start it writes nothing into a folder that is being removed.
pub struct SideThread<T>(Option<JoinHandle<T>>);

impl<T: Send + 'static> SideThread<T> {
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let before = Job::forwarded_signals().apply(libc::SIG_BLOCK);
        let (placed, is_placed) = std::sync::mpsc::channel::<()>();
        let thread = std::thread::Builder::new().spawn(move || {
            // Until then, a thread that it starts would be kept from one CPU for good.
            let _ = is_placed.recv();
            work()
        });
        before.apply(libc::SIG_SETMASK);
        thread.inspect(sys::move_thread_to_another_cpu).inspect(|_| drop(placed)).map(|thread| Self(Some(thread)))
    }

    /// `None` if the work panicked.
    pub fn join(mut self) -> Option<T> {
        self.0.take()?.join().ok()
    }
}

impl<T> Drop for SideThread<T> {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}
