//! Appends to a record. A line is in the file, whole, when `append` returns, or not there at all.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::chain::{Chain, Link};
use crate::flood::Floods;
use crate::{Event, Exec, Key, Totals};

pub struct Writer {
    chain: Chain,
    run: String,
    key: Arc<Key>,
    /// Each line waits for the disk.
    sync: bool,
    /// The number of lines up to and with the last checkpoint.
    signed: u64,
    checkpoint: Arc<[u8]>,
    floods: Floods,
    folded: Floods,
    /// How many lines could not be written since the last that could, and why.
    gap: Option<(u64, String)>,
    totals: Totals,
}

/// The proof that a line is in the record. Only [`Writer::append`] makes one, and whatever lets an action go ahead
/// takes one.
#[derive(Debug)]
pub struct Recorded {
    seq: u64,
    is_only_counted: bool,
}

impl Recorded {
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Then `seq` is that of the last line of its flood.
    pub fn is_only_counted(&self) -> bool {
        self.is_only_counted
    }
}

#[derive(Serialize)]
struct OfChild<'a> {
    child: &'a str,
    #[serde(flatten)]
    event: &'a Event,
}

/// The fields of a line, less those in which its repeats may differ.
fn kind_of(child: Option<&str>, event: &Event, varying: &[&str]) -> String {
    let mut fields = serde_json::json!(event);
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| !varying.contains(&key.as_str())));
    child.inspect(|&child| fields["child"] = child.into());
    fields.to_string()
}

impl Writer {
    pub(crate) fn new(file: File, run: String, key: Arc<Key>, sync: bool) -> Self {
        Self::continuing(Chain::at(file, 0, 0, Link::FIRST), run, key, sync)
    }

    pub(crate) fn continuing(chain: Chain, run: String, key: Arc<Key>, sync: bool) -> Self {
        let (checkpoint, floods, folded, totals) = Default::default();
        Self { chain, run, key, sync, signed: 0, checkpoint, floods, folded, gap: None, totals }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    pub fn lines(&self) -> u64 {
        self.chain.seq
    }

    /// Of all that was written or counted so far.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub(crate) fn head(&self) -> Link {
        self.chain.prev
    }

    /// The last checkpoint's line.
    pub fn last_checkpoint(&self) -> Arc<[u8]> {
        self.checkpoint.clone()
    }

    /// Returns the line's `seq`. `child` is the child run that it is about.
    pub fn append(&mut self, child: Option<&str>, event: &Event) -> io::Result<Recorded> {
        let refusal = event.is_refusal().then(|| kind_of(child, event, &["of", "under", "command", "size"]));
        if let Some(seq) = refusal.as_ref().and_then(|kind| self.floods.count(kind)) {
            event.add_to(&mut self.totals, 1);
            return Ok(Recorded { seq, is_only_counted: true });
        }
        let written = self.write_gap().and_then(|()| match child {
            Some(child) => self.chain.append(&self.run, &OfChild { child, event }, None, self.sync),
            None => self.chain.append(&self.run, event, None, self.sync),
        });
        match &written {
            Ok(seq) => {
                event.add_to(&mut self.totals, 1);
                refusal.into_iter().for_each(|kind| self.floods.note_written(kind, *seq));
            }
            Err(error) => self.gap.get_or_insert_with(|| (0, error.to_string())).0 += 1,
        }
        written
            .or_else(|error| sabotage::breaks("I6").then_some(0).ok_or(error))
            .map(|seq| Recorded { seq, is_only_counted: false })
    }

    /// Counts a program that gets no line of its own.
    pub fn fold(&mut self, child: Option<&str>, program: String, under: Option<u64>) {
        let kind = |program, under| kind_of(child, &Event::Exec(Exec { program, under, ..Exec::default() }), &[]);
        if !self.folded.add(kind(program, under), false) {
            self.folded.add(kind(Exec::OTHERS.into(), None), true);
        }
    }

    /// Says in the record that lines are missing from it, before any other line follows.
    fn write_gap(&mut self) -> io::Result<()> {
        if let Some((lines, error)) = &self.gap {
            self.chain.append(&self.run, &Event::Gap { lines: *lines, error: error.clone() }, None, self.sync)?;
            self.gap = None;
        }
        Ok(())
    }

    /// Writes the counts that are due, or with `all` every one.
    pub fn write_counts(&mut self, all: bool) {
        let Self { chain, run, floods, folded, sync, .. } = self;
        for floods in [floods, folded] {
            floods.tick(all, |line| chain.append(run, line, None, *sync).is_ok());
        }
    }

    /// Signs all lines so far, if any are new.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        if self.signed == self.chain.seq { Ok(()) } else { self.sign(false) }
    }

    pub(crate) fn sign(&mut self, seal: bool) -> io::Result<()> {
        self.chain.append(&self.run, &Event::Checkpoint { seal }, Some(&self.key), self.sync)?;
        (self.signed, self.checkpoint) = (self.chain.seq, self.chain.last_line().into());
        Ok(())
    }

    pub(crate) fn signer(&self) -> (&Key, bool) {
        (&self.key, self.sync)
    }
}

/// It is empty once the record is sealed.
pub struct SharedWriter(Mutex<Option<Writer>>);

impl SharedWriter {
    pub fn new(writer: Writer) -> Self {
        Self(Mutex::new(Some(writer)))
    }

    /// `None` once the record is sealed.
    pub fn with<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> Option<T> {
        self.lock().as_mut().map(work)
    }

    /// No line is written after this.
    pub fn take(&self) -> Option<Writer> {
        self.lock().take()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Writer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
