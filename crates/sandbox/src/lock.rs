//! Locking that ignores poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No holder of a lock in doorward leaves its data half changed, so a poisoned one is still good.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
