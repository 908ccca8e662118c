//! One run's live state. Doors bring their questions here, and only here is a [`Pass`] made:
//! after the judge has spoken and the record has the decision.

#![forbid(unsafe_code)]

mod connect;
mod generation;
mod ledger;
mod live;
mod pass;
mod proxy;
mod recorder;
mod refusal;
mod request;
mod resolver;
mod scan;
mod vault;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use generation::Generation;
pub use ledger::{Ledger, Standing, Summary};
pub use live::{Answer, Ask, Control, Member, Peer, Premises, Steward};
pub use pass::{Pass, Route};
use policy::{Host, Mistake};
pub use proxy::{Proxies, Proxy, ProxyKind};
pub use recorder::{Receipt, Recorder, export, export_endpoint};
pub use refusal::Refusal;
pub use request::{Envelope, RequestPass};
pub use resolver::this_machines_floor;
pub use scan::{Scanner, Sieve};
use tokio::sync::watch;

pub struct Warden {
    pub ledger: Arc<Ledger>,
    generation: watch::Sender<Arc<Generation>>,
    /// What halted the run.
    halt: Mutex<Option<String>>,
    open: Mutex<Open>,
    /// A child run's connections count against its parent's limits too.
    parent: Option<Arc<Warden>>,
    shared: Arc<Shared>,
}

/// What a run shares with its child runs.
struct Shared {
    resolver: resolver::Resolver,
    proxies: Proxies,
    /// The host from which any of them first received untrusted content.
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
    pub fn new(ledger: Arc<Ledger>, first: Generation, proxies: Proxies) -> Result<Arc<Self>, Mistake> {
        Self::with(
            ledger,
            first,
            None,
            Arc::new(Shared { resolver: Default::default(), proxies, untrusted_from: OnceLock::new() }),
        )
    }

    pub fn for_child(
        self: &Arc<Self>,
        ledger: Arc<Ledger>,
        policy: policy::Policy,
        reach: &settings::Reach,
    ) -> Result<Arc<Self>, Mistake> {
        let mut first = self.generation().next(policy, reach)?;
        first.number = 1;
        Self::with(ledger, first, Some(self.clone()), self.shared.clone())
    }

    fn with(
        ledger: Arc<Ledger>,
        first: Generation,
        parent: Option<Arc<Self>>,
        shared: Arc<Shared>,
    ) -> Result<Arc<Self>, Mistake> {
        ledger.announce(&first, "first-apply")?;
        let generation = watch::Sender::new(Arc::new(first));
        Ok(Arc::new(Self { ledger, generation, halt: Mutex::default(), open: Mutex::default(), parent, shared }))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }
}

/// No holder of these locks leaves its data half changed, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
