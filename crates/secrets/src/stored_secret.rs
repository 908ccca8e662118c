//! A secret in memory, which is read again when its file changes or its time is up.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use config::{CredentialSource, Stamp};
use policy::{CredentialKind, UserError};
use sandbox::lock;
use secrecy::{ExposeSecret, SecretString};

use crate::aws_keys::AwsKeys;
use crate::credential::OnNewSecret;
use crate::error::CredentialError;
use crate::rsa_key::private_key_in;

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(300);
/// However often an origin says 401, a secret is not renewed more often than this.
pub(crate) const MIN_TTL: Duration = Duration::from_secs(5);

/// How long to use what is valid for `lifetime`, so that no request arrives after its end.
pub(crate) fn usable_part(lifetime: Duration) -> Duration {
    lifetime - (lifetime / 5).min(Duration::from_secs(300))
}

pub(crate) struct StoredSecret {
    pub source: CredentialSource,
    pub kind: CredentialKind,
    current: Mutex<Reading>,
    /// When the last reading ended, and how. Held during one, so that requests which wait share it.
    reading: tokio::sync::Mutex<Option<(Instant, Result<(), UserError>)>>,
    expires_soon: AtomicBool,
    /// The state of its file when the scanner last learnt what is in it.
    scanned: Mutex<Option<Stamp>>,
}

struct Reading {
    /// `None` once it is dropped.
    value: Option<SecretString>,
    stamp: Option<Stamp>,
    when: Instant,
    /// If the value itself says when it ends. By the wall clock, which goes on while the machine sleeps.
    usable_until: Option<SystemTime>,
}

impl Reading {
    fn of(source: &CredentialSource, kind: CredentialKind) -> Result<(Self, SecretString), UserError> {
        // The stamp comes first: a change during the read then shows at the next request.
        let stamp = source.stamp();
        let (value, lifetime) = match kind {
            CredentialKind::Header | CredentialKind::OAuth => (source.read()?, None),
            CredentialKind::GitHubApp => (private_key_in(source.read_text()?.expose_secret())?, None),
            CredentialKind::Aws => {
                let text = source.read_text()?;
                let lifetime = AwsKeys::parse(text.expose_secret())?.lifetime()?;
                (text, lifetime)
            }
        };
        let usable_until = match source {
            CredentialSource::Login(login) => login.usable_until(),
            _ => lifetime.and_then(|it| SystemTime::now().checked_add(usable_part(it))),
        };
        Ok((Self { value: Some(value.clone()), stamp, when: Instant::now(), usable_until }, value))
    }
}

impl StoredSecret {
    /// Also returns its first value.
    pub(crate) fn read(source: CredentialSource, kind: CredentialKind) -> Result<(Self, SecretString), UserError> {
        let ((first, value), (reading, expires_soon)) = (Reading::of(&source, kind)?, Default::default());
        Ok((Self { source, kind, scanned: first.stamp.into(), current: first.into(), reading, expires_soon }, value))
    }

    pub(crate) fn with_value<T>(&self, work: impl FnOnce(&str) -> T) -> Result<T, CredentialError> {
        lock(&self.current).value.as_ref().map(|value| work(value.expose_secret())).ok_or(CredentialError::Dropped)
    }

    pub(crate) fn is_stale(&self, ttl: Duration) -> bool {
        let ttl = if self.expires_soon.load(Relaxed) { ttl.min(MIN_TTL) } else { ttl };
        let (stamp, current) = (self.source.stamp(), lock(&self.current));
        let age = current.when.elapsed();
        stamp != current.stamp
            || (self.source.expires() && age >= ttl)
            || current.usable_until.is_some_and(|it| SystemTime::now() >= it)
    }

    pub(crate) async fn read_again(&self, ttl: Duration, on_new: &OnNewSecret<'_>) -> Result<(), CredentialError> {
        let asked = Instant::now();
        let mut last = self.reading.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(ended, _)| *ended > asked) {
            return outcome.clone().map_err(CredentialError::Unreadable);
        }
        if !self.is_stale(ttl) {
            return Ok(());
        }
        let (source, kind) = (self.source.clone(), self.kind);
        let read = tokio::task::spawn_blocking(move || Reading::of(&source.renewed()?, kind)).await?;
        let outcome = read.map(|(reading, value)| {
            if !self.with_value(|old| old == value.expose_secret()).unwrap_or(false) {
                on_new(&value);
            }
            *lock(&self.current) = reading;
            self.expires_soon.store(false, Relaxed);
        });
        *last = Some((Instant::now(), outcome.clone()));
        outcome.map_err(CredentialError::Unreadable)
    }

    /// What its file holds, if that has changed since the last call.
    pub(crate) fn changed_file(&self) -> Option<SecretString> {
        let CredentialSource::File(_) = self.source else { return None };
        let stamp = self.source.stamp();
        let has_changed = std::mem::replace(&mut *lock(&self.scanned), stamp) != stamp;
        has_changed.then(|| Reading::of(&self.source, self.kind).ok().map(|(_, value)| value))?
    }

    pub(crate) fn expire_soon(&self) {
        self.expires_soon.store(true, Relaxed);
    }

    pub(crate) fn forget(&self) {
        lock(&self.current).value = None;
    }
}
