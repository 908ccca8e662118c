//! A secret in memory, which is read again when its file changes or its time is up.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use config::{CredentialSource, Stamp};
use policy::UserError;
use sandbox::lock;
use secrecy::{ExposeSecret, SecretString};

use crate::credential::{CredentialError, OnNewSecret};

/// However often an origin says 401, a command is not run more often than this.
const MIN_TTL: Duration = Duration::from_secs(5);

pub(crate) struct StoredSecret {
    pub source: CredentialSource,
    current: Mutex<Reading>,
    /// Held while the source is read, so that requests which wait share one reading.
    reading: tokio::sync::Mutex<()>,
    expires_soon: AtomicBool,
    /// The state of its file when the scanner last learnt what is in it.
    scanned: Mutex<Option<Stamp>>,
}

struct Reading {
    /// `None` once it is dropped.
    value: Option<SecretString>,
    stamp: Option<Stamp>,
    when: Instant,
}

impl Reading {
    fn of(source: &CredentialSource) -> Result<(Self, SecretString), UserError> {
        // The stamp comes first: a change during the read then shows at the next request.
        let (stamp, value) = (source.stamp(), source.read()?);
        Ok((Self { value: Some(value.clone()), stamp, when: Instant::now() }, value))
    }
}

impl StoredSecret {
    /// Also returns its first value.
    pub(crate) fn read(source: CredentialSource) -> Result<(Self, SecretString), UserError> {
        let ((first, value), (reading, expires_soon)) = (Reading::of(&source)?, Default::default());
        Ok((Self { source, scanned: first.stamp.into(), current: first.into(), reading, expires_soon }, value))
    }

    pub(crate) fn with_value<T>(&self, work: impl FnOnce(&str) -> T) -> Result<T, CredentialError> {
        lock(&self.current).value.as_ref().map(|value| work(value.expose_secret())).ok_or(CredentialError::Dropped)
    }

    pub(crate) fn is_stale(&self, ttl: Duration) -> bool {
        let ttl = if self.expires_soon.load(Relaxed) { ttl.min(MIN_TTL) } else { ttl };
        let (stamp, current) = (self.source.stamp(), lock(&self.current));
        stamp != current.stamp || (self.source.expires() && current.when.elapsed() >= ttl)
    }

    pub(crate) async fn read_again(&self, ttl: Duration, on_new: OnNewSecret<'_>) -> Result<(), CredentialError> {
        let _reading = self.reading.lock().await;
        if self.is_stale(ttl) {
            let source = self.source.clone();
            let read = tokio::task::spawn_blocking(move || Reading::of(&source)).await?;
            let (reading, value) = read.map_err(CredentialError::Unreadable)?;
            if !self.with_value(|old| old == value.expose_secret()).unwrap_or(false) {
                on_new(&value);
            }
            *lock(&self.current) = reading;
            self.expires_soon.store(false, Relaxed);
        }
        Ok(())
    }

    /// What its file holds, if that has changed since the last call.
    pub(crate) fn changed_file(&self) -> Option<SecretString> {
        let CredentialSource::File(_) = self.source else { return None };
        let stamp = self.source.stamp();
        let has_changed = std::mem::replace(&mut *lock(&self.scanned), stamp) != stamp;
        has_changed.then(|| self.source.read().ok())?
    }

    pub(crate) fn expire_soon(&self) {
        self.expires_soon.store(true, Relaxed);
    }

    pub(crate) fn forget(&self) {
        lock(&self.current).value = None;
    }
}
