//! Follows the bytes of a record's connections, which `traffic` and `close` lines give as totals so far.

use std::collections::HashMap;

use crate::Event;

/// Further connections are counted when they close.
const MAX_OPEN: usize = 1 << 16;

/// Each open connection by its line, with a `T` that says whose bytes they are, and with its last totals.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Flows<T>(HashMap<u64, (T, u64, u64)>);

/// What a line adds.
pub struct Flow<T> {
    /// `None` if its connection was not noted.
    pub owner: Option<T>,
    pub sent: u64,
    pub received: u64,
    pub has_closed: bool,
}

impl<T> Default for Flows<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone> Flows<T> {
    /// `seq` is that of its `connect` line.
    pub fn open(&mut self, seq: u64, owner: T) {
        if self.0.len() < MAX_OPEN {
            self.0.entry(seq).or_insert((owner, 0, 0));
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|(owner, ..)| owner)
    }

    pub fn add(&mut self, event: &Event) -> Option<Flow<T>> {
        let (before, sent, received, has_closed) = match *event {
            Event::Close { of, sent, received, .. } if event.closes_connection() => {
                (self.0.remove(&of), sent, received, true)
            }
            Event::Traffic { of, sent, received } => {
                let known = self.0.get_mut(&of)?;
                let now = (known.0.clone(), sent.max(known.1), received.max(known.2));
                (Some(std::mem::replace(known, now)), sent, received, false)
            }
            _ => return None,
        };
        let (owner, sent_before, received_before) = before.map_or((None, 0, 0), |it| (Some(it.0), it.1, it.2));
        let (sent, received) = (sent.saturating_sub(sent_before), received.saturating_sub(received_before));
        Some(Flow { owner, sent, received, has_closed })
    }
}
