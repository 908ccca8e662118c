//! The machine's own resolver, briefly cached. It is asked only about names that were allowed.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use policy::{Floor, Name};
use sandbox::lock;
use tokio::sync::{OnceCell, Semaphore};

/// The system resolver does not tell how long an answer is good for.
const ANSWER_TTL: Duration = Duration::from_secs(10);
const FAILURE_TTL: Duration = Duration::from_secs(1);
const OWN_ADDRESSES_TTL: Duration = Duration::from_secs(1);
const MAX_NAMES: usize = 4096;
/// Each holds a thread, and the daemon's runs share those.
const MAX_LOOKUPS: usize = 48;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    #[error("the name does not resolve: {0}")]
    Failed(Arc<std::io::Error>),
    #[error("the name does not resolve: the resolver gives no answer")]
    TimedOut,
}

type Answer = Result<Arc<[IpAddr]>, LookupError>;
/// With the time until which it is good.
type Lookup = Arc<OnceCell<(Answer, Instant)>>;

pub(crate) struct Resolver {
    /// Everyone who asks for a name at once waits for the same lookup.
    names: Mutex<HashMap<Name, Lookup>>,
    permits: Arc<Semaphore>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { names: Mutex::default(), permits: Semaphore::new(MAX_LOOKUPS).into() }
    }
}

/// The floor, with the addresses that this machine has now.
pub fn this_machines_floor() -> std::io::Result<Floor> {
    Ok(Floor { own: if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect() })
}

/// If the addresses cannot be read just now, the last known ones serve.
pub(crate) fn floor() -> std::io::Result<Arc<Floor>> {
    static KNOWN: Mutex<Option<(Arc<Floor>, Instant)>> = Mutex::new(None);
    let mut known = lock(&KNOWN);
    if let Some((floor, _)) = known.as_ref().filter(|(_, read)| read.elapsed() < OWN_ADDRESSES_TTL) {
        return Ok(floor.clone());
    }
    match this_machines_floor() {
        Ok(floor) => Ok(known.insert((Arc::new(floor), Instant::now())).0.clone()),
        Err(error) => known.as_ref().map(|(floor, _)| floor.clone()).ok_or(error),
    }
}

impl Resolver {
    pub(crate) async fn resolve(&self, name: &Name, timeout: Duration) -> Answer {
        if name.is_localhost() {
            return Ok(Arc::new([std::net::Ipv4Addr::LOCALHOST.into(), std::net::Ipv6Addr::LOCALHOST.into()]));
        }
        let cell = {
            let mut names = lock(&self.names);
            if names.len() >= MAX_NAMES {
                names.clear();
            }
            let cell = names.entry(name.clone()).or_default();
            if cell.get().is_some_and(|(_, good_until)| *good_until < Instant::now()) {
                *cell = Arc::default();
            }
            cell.clone()
        };
        cell.get_or_init(|| look_up(name, timeout, self.permits.clone())).await.0.clone()
    }

    /// The whole answer about one type of record, or nothing if there is no such record.
    pub(crate) async fn query(&self, name: &Name, record_type: u16) -> std::io::Result<Vec<u8>> {
        let (permit, name) = (self.permits.clone().acquire_owned().await, name.clone());
        #[expect(clippy::disallowed_methods, reason = "the name was judged")]
        tokio::task::spawn_blocking(move || (sandbox::query_resolver(name.as_str(), record_type), permit).0).await?
    }
}

async fn look_up(name: &Name, timeout: Duration, permits: Arc<Semaphore>) -> (Answer, Instant) {
    let lookup = async {
        let (permit, name) = (permits.acquire_owned().await, name.clone());
        #[expect(clippy::disallowed_methods, reason = "this is the one lookup, made after the name was judged")]
        let found = tokio::task::spawn_blocking(move || ((name.as_str(), 0).to_socket_addrs(), permit).0);
        found.await?
    };
    let (answer, ttl) = match tokio::time::timeout(timeout, lookup).await {
        Ok(Ok(found)) => (Ok(found.map(|found| found.ip().to_canonical()).collect()), ANSWER_TTL),
        Ok(Err(error)) => (Err(LookupError::Failed(error.into())), FAILURE_TTL),
        Err(_) => (Err(LookupError::TimedOut), ANSWER_TTL),
    };
    (answer, Instant::now() + ttl)
}
