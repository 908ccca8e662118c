//! A run's traffic in sum. Each look reads only what the record has gained, and only so much of that.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use policy::Verdict;
use record::{Event, Flow, Flows, ParsedLine, Reader, Ruling, Run};
use sandbox::lock;

use crate::chart::{Counts, Timeline};
use crate::display;

/// How many bytes of records one page may read.
pub(crate) const BUDGET: u64 = 16 << 20;
/// Each holds a file open.
const MAX_FOLLOWED: usize = 128;
const MAX_HOSTS: usize = 2000;

const OTHER_HOSTS: &str = "(further hosts)";

#[derive(Default)]
pub(crate) struct Tallies(Mutex<HashMap<String, Followed>>);

/// With when it was last looked at.
type Followed = (Instant, Arc<Mutex<Tally>>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub counts: Counts,
    pub sent: u64,
    pub received: u64,
    /// Connections opened, less those closed. Their last bytes are not recorded yet.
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
    /// With the host of each connection that has not closed.
    pub open: Flows<Arc<str>>,
    pub timeline: Timeline,
    pub last_second: u64,
    pub exit_status: Option<i32>,
    /// The kill switch was pulled. A policy may choose steps that leave the command alive.
    pub kill_switch_ran: bool,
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
            (false, bytes) => display::bytes(bytes),
            (true, 0) => "unknown".into(),
            (true, bytes) => format!("≥ {}", display::bytes(bytes)),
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
            line.parse().inspect(|line| self.add(line));
        }
        Ok(())
    }

    fn add(&mut self, line: &ParsedLine) {
        self.last_second = display::second_of(&line.time).unwrap_or(self.last_second);
        if let Some(Flow { owner, sent, received, has_closed }) = self.open.add(&line.event) {
            let traffic = Traffic { sent, received, unclosed: -i64::from(has_closed), ..Traffic::default() };
            self.charge(owner.unwrap_or_else(|| OTHER_HOSTS.into()), traffic);
        }
        match line.event {
            Event::Kill { .. } if line.child.is_none() => self.kill_switch_ran = true,
            Event::RunEnd(ref end) => self.exit_status = Some(end.status),
            _ => line.event.ruling().into_iter().for_each(|ruling| self.count(line, &ruling)),
        }
    }

    fn count(&mut self, line: &ParsedLine, ruling: &Ruling<'_>) {
        let name = match (line.event.destination(), &line.event) {
            (Some((host, 443)), _) => host.into(),
            (Some((host, port)), _) if host.contains(':') => format!("[{host}]:{port}"),
            (Some((host, port)), _) => format!("{host}:{port}"),
            (None, Event::Tool { server, .. } | Event::MessageRefused { server, .. }) => format!("{server} (tools)"),
            _ => return,
        };
        let mut counts = Counts::default();
        match ruling.verdict {
            Verdict::Allow => counts.allowed = line.count,
            _ if ruling.refuses() => counts.refused = line.count,
            _ => counts.held = line.count,
        }
        let name = &name[..name.floor_char_boundary(300)];
        // Hosts that were let in have room of their own, so that a flood of refused names hides no bytes.
        let room = if counts.refused > 0 { MAX_HOSTS / 2 } else { MAX_HOSTS };
        let host = match self.hosts.get_key_value(name) {
            Some((known, _)) => known.clone(),
            None => if self.hosts.len() < room { name } else { OTHER_HOSTS }.into(),
        };
        let opens = line.event.opens_connection();
        if opens {
            self.open.open(line.seq, host.clone());
        }
        self.timeline.add(self.last_second, counts);
        self.charge(host, Traffic { counts, unclosed: opens.into(), ..Traffic::default() });
    }

    fn charge(&mut self, host: Arc<str>, traffic: Traffic) {
        self.total.add(traffic);
        self.hosts.entry(host).or_default().add(traffic);
    }
}
