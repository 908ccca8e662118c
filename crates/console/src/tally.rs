//! A run's traffic in sum. Each look reads only what the record has gained, and only so much of that.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use record::{Reader, Run};
use serde::Deserialize;

use crate::chart::Timeline;
use crate::{lock, words};

/// How many bytes of records one page may read.
pub(crate) const BUDGET: u64 = 16 << 20;
/// Each holds a file open.
const MAX_FOLLOWED: usize = 128;
const MAX_HOSTS: usize = 2000;
const MAX_OPEN: usize = 1 << 16;
const OTHER_HOSTS: &str = "(further hosts)";

#[derive(Default)]
pub(crate) struct Tallies(Mutex<HashMap<String, Followed>>);

/// With when it was last looked at.
type Followed = (Instant, Arc<Mutex<Tally>>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub allowed: u64,
    pub refused: u64,
    /// Put to a person, or let through by a dry run.
    pub held: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub counts: Counts,
    pub sent: u64,
    pub received: u64,
    /// Connections opened, less those closed. Only a `close` line has a connection's bytes.
    unclosed: i64,
}

#[derive(Default)]
pub(crate) struct Tally {
    /// With the file's inode.
    reader: Option<(Reader, u64)>,
    read: u64,
    /// How much has been read, in percent, while that is not all.
    pub progress: Option<u64>,
    pub failure: Option<String>,
    pub total: Traffic,
    pub hosts: BTreeMap<Arc<str>, Traffic>,
    /// The host of each connection that has not closed, by its `seq`.
    pub open: HashMap<u64, Arc<str>>,
    pub timeline: Timeline,
    pub last_second: u64,
    pub exit_status: Option<i64>,
    /// The kill switch was pulled. A policy may choose steps that leave the command alive.
    pub was_switched: bool,
}

/// The fields that count. They are much cheaper to read than all.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    seq: u64,
    time: &'a str,
    kind: &'a str,
    verdict: Option<&'a str>,
    host: Option<Cow<'a, str>>,
    server: Option<Cow<'a, str>>,
    child: Option<Cow<'a, str>>,
    port: Option<u16>,
    enforced: Option<bool>,
    count: Option<u64>,
    of: Option<u64>,
    sent: u64,
    received: u64,
    status: serde_json::Value,
}

impl Counts {
    pub(crate) fn add(&mut self, more: Self) {
        self.allowed = self.allowed.saturating_add(more.allowed);
        self.refused = self.refused.saturating_add(more.refused);
        self.held = self.held.saturating_add(more.held);
    }

    pub(crate) fn sum(&self) -> u64 {
        self.allowed.saturating_add(self.refused).saturating_add(self.held)
    }
}

impl Traffic {
    fn add(&mut self, more: Self) {
        self.counts.add(more.counts);
        self.unclosed += more.unclosed;
        (self.sent, self.received) = (self.sent.saturating_add(more.sent), self.received.saturating_add(more.received));
    }

    /// One of its sums, which must not pass for the whole while connections are missing from it.
    pub(crate) fn shown(&self, bytes: &u64) -> String {
        match (self.unclosed > 0, *bytes) {
            (false, bytes) => words::bytes(bytes),
            (true, 0) => "unknown".into(),
            (true, bytes) => format!("≥ {}", words::bytes(bytes)),
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.sent.saturating_add(self.received)
    }
}

impl Tallies {
    /// Brings a run's tally up to date, as far as `budget` goes, and shows it to `look`.
    pub(crate) fn with<T>(&self, run: &Run, budget: &mut u64, look: impl FnOnce(&Tally) -> T) -> T {
        let mut followed = lock(&self.0);
        let (seen, tally) = followed.entry(run.id.clone()).or_insert_with(|| (Instant::now(), Arc::default()));
        *seen = Instant::now();
        let tally = tally.clone();
        if followed.len() > MAX_FOLLOWED {
            let oldest = followed.values().map(|(seen, _)| *seen).min();
            followed.retain(|_, (seen, _)| Some(*seen) != oldest);
        }
        drop(followed);
        let mut tally = lock(&tally);
        tally.failure = tally.catch_up(run, budget).err().map(|error| error.to_string());
        look(&tally)
    }
}

impl Tally {
    fn catch_up(&mut self, run: &Run, budget: &mut u64) -> io::Result<()> {
        self.progress = None;
        let file = run.record().metadata()?;
        if self.reader.as_ref().is_none_or(|(_, inode)| *inode != file.ino() || file.len() < self.read) {
            *self = Self { reader: Some((Reader::open(&run.record())?, file.ino())), ..Self::default() };
        }
        while self.read < file.len() {
            if *budget == 0 {
                self.progress = Some(self.read.saturating_mul(100) / file.len());
                break;
            }
            let Some(line) = self.reader.as_mut().map_or(Ok(None), |(reader, _)| reader.next_line())? else { break };
            self.read += line.bytes.len() as u64 + 1;
            *budget = budget.saturating_sub(line.bytes.len() as u64 + 1);
            // What is no line of a record is for the verifier to report.
            self.add(&serde_json::from_slice(&line.bytes).unwrap_or_default());
        }
        Ok(())
    }

    fn add(&mut self, line: &Line<'_>) {
        self.last_second = words::second_of(line.time).unwrap_or(self.last_second);
        match (line.kind, line.verdict) {
            (_, Some(verdict)) if line.host.is_some() || line.server.is_some() => self.decide(line, verdict),
            ("close", _) => {
                let host = line.of.and_then(|of| self.open.remove(&of)).unwrap_or_else(|| OTHER_HOSTS.into());
                self.charge(
                    host,
                    Traffic { sent: line.sent, received: line.received, unclosed: -1, ..Traffic::default() },
                );
            }
            ("kill", _) if line.child.is_none() => self.was_switched = true,
            ("run.end", _) => self.exit_status = line.status.as_i64(),
            _ => {}
        }
    }

    fn decide(&mut self, line: &Line<'_>, verdict: &str) {
        let (times, mut counts, let_through) =
            (line.count.unwrap_or(1), Counts::default(), line.enforced == Some(false));
        match verdict {
            "allow" => counts.allowed = times,
            "deny" if !let_through => counts.refused = times,
            _ => counts.held = times,
        }
        let name = match (&line.host, line.port) {
            (Some(host), Some(443) | None) => host.to_string(),
            (Some(host), Some(port)) if host.contains(':') => format!("[{host}]:{port}"),
            (Some(host), Some(port)) => format!("{host}:{port}"),
            (None, _) => format!("{} (tools)", line.server.as_deref().unwrap_or_default()),
        };
        let name = &name[..name.floor_char_boundary(300)];
        // Hosts that were let in have room of their own, so that a flood of refused names hides no bytes.
        let room = if counts.refused > 0 { MAX_HOSTS / 2 } else { MAX_HOSTS };
        let host = match self.hosts.get_key_value(name) {
            Some((known, _)) => known.clone(),
            None => if self.hosts.len() < room { name } else { OTHER_HOSTS }.into(),
        };
        let opens = line.kind == "connect" && line.of.is_none() && (verdict == "allow" || let_through);
        if opens && self.open.len() < MAX_OPEN {
            self.open.insert(line.seq, host.clone());
        }
        self.timeline.add(self.last_second, counts);
        self.charge(host, Traffic { counts, unclosed: opens.into(), ..Traffic::default() });
    }

    fn charge(&mut self, host: Arc<str>, traffic: Traffic) {
        self.total.add(traffic);
        self.hosts.entry(host).or_default().add(traffic);
    }
}
