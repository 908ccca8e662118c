//! Counts a flood of like lines, so that it cannot fill the disk.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// So many of a kind get a line each.
const WRITTEN_SINGLY: u32 = 50;
const MAX_KINDS: usize = 256;
const MAX_KIND: usize = 4096;
/// In ticks: a count is written after this long without a repeat, or at the latest after `MAX_WAIT`.
const PAUSE: u32 = 3;
const MAX_WAIT: u32 = 120;

/// The kinds of line that were seen lately, each by the fields that its count will have.
#[derive(Default)]
pub(crate) struct Floods(HashMap<String, Flood>);

#[derive(Default)]
struct Flood {
    written: u32,
    /// The `seq` of the last one that was written.
    last: u64,
    unwritten: u64,
    quiet_for: u32,
    waited: u32,
    /// It doubles with each count that is written.
    timeout: u32,
}

impl Floods {
    /// Counts a refusal if enough of its kind were written, and returns the `seq` of the last of those.
    pub(crate) fn count(&mut self, kind: &str) -> Option<u64> {
        let flood = self.0.get_mut(kind)?;
        flood.quiet_for = 0;
        (flood.written >= WRITTEN_SINGLY).then(|| {
            flood.unwritten += 1;
            flood.last
        })
    }

    /// Counts a line that is never written singly. Returns false if there is no room for another kind.
    pub(crate) fn add(&mut self, kind: String, is_last_resort: bool) -> bool {
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(&kind) {
            self.0.retain(|_, flood| flood.unwritten > 0 || flood.quiet_for <= PAUSE);
        }
        let has_room =
            is_last_resort || (kind.len() <= MAX_KIND && (self.0.len() < MAX_KINDS || self.0.contains_key(&kind)));
        if has_room {
            let flood = self.0.entry(kind).or_default();
            (flood.unwritten, flood.quiet_for) = (flood.unwritten + 1, 0);
        }
        has_room
    }

    pub(crate) fn note_written(&mut self, kind: String, seq: u64) {
        let is_new = !self.0.contains_key(&kind);
        if is_new && self.0.len() >= MAX_KINDS {
            self.0.retain(|_, flood| flood.written >= WRITTEN_SINGLY);
        }
        if kind.len() <= MAX_KIND && (!is_new || self.0.len() < MAX_KINDS) {
            let flood = self.0.entry(kind).or_default();
            (flood.written, flood.last) = (flood.written + 1, seq);
        }
    }

    /// Lets one tick pass, and gives `write` the counts that are due, or with `all` every one. What it
    /// cannot write is kept.
    pub(crate) fn tick(&mut self, all: bool, mut write: impl FnMut(&Map<String, Value>) -> bool) {
        self.0.retain(|kind, flood| {
            flood.quiet_for = flood.quiet_for.saturating_add(1);
            flood.waited = if flood.unwritten > 0 { flood.waited.saturating_add(1) } else { 0 };
            if flood.unwritten > 0 && (all || flood.waited > flood.timeout || flood.quiet_for > PAUSE) {
                let mut line: Map<String, Value> = serde_json::from_str(kind).unwrap_or_default();
                line.insert("count".into(), flood.unwritten.into());
                if write(&line) {
                    (flood.unwritten, flood.waited) = (0, 0);
                    flood.timeout = (2 * flood.timeout + 1).min(MAX_WAIT);
                }
            }
            flood.unwritten > 0 || flood.quiet_for < MAX_WAIT
        });
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }
}
