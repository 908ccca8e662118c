//! Authenticates the clients of the proxy doors, and shares the limit on connections among their runs.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use policy::Reason;
use sandbox::lock;
use secrets::is_same_secret;
use tokio::sync::oneshot;

use crate::door::Door;

/// A client's door, or the reason and the detail of its refusal.
pub type Admission<'a> = Pin<Box<dyn Future<Output = Result<Arc<Door>, (Reason, String)>> + Send + 'a>>;

/// Knows which run a client belongs to.
pub trait Authenticator: Send + Sync {
    /// Its record gets the refusals of clients that belong to no run.
    fn own_door(&self) -> Arc<Door>;
    fn wants_login(&self) -> bool;
    /// Whether a run logs in by this name.
    fn knows(&self, user: &[u8]) -> bool;
    /// `login` is `USER:PASSWORD`. A client on a Unix socket has no `source`.
    fn admit<'a>(&'a self, source: Option<IpAddr>, login: Option<&'a [u8]>) -> Admission<'a>;
}

pub struct ProxyListener {
    pub(crate) authenticator: Arc<dyn Authenticator>,
    pub(crate) pending_handshakes: PendingHandshakes,
    max_clients: AtomicUsize,
    taken: AtomicUsize,
}

/// One admitted client's share of the limit.
pub(crate) struct ClientSlot(Arc<ProxyListener>, Arc<Door>);

impl ProxyListener {
    pub fn new(authenticator: Arc<dyn Authenticator>, max_handshakes: usize) -> Arc<Self> {
        Arc::new(Self {
            authenticator,
            pending_handshakes: PendingHandshakes::new(max_handshakes),
            max_clients: usize::MAX.into(),
            taken: 0.into(),
        })
    }

    pub fn set_max_clients(&self, max_clients: usize) {
        self.max_clients.store(max_clients, Relaxed);
    }

    /// How many clients are admitted and still connected.
    pub fn clients(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// A run may hold three slots for each that is still free, so some are always left for the others.
    pub(crate) fn slot(self: &Arc<Self>, door: &Arc<Door>) -> Option<ClientSlot> {
        let (taken, held) = (self.taken.fetch_add(1, Relaxed), door.clients.fetch_add(1, Relaxed));
        let slot = ClientSlot(self.clone(), door.clone());
        (held < self.max_clients.load(Relaxed).saturating_sub(taken).saturating_mul(3)).then_some(slot)
    }
}

impl Drop for ClientSlot {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
        self.1.clients.fetch_sub(1, Relaxed);
    }
}

/// For a run's door that other programs can reach too.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: String,
}

pub(crate) struct SingleRun(pub Arc<Door>, pub Option<Login>);

impl Authenticator for SingleRun {
    fn own_door(&self) -> Arc<Door> {
        self.0.clone()
    }

    fn wants_login(&self) -> bool {
        self.1.is_some()
    }

    fn knows(&self, user: &[u8]) -> bool {
        self.1.as_ref().is_some_and(|login| login.user.as_bytes() == user)
    }

    fn admit<'a>(&'a self, _: Option<IpAddr>, given: Option<&'a [u8]>) -> Admission<'a> {
        let fits = |Login { user, password }: &Login| {
            given.is_some_and(|given| is_same_secret(given, format!("{user}:{password}")))
        };
        Box::pin(std::future::ready(match self.1.as_ref().is_none_or(fits) {
            true => Ok(self.0.clone()),
            false => Err((Reason::Unauthenticated, "a client of the proxy door lacks this run's password".into())),
        }))
    }
}

/// The clients that have not yet said who they are. When there are too many, the one that has waited
/// longest among those of the most crowded source makes room. So silent clients keep nobody out.
pub struct PendingHandshakes {
    max: usize,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    /// In the order of arrival. Dropping a sender sends its client away.
    by_source: HashMap<Option<IpAddr>, BTreeMap<u64, oneshot::Sender<()>>>,
    count: usize,
    arrivals: u64,
}

struct Place<'a>(&'a PendingHandshakes, Option<IpAddr>, u64);

impl PendingHandshakes {
    pub fn new(max: usize) -> Self {
        Self { max, waiting: Mutex::default() }
    }

    /// Ends when this client must make room.
    pub async fn wait(&self, source: Option<IpAddr>) {
        let (place, sent_away) = oneshot::channel();
        let _place = {
            let mut waiting = lock(&self.waiting);
            if waiting.count >= self.max {
                let crowded = waiting.by_source.iter().max_by_key(|(_, places)| places.len());
                let oldest = crowded.and_then(|(source, places)| Some((*source, *places.keys().next()?)));
                oldest.into_iter().for_each(|(source, number)| waiting.remove(source, number));
            }
            (waiting.count, waiting.arrivals) = (waiting.count + 1, waiting.arrivals + 1);
            let number = waiting.arrivals;
            waiting.by_source.entry(source).or_default().insert(number, place);
            Place(self, source, number)
        };
        let _ = sent_away.await;
    }
}

impl Waiting {
    fn remove(&mut self, source: Option<IpAddr>, number: u64) {
        let Some(places) = self.by_source.get_mut(&source) else { return };
        self.count -= usize::from(places.remove(&number).is_some());
        if places.is_empty() {
            self.by_source.remove(&source);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        lock(&self.0.waiting).remove(self.1, self.2);
    }
}
