//! One run's live state. Doors bring their questions here, and only here is a [`Pass`] made:
//! after the judge has spoken and the record has the decision.

#![forbid(unsafe_code)]

mod approvals;
mod asking;
pub mod changes;
mod closure;
mod connect;
mod decisions;
mod generation;
mod history;
mod ledger;
mod limits;
mod live;
mod pass;
pub mod posture;
mod proxy;
mod recorder;
mod refusal;
pub mod remote;
mod request;
mod resolver;
mod scan;
mod served;
mod tool;
mod triggers;
mod vault;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

pub use approvals::{About, Approved, Consent, Lasting, Matter, Pending, Reply, Unapproved, Watched};
use confine::lock;
pub use generation::Generation;
pub use history::{History, need_of};
pub use ledger::{Ledger, Standing, Summary, Watcher};
pub use live::{Answer, Ask, Clerks, Control, Ending, Member, Peer, PeerError, Premises, Steward};
pub use pass::{Pass, Route};
use policy::{Host, Mistake};
pub use proxy::{Proxies, Proxy, ProxyKind};
pub use recorder::{Receipt, Recorder, export, export_endpoint};
pub use refusal::Refusal;
pub use request::{Envelope, RequestPass};
pub use resolver::this_machines_floor;
use ring::digest::{SHA256, digest};
pub use scan::{Scanner, Sieve};
pub use served::{Opening, Served};
use tokio::sync::watch;

pub struct Warden {
    pub ledger: Arc<Ledger>,
    generation: watch::Sender<Arc<Generation>>,
    closures: Mutex<closure::Closures>,
    /// The approvals that were given for a time.
    consents: Mutex<Vec<Consent>>,
    usage: limits::Usage,
    open: Mutex<Open>,
    /// A child run's connections count against its parent's limits too.
    parent: Option<Arc<Warden>>,
    shared: Arc<Shared>,
}

/// What a run shares with its child runs.
struct Shared {
    resolver: resolver::Resolver,
    proxies: Proxies,
    /// The host or server from which any of them first received untrusted content.
    untrusted_from: OnceLock<String>,
    tool_calls: Mutex<tool::Calls>,
    reach: settings::Reach,
    questions: approvals::Questions,
    triggers: triggers::Triggers,
    /// Each required signal, and whether it passed when it was last read.
    posture: Mutex<Vec<(policy::Signal, bool)>>,
}

/// The connections that are open now.
#[derive(Default)]
struct Open {
    total: u32,
    per_host: HashMap<Host, u32>,
}

impl Warden {
    /// Records `first` as the run's policy.
    pub fn new(
        ledger: Arc<Ledger>,
        first: Generation,
        proxies: Proxies,
        reach: &settings::Reach,
    ) -> Result<Arc<Self>, Mistake> {
        approvals::Announcer::of(&first.policy.document().guard, reach)?;
        let (resolver, untrusted_from, questions, triggers, posture, tool_calls) = Default::default();
        let shared = Shared {
            resolver,
            proxies,
            untrusted_from,
            reach: reach.clone(),
            questions,
            triggers,
            posture,
            tool_calls,
        };
        Self::with(ledger, first, None, Arc::new(shared))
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
        let (usage, generation) = (limits::Usage::new(&first), watch::Sender::new(Arc::new(first)));
        let (closures, consents, open) = Default::default();
        Ok(Arc::new(Self { ledger, generation, closures, consents, usage, open, parent, shared }))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }

    /// This run, then each that it is a child of.
    fn line(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |warden| warden.parent.as_deref())
    }

    fn outermost(&self) -> &Self {
        self.line().last().unwrap_or(self)
    }
}

/// The variable with the token that opens whatever doorward listens on.
pub const API_TOKEN: &str = "DOORWARD_API_TOKEN";

/// Refuses a secret of doorward's own, from the variable `name`, that could be guessed.
pub fn check_length(name: &str, secret: &str) -> Result<(), policy::Mistake> {
    let mend = "give at least 16 characters, as from `openssl rand -hex 32`";
    if secret.len() < 16 {
        Err(policy::Mistake::new(format!("{name} is short enough to be guessed"), mend))
    } else {
        Ok(())
    }
}

/// By digests, so that the time of the comparison tells nothing.
pub fn is_same_secret(one: impl AsRef<[u8]>, other: impl AsRef<[u8]>) -> bool {
    digest(&SHA256, one.as_ref()).as_ref() == digest(&SHA256, other.as_ref()).as_ref()
}

/// The token in the value of an `Authorization` header.
pub fn bearer_token(authorization: &[u8]) -> Option<&str> {
    let (scheme, token) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A variable that is empty counts as not set.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
