//! The clients that have not yet said who they are. When there are too many, the one that has waited
//! longest among those of the most crowded source makes room. So silent clients keep nobody out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Mutex;

use sandbox::lock;
use tokio::sync::oneshot;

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
