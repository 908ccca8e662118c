//! A run's writer, as the threads that decide, sign and seal share it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Writer;

/// It is empty once the record is sealed.
pub struct SharedWriter(Mutex<Option<Writer>>);

impl SharedWriter {
    pub fn new(writer: Writer) -> Self {
        Self(Mutex::new(Some(writer)))
    }

    /// `None` once the record is sealed.
    pub fn with<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> Option<T> {
        self.lock().as_mut().map(work)
    }

    /// No line is written after this.
    pub fn take(&self) -> Option<Writer> {
        self.lock().take()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Writer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
