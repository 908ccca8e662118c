//! The machine's own resolver, briefly cached. It is asked only about names that were allowed.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use policy::{Floor, Name};
use tokio::sync::OnceCell;

use crate::lock;

/// The system resolver does not tell how long an answer is good for.
const ANSWERS_LAST: Duration = Duration::from_secs(10);
const FAILURES_LAST: Duration = Duration::from_secs(1);
const OWN_ADDRESSES_LAST: Duration = Duration::from_secs(1);
const MOST_NAMES: usize = 4096;

type Answer = Result<Arc<[IpAddr]>, String>;
/// With the time until which it is good.
type Lookup = Arc<OnceCell<(Answer, Instant)>>;

#[derive(Default)]
pub(crate) struct Resolver {
    /// Everyone who asks for a name at once waits for the same lookup.
    names: Mutex<HashMap<Name, Lookup>>,
    floor: Mutex<Option<(Arc<Floor>, Instant)>>,
}

/// The floor, with the addresses that this machine has now.
pub fn this_machines_floor() -> std::io::Result<Floor> {
    Ok(Floor { own: if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect() })
}

impl Resolver {
    /// If the addresses cannot be read just now, the last known ones serve.
    pub(crate) fn floor(&self) -> std::io::Result<Arc<Floor>> {
        let mut known = lock(&self.floor);
        if let Some((floor, _)) = known.as_ref().filter(|(_, read)| read.elapsed() < OWN_ADDRESSES_LAST) {
            return Ok(floor.clone());
        }
        match this_machines_floor() {
            Ok(floor) => Ok(known.insert((Arc::new(floor), Instant::now())).0.clone()),
            Err(error) => known.as_ref().map(|(floor, _)| floor.clone()).ok_or(error),
        }
    }

    pub(crate) async fn resolve(&self, name: &Name, patience: Duration) -> Answer {
        if name.is_localhost() {
            return Ok(Arc::new([std::net::Ipv4Addr::LOCALHOST.into(), std::net::Ipv6Addr::LOCALHOST.into()]));
        }
        let cell = {
            let mut names = lock(&self.names);
            if names.len() >= MOST_NAMES {
                names.clear();
            }
            let cell = names.entry(name.clone()).or_default();
            if cell.get().is_some_and(|(_, good_until)| *good_until < Instant::now()) {
                *cell = Arc::default();
            }
            cell.clone()
        };
        cell.get_or_init(|| look_up(name, patience)).await.0.clone()
    }
}

async fn look_up(name: &Name, patience: Duration) -> (Answer, Instant) {
    #[expect(clippy::disallowed_methods, reason = "this is the one lookup, made after the name was judged")]
    let lookup = tokio::net::lookup_host((name.as_str(), 0));
    let (answer, lasts) = match tokio::time::timeout(patience, lookup).await {
        Ok(Ok(found)) => (Ok(found.map(|found| found.ip().to_canonical()).collect()), ANSWERS_LAST),
        Ok(Err(error)) => (Err(format!("the name does not resolve: {error}")), FAILURES_LAST),
        Err(_) => (Err("the name does not resolve: the resolver gives no answer".into()), ANSWERS_LAST),
    };
    (answer, Instant::now() + lasts)
}
