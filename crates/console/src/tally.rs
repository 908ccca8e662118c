//! A run's traffic in sum. Each look reads only what the record has gained, and only so much of that.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use policy::Verdict;
use record::{Event, Flow, Flows, ParsedLine, Reader, Ruling, Run, Spent};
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

/// How doorward began to end a run. A policy may choose steps that leave the command alive.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Killed,
    Stopped,
    Expired,
}

/// Of one chain, or of all the chains of a run.
#[derive(Default)]
pub(crate) struct Sums {
    /// How much has been read, in percent, while that is not all.
    pub progress: Option<u64>,
    pub failure: Option<String>,
    pub total: Traffic,
    pub hosts: BTreeMap<Arc<str>, Traffic>,
    pub open: usize,
    pub spent: Spent,
    pub timeline: Timeline,
    pub last_second: Option<u64>,
    pub ending: Option<Ending>,
}

#[derive(Default)]
struct Tally {
    /// With the file's inode.
    reader: Option<(Reader, u64)>,
    read: u64,
    /// With the host of each connection that has not closed.
    open: Flows<Arc<str>>,
    sums: Sums,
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
    /// Reads on in a run's chains, as far as `budget` goes.
    pub(crate) fn sums(&self, chains: &[Run], budget: &mut u64, with_hosts: bool) -> Sums {
        let mut all = Sums::default();
        for chain in chains {
            let tally = self.of(chain);
            let mut tally = lock(&tally);
            all.failure = tally.catch_up(chain, budget).err().map(|error| error.to_string()).or(all.failure);
            let more = &tally.sums;
            (all.progress, all.ending) = (all.progress.or(more.progress), all.ending.or(more.ending));
            (all.open, all.last_second) =
                (all.open + tally.open.owners().count(), all.last_second.max(more.last_second));
            all.total.add(more.total);
            all.spent.join(&more.spent);
            all.timeline.join(&more.timeline);
            more.hosts
                .iter()
                .filter(|_| with_hosts)
                .for_each(|(host, traffic)| all.hosts.entry(host.clone()).or_default().add(*traffic));
        }
        all
    }

    fn of(&self, run: &Run) -> Arc<Mutex<Tally>> {
        let mut followed = lock(&self.0);
        let (seen, tally) = followed.entry(run.id.clone()).or_insert_with(|| (Instant::now(), Arc::default()));
        *seen = Instant::now();
        let tally = tally.clone();
        if followed.len() > MAX_FOLLOWED {
            let oldest = followed.values().map(|(seen, _)| *seen).min();
            followed.retain(|_, (seen, _)| Some(*seen) != oldest);
        }
        tally
    }
}

impl Tally {
    fn catch_up(&mut self, run: &Run, budget: &mut u64) -> io::Result<()> {
        self.sums.progress = None;
        let file = run.record().metadata()?;
        if self.reader.as_ref().is_none_or(|(_, inode)| *inode != file.ino() || file.len() < self.read) {
            *self = Self { reader: Some((Reader::open(&run.record())?, file.ino())), ..Self::default() };
        }
        while self.read < file.len() {
            if *budget == 0 {
                self.sums.progress = Some(self.read.saturating_mul(100) / file.len());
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
        self.sums.last_second = display::second_of(&line.time).or(self.sums.last_second);
        if let Some(Flow { owner, sent, received, has_closed }) = self.open.add(&line.event) {
            let traffic = Traffic { sent, received, unclosed: -i64::from(has_closed), ..Traffic::default() };
            self.charge(owner.unwrap_or_else(|| OTHER_HOSTS.into()), traffic);
        }
        let ending = &mut self.sums.ending;
        match &line.event {
            Event::Model(call) => self.sums.spent.add(call),
            Event::Kill { .. } | Event::Limit { .. } if line.child.is_some() => {}
            Event::Limit { reason: policy::Reason::Expired, .. } => *ending = Some(Ending::Expired),
            Event::Kill { step, .. } => {
                _ = ending.get_or_insert(if step == "ask" { Ending::Stopped } else { Ending::Killed })
            }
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
        let host = match self.sums.hosts.get_key_value(name) {
            Some((known, _)) => known.clone(),
            None => if self.sums.hosts.len() < room { name } else { OTHER_HOSTS }.into(),
        };
        let opens = line.event.opens_connection();
        if opens {
            self.open.open(line.seq, host.clone());
        }
        self.sums.timeline.add(self.sums.last_second.unwrap_or_default(), counts);
        self.charge(host, Traffic { counts, unclosed: opens.into(), ..Traffic::default() });
    }

    fn charge(&mut self, host: Arc<str>, traffic: Traffic) {
        self.sums.total.add(traffic);
        self.sums.hosts.entry(host).or_default().add(traffic);
    }
}
