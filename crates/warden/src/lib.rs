//! One run's live state. Doors bring their questions here, and only here is a [`Pass`] made:
//! after the judge has spoken and the record has the decision.

#![forbid(unsafe_code)]

mod connect;
mod generation;
mod ledger;
mod pass;
mod proxy;
mod refusal;
mod request;
mod resolver;
mod scan;
mod vault;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use generation::Generation;
pub use ledger::{Ledger, Summary};
pub use pass::{Pass, Route};
use policy::{Host, Mistake};
pub use proxy::{Proxies, Proxy, ProxyKind};
pub use refusal::Refusal;
pub use request::{Envelope, RequestPass};
pub use resolver::this_machines_floor;
pub use scan::{Scanner, Sieve};
use tokio::sync::watch;

pub struct Warden {
    pub ledger: Ledger,
    generation: watch::Sender<Arc<Generation>>,
    resolver: resolver::Resolver,
    proxies: Proxies,
    open: Mutex<Open>,
    /// The host from which the run first received untrusted content.
    untrusted_from: OnceLock<Host>,
}

/// The connections that are open now.
#[derive(Default)]
struct Open {
    total: u32,
    per_host: HashMap<Host, u32>,
}

impl Warden {
    /// Records `first` as the run's policy.
    pub fn new(ledger: Ledger, first: Generation, proxies: Proxies) -> Result<Arc<Self>, Mistake> {
        ledger.announce(&first, "first-apply")?;
        Ok(Arc::new(Self {
            ledger,
            generation: watch::Sender::new(Arc::new(first)),
            resolver: resolver::Resolver::default(),
            proxies,
            open: Mutex::default(),
            untrusted_from: OnceLock::new(),
        }))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }
}

/// No holder of these locks leaves its data half changed, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
