//! Checks a record's lines as they stream by, in bounded memory.

use std::collections::VecDeque;
use std::io;

use serde_json::Value;

use super::blocks::{Block, Checkpoint, Kind, ScannedLine};
use super::verifier::Witnessed;
use super::{Break, Verified, Verifier};
use crate::FORMAT;
use crate::chain::{Link, MAX_LINE};

/// Lines are gathered until there are this many bytes, and then get a thread.
const BLOCK: usize = 1 << 20;
const MAX_BLOCKS: usize = 4;

/// Takes a record's bytes through `Write`. It reads no further than the first break.
pub(super) struct Checker<'a> {
    verifier: &'a Verifier,
    found: Verified,
    unread: Vec<u8>,
    /// Where the whole lines in `unread` end.
    whole: usize,
    blocks: VecDeque<Block>,
    prev: Link,
    /// The witness's copies that are still to be met, the next one last.
    witnessed: Vec<&'a Witnessed>,
}

impl Verifier {
    /// Verifies what `feed` writes as the record of `run`, and returns that with `feed`'s own result.
    pub fn streamed<T>(&self, run: &str, feed: impl FnOnce(&mut dyn io::Write) -> T) -> (Verified, T) {
        let mut checker = Checker::new(self, Some(run));
        let fed = feed(&mut checker);
        (checker.finish(), fed)
    }
}

impl<'a> Checker<'a> {
    /// `run` is the id that every line must have. Without it, the first line says which.
    pub(super) fn new(verifier: &'a Verifier, run: Option<&str>) -> Self {
        let found = Verified { run: run.unwrap_or_default().into(), ..Verified::default() };
        Self {
            verifier,
            found,
            unread: Vec::new(),
            whole: 0,
            blocks: VecDeque::new(),
            prev: Link::FIRST,
            witnessed: Vec::new(),
        }
    }

    /// Makes a block of the whole lines, and checks earlier blocks until only `max_left` are left.
    fn check_all_but(&mut self, max_left: usize) {
        let mut rest = Vec::with_capacity(if max_left > 0 { 2 * BLOCK } else { 0 });
        rest.extend(self.unread.drain(std::mem::take(&mut self.whole)..));
        self.blocks.push_back(Block::new(std::mem::replace(&mut self.unread, rest), max_left > 0));
        while self.found.broken.is_none()
            && self.blocks.len() > max_left
            && let Some((bytes, lines)) = self.blocks.pop_front().map(Block::scanned)
        {
            self.found.broken =
                lines.iter().try_for_each(|scanned| self.step(scanned, &bytes[scanned.line.clone()])).err();
            if lines.last().map_or(0, |last| last.line.end + 1) < bytes.len() {
                self.found.fail(Break::at(self.found.lines + 1, "it is not a line of a record"));
            }
        }
    }

    fn step(&mut self, scanned: &ScannedLine, line: &[u8]) -> Result<(), Break> {
        let (seq, found) = (self.found.lines, &mut self.found);
        let here = |why: &str| Err(Break::at(seq + 1, why));
        if found.sealed {
            return here("it follows the seal, so the record was extended");
        }
        if scanned.seq != seq {
            return here(&format!("its seq is {} and not {seq}, so lines were removed, added or moved", scanned.seq));
        }
        if scanned.prev != Some(self.prev) {
            let why = format!("it was changed: the `prev` of line {} does not match", seq + 1);
            return Err(Break::at(seq.max(1), why));
        }
        if seq == 0 {
            let start: Value = serde_json::from_slice(line).unwrap_or_default();
            if start["kind"] != "run.start" || start["format"] != FORMAT {
                return here(&format!("it is not the start of a record of format {FORMAT}"));
            }
            if found.run.is_empty() {
                found.run = scanned.run.to_string();
            }
            found.part_of = start["part_of"].as_str().map(str::to_owned);
            self.witnessed = self.verifier.witnessed(&found.run);
        }
        if *scanned.run != found.run {
            return here(&format!("it belongs to the run {}", scanned.run));
        }
        match &scanned.kind {
            Kind::ForgedCheckpoint => {
                let first = found.signed + 1;
                return here(&format!("its signature does not hold, so something from line {first} on was rewritten"));
            }
            Kind::Other | Kind::End(_) | Kind::Transcribed(_) if seq == 1 => {
                return here("it is not a checkpoint, so the record is not signed");
            }
            Kind::Other => {}
            // Calls that end at once may be recorded in either order.
            Kind::Transcribed(head) if found.transcript.as_ref().is_some_and(|known| known.bytes > head.bytes) => {}
            Kind::Transcribed(head) => found.transcript = Some(head.clone()),
            Kind::End(end) => (found.goes_on, found.chains) = (end.goes_on, end.chains.clone()),
            Kind::Checkpoint(Checkpoint { key, .. }) => {
                if *found.key.get_or_insert(*key) != *key {
                    return here(&format!("it is signed by another key than the start, {key}"));
                }
                if let Err(why) = self.verifier.accepts(key) {
                    return here(&format!("it is {why}"));
                }
            }
        }
        while let Some(copy) = self.witnessed.pop_if(|copy| copy.seq == seq) {
            if copy.line == line {
                found.witnessed = Some(seq + 1);
            } else if copy.is_genuine() {
                let first = found.witnessed.unwrap_or(0) + 1;
                return here(&format!("the witness has another line, so something from line {first} on was rewritten"));
            }
        }
        if let Kind::Checkpoint(checkpoint) = &scanned.kind {
            found.first_checkpoint.get_or_insert(scanned.link);
            (found.signed, found.sealed) = (seq + 1, checkpoint.seal);
        }
        (self.prev, found.lines) = (scanned.link, seq + 1);
        found.bytes += line.len() as u64 + 1;
        Ok(())
    }

    pub(super) fn finish(mut self) -> Verified {
        self.check_all_but(0);
        let (next, found) = (self.found.lines + 1, &mut self.found);
        found.head = self.prev.as_str().into();
        if found.lines == 0 {
            found.fail(Break::at(1, if self.unread.is_empty() { "the record is empty" } else { "it is not a line" }));
        } else if found.signed == 0 {
            found.fail(Break::at(next, "the first checkpoint is missing, so the record was cut"));
        } else if found.sealed && !self.unread.is_empty() {
            found.fail(Break::at(next, "something follows the seal, so the record was extended"));
        } else if let Some(copy) = self.witnessed.iter().find(|copy| copy.is_genuine()) {
            let line = copy.seq.saturating_add(1);
            found.fail(Break::at(next, format!("the witness saw line {line}, so the record was cut")));
        }
        self.found
    }
}

impl io::Write for Checker<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.verifier.progress)(bytes.len() as u64);
        if self.found.broken.is_none() {
            if let Some(end) = memchr::memrchr(b'\n', bytes) {
                self.whole = self.unread.len() + end + 1;
            }
            self.unread.extend_from_slice(bytes);
            if self.whole > 0 && self.unread.len() >= BLOCK {
                self.check_all_but(MAX_BLOCKS);
            }
            if self.unread.len() > MAX_LINE {
                self.check_all_but(0);
                self.found.fail(Break::at(self.found.lines + 1, "it is longer than 64 MiB"));
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
