//! Checks a record's lines as they stream by, in bounded memory.

use std::borrow::Cow;
use std::io;

use serde::Deserialize;
use serde_json::Value;

use super::{Break, Verified, Verifier};
use crate::chain::{LONGEST_LINE, Link, is_signed};
use crate::{FORMAT, PublicKey};

/// Lines are gathered until there are this many bytes, and then shared among the cores.
const BATCH: usize = 1 << 20;
const MOST_LINES_AT_ONCE: usize = 8192;
const MOST_THREADS: usize = 4;

/// Takes a record's bytes through `Write`. It reads no further than the first break.
pub(crate) struct Checker<'a> {
    verifier: &'a Verifier,
    found: Verified,
    unread: Vec<u8>,
    /// Where the whole lines in `unread` end.
    whole: usize,
    prev: Link,
    /// The witness's copies that are still to be met, the next one last.
    witnessed: Vec<&'a super::witness::Copy>,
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

#[derive(Deserialize)]
struct Checkpoint {
    key: PublicKey,
    #[serde(default)]
    seal: bool,
}

/// All that can be learnt from one line without the others.
struct Seen<'a> {
    line: &'a [u8],
    link: Link,
    head: Option<Head<'a>>,
    /// Only if its signature holds.
    checkpoint: Option<Checkpoint>,
}

impl<'a> Seen<'a> {
    fn of(line: &'a [u8]) -> Self {
        let text = str::from_utf8(line).ok().filter(|text| text.starts_with('{'));
        let head: Option<Head<'_>> = text.and_then(|text| serde_json::from_str(text).ok());
        let checkpoint = (head.as_ref().filter(|head| head.kind == "checkpoint"))
            .and_then(|_| serde_json::from_slice::<Checkpoint>(line).ok())
            .filter(|checkpoint| is_signed(line, &checkpoint.key));
        Self { line, link: Link::to(line), head, checkpoint }
    }

    fn all(lines: &[&'a [u8]]) -> Vec<Self> {
        let threads = if lines.len() < 256 { 1 } else { std::thread::available_parallelism().map_or(1, usize::from) };
        let of_part = |part: &[&'a [u8]]| Vec::from_iter(part.iter().map(|line| Self::of(line)));
        std::thread::scope(|scope| {
            let mut parts = lines.chunks(lines.len().div_ceil(threads.min(MOST_THREADS)).max(1));
            let first = parts.next().unwrap_or_default();
            let spawn = |part| (part, std::thread::Builder::new().spawn_scoped(scope, move || of_part(part)));
            let others = Vec::from_iter(parts.map(spawn));
            let mut seen = of_part(first);
            for (part, thread) in others {
                seen.extend(thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| of_part(part)));
            }
            seen
        })
    }
}

impl<'a> Checker<'a> {
    /// `run` is the id that every line must have. Without it, the first line says which.
    pub(crate) fn new(verifier: &'a Verifier, run: Option<&str>) -> Self {
        let found = Verified { run: run.unwrap_or_default().into(), ..Verified::default() };
        Self { verifier, found, unread: Vec::new(), whole: 0, prev: Link::FIRST, witnessed: Vec::new() }
    }

    fn check_whole_lines(&mut self) {
        let mut unread = std::mem::take(&mut self.unread);
        let mut start = 0;
        let mut lines = memchr::memchr_iter(b'\n', &unread[..self.whole])
            .map(|end| &unread[std::mem::replace(&mut start, end + 1)..end])
            .peekable();
        while lines.peek().is_some() && self.found.broken.is_none() {
            let batch = Vec::from_iter(lines.by_ref().take(MOST_LINES_AT_ONCE));
            self.found.broken = Seen::all(&batch).iter().try_for_each(|seen| self.step(seen)).err();
        }
        unread.drain(..std::mem::take(&mut self.whole));
        self.unread = unread;
    }

    fn step(&mut self, seen: &Seen<'_>) -> Result<(), Break> {
        let (seq, found) = (self.found.lines, &mut self.found);
        let here = |why: &str| Err(Break::at(seq + 1, why));
        if found.sealed {
            return here("it follows the seal, so the record was extended");
        }
        let Some(head) = &seen.head else { return here("it is not a line of a record") };
        if head.seq != seq {
            return here(&format!("its seq is {} and not {seq}, so lines were removed, added or moved", head.seq));
        }
        if !self.prev.is(&head.prev) {
            let why = format!("it was changed: the `prev` of line {} does not match", seq + 1);
            return Err(Break::at(seq.max(1), why));
        }
        if seq == 0 {
            let format = serde_json::from_slice::<Value>(seen.line).unwrap_or_default()["format"].take();
            if head.kind != "run.start" || format != FORMAT {
                return here(&format!("it is not the start of a record of format {FORMAT}"));
            }
            if found.run.is_empty() {
                found.run = head.run.to_string();
            }
            self.witnessed = self.verifier.witnessed(&found.run);
        }
        if head.run != found.run {
            return here(&format!("it belongs to the run {}", head.run));
        }
        match &seen.checkpoint {
            None if head.kind == "checkpoint" => {
                let first = found.signed + 1;
                return here(&format!("its signature does not hold, so something from line {first} on was rewritten"));
            }
            None if seq == 1 => return here("it is not a checkpoint, so the record is not signed"),
            None => {}
            Some(Checkpoint { key, .. }) => {
                if *found.key.get_or_insert(*key) != *key {
                    return here(&format!("it is signed by another key than the start, {key}"));
                }
                if let Err(why) = self.verifier.accepts(key) {
                    return here(&format!("it is {why}"));
                }
            }
        }
        while let Some(copy) = self.witnessed.pop_if(|copy| copy.seq == seq) {
            if copy.line == seen.line {
                found.witnessed = Some(seq + 1);
            } else if copy.is_genuine() {
                let first = found.witnessed.unwrap_or(0) + 1;
                return here(&format!("the witness has another line, so something from line {first} on was rewritten"));
            }
        }
        if let Some(checkpoint) = &seen.checkpoint {
            found.first_checkpoint.get_or_insert(seen.link);
            (found.signed, found.sealed) = (seq + 1, checkpoint.seal);
        }
        (self.prev, found.lines) = (seen.link, seq + 1);
        found.bytes += seen.line.len() as u64 + 1;
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Verified {
        self.check_whole_lines();
        let (next, found) = (self.found.lines + 1, &mut self.found);
        found.head = self.prev.as_str().into();
        if found.lines == 0 {
            found.fail(Break::at(1, if self.unread.is_empty() { "the record is empty" } else { "it is not a line" }));
        } else if found.signed == 0 {
            found.fail(Break::at(next, "the first checkpoint is missing, so the record was cut"));
        } else if found.sealed && !self.unread.is_empty() {
            found.fail(Break::at(next, "something follows the seal, so the record was extended"));
        } else if let Some(copy) = self.witnessed.iter().find(|copy| copy.is_genuine()) {
            let seen = copy.seq.saturating_add(1);
            found.fail(Break::at(next, format!("the witness saw line {seen}, so the record was cut")));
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
            if self.whole > 0 && self.unread.len() >= BATCH {
                self.check_whole_lines();
            }
            if self.unread.len() > LONGEST_LINE {
                self.found.fail(Break::at(self.found.lines + 1, "it is longer than 64 MiB"));
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
