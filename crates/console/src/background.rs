//! A value that may take long to get, such as a suspended run's status. No page waits long for it.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandbox::lock;

/// How long after the work began a page still waits for it.
pub(crate) const PAGE_WAIT: Duration = Duration::from_millis(300);

pub(crate) struct Background<T>(Arc<(Mutex<Progress<T>>, Condvar)>);

struct Progress<T> {
    latest: Option<T>,
    working_since: Option<Instant>,
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self(Arc::new((Progress { latest: None, working_since: None }.into(), Condvar::new())))
    }
}

impl<T> Clone for Background<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + Send + 'static> Background<T> {
    /// Begins to get a new value, unless that is under way.
    pub(crate) fn renew(&self, work: impl FnOnce() -> T + Send + 'static) {
        let (mut progress, shared) = (lock(&self.0.0), self.0.clone());
        if progress.working_since.is_none() {
            let thread = std::thread::Builder::new().spawn(move || {
                let latest = Some(work());
                *lock(&shared.0) = Progress { latest, working_since: None };
                shared.1.notify_all();
            });
            progress.working_since = thread.ok().map(|_| Instant::now());
        }
    }

    /// The new value if it comes within `wait` of the work's start, and otherwise the one before.
    pub(crate) fn latest(&self, wait: Duration) -> Option<T> {
        let progress = lock(&self.0.0);
        let left = progress.working_since.map(|since| wait.saturating_sub(since.elapsed())).unwrap_or_default();
        let waited = self.0.1.wait_timeout_while(progress, left, |progress| progress.working_since.is_some());
        waited.unwrap_or_else(PoisonError::into_inner).0.latest.clone()
    }

    /// For how long the present work has gone on.
    pub(crate) fn delay(&self) -> Duration {
        lock(&self.0.0).working_since.map(|since| since.elapsed()).unwrap_or_default()
    }
}
