//! All that can be learnt from a line without the others. This is the costly part, so blocks of lines
//! are looked at side by side.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use serde::Deserialize;

use crate::chain::{Link, is_signed};
use crate::transcript::TranscriptHead;
use crate::{ModelCall, PublicKey};

pub(super) struct ScannedLine {
    /// Its place in the block, without the newline.
    pub line: Range<usize>,
    pub link: Link,
    pub seq: u64,
    pub run: Arc<str>,
    pub prev: Option<Link>,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// Its signature holds.
    Checkpoint(Checkpoint),
    ForgedCheckpoint,
    End(End),
    /// A `model` line that names the transcript so far.
    Transcribed(TranscriptHead),
    Other,
}

/// What the end of a daemon's chain says of its run.
#[derive(Deserialize)]
pub(super) struct End {
    #[serde(default)]
    pub goes_on: bool,
    #[serde(default)]
    pub chains: Vec<crate::ChainHead>,
}

#[derive(Deserialize)]
pub(super) struct Checkpoint {
    pub key: PublicKey,
    #[serde(default)]
    pub seal: bool,
}

#[derive(Deserialize)]
struct Head<'a> {
    seq: u64,
    #[serde(borrow)]
    run: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    prev: Cow<'a, str>,
}

/// Whole lines, and perhaps a thread that is looking at them.
pub(super) struct Block {
    bytes: Arc<Vec<u8>>,
    thread: Option<JoinHandle<Vec<ScannedLine>>>,
}

impl Block {
    pub(super) fn new(bytes: Vec<u8>, on_a_thread: bool) -> Self {
        let bytes = Arc::new(bytes);
        let shared = on_a_thread.then(|| bytes.clone());
        Self { bytes, thread: shared.and_then(|bytes| std::thread::Builder::new().spawn(move || scan(&bytes)).ok()) }
    }

    /// Its lines, up to the first that is no line of a record.
    pub(super) fn scanned(self) -> (Arc<Vec<u8>>, Vec<ScannedLine>) {
        let scanned = self.thread.and_then(|thread| thread.join().ok()).unwrap_or_else(|| scan(&self.bytes));
        (self.bytes, scanned)
    }
}

fn scan(block: &[u8]) -> Vec<ScannedLine> {
    let (mut start, mut run) = (0, Arc::<str>::default());
    let scan_up_to = |end: usize| {
        let place = std::mem::replace(&mut start, end + 1)..end;
        let line = &block[place.clone()];
        let head: Head<'_> =
            serde_json::from_str(str::from_utf8(line).ok().filter(|text| text.starts_with('{'))?).ok()?;
        if *run != *head.run {
            run = head.run.into();
        }
        let kind = match (head.kind == "checkpoint").then(|| serde_json::from_slice::<Checkpoint>(line)) {
            Some(Ok(checkpoint)) if is_signed(line, &checkpoint.key) => Kind::Checkpoint(checkpoint),
            Some(_) => Kind::ForgedCheckpoint,
            None if head.kind == "run.end" => serde_json::from_slice(line).map_or(Kind::Other, Kind::End),
            None if head.kind == "model" => {
                let call = serde_json::from_slice::<ModelCall>(line).ok();
                call.and_then(|call| call.transcript).map_or(Kind::Other, Kind::Transcribed)
            }
            None => Kind::Other,
        };
        Some(ScannedLine {
            line: place,
            link: Link::to(line),
            seq: head.seq,
            run: run.clone(),
            prev: Link::parse(&head.prev),
            kind,
        })
    };
    memchr::memchr_iter(b'\n', block).map_while(scan_up_to).collect()
}
