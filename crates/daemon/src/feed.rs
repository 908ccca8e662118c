//! Gives the lines of all chains one order, in which a reader gets each once, and adds up what they say of usage.
//!
//! Nodes put lines into the index in any order. A line gets its place only afterwards, under a lock, so none can appear
//! behind a reader's cursor.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use record::LineKeys;
use record::usage::{Grouping, Totals, Usage, Use};
use sandbox::lock;
use serde_json::{Value, json};
use store::index::Index;

use crate::caller::Caller;
use crate::failure::Failure;
use crate::node::Node;
use crate::tables::{FeedPart, FeedStep, Labels, Stored, UsageColumn, UsageFilter};

/// Of one transaction.
const LINES_AT_ONCE: u64 = 50_000;
const CHAINS_AT_ONCE: usize = 200;
/// How long a call works on lines that have no place yet.
const CATCH_UP_FOR: Duration = Duration::from_secs(10);
/// A page ends once it is so long.
const MAX_PAGE_BYTES: usize = 8 << 20;

impl Node {
    pub(crate) fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> Stored<T>) -> Stored<T> {
        let kept = lock(&self.idle_index).take();
        let mut index = kept.map_or_else(|| self.store.index(), Ok)?;
        let done = work(&mut index)?;
        // `doorward log` may make the embedded one anew.
        *lock(&self.idle_index) = self.store.is_shared().then_some(index);
        Ok(done)
    }

    /// With a shared database one node does it unasked, so that no call has much to do.
    pub(crate) fn advance_feed_if_first(&self) -> Stored<()> {
        let is_first = self.store.nodes_beside(&self.name)?.keys().all(|other| *other > self.name);
        while is_first && self.advance_feed()? > LINES_AT_ONCE {}
        Ok(())
    }

    /// Returns how many lines of the index are left.
    pub(crate) fn advance_feed(&self) -> Stored<u64> {
        static TURN: Mutex<()> = Mutex::new(());
        let (began, _turn) = (Instant::now(), lock(&TURN));
        // In this order, so that a chain which another node takes up meanwhile does not pass for pruned.
        let followed = self.store.followed_lengths()?;
        let lengths = self.with_index(|index| {
            (!self.store.is_shared()).then(|| index.update(&self.runs, false)).transpose()?;
            index.lengths()
        })?;
        followed
            .keys()
            .filter(|chain| !lengths.contains_key(*chain))
            .try_for_each(|chain| self.store.unfollow(chain))?;
        let left = |(chain, length): (String, u64)| (followed.get(&chain).copied().unwrap_or(0)..length, chain);
        let mut due = VecDeque::from_iter(lengths.into_iter().map(left).filter(|(lines, _)| !lines.is_empty()));
        while !due.is_empty() && began.elapsed() < CATCH_UP_FOR {
            let (mut steps, mut room) = (Vec::new(), LINES_AT_ONCE);
            while let Some((lines, chain)) = due.pop_front_if(|_| room > 0 && steps.len() < CHAINS_AT_ONCE) {
                if let Some((time, step)) = self.read_step(chain, lines.end, room)? {
                    room = room.saturating_sub(step.lines.end - step.lines.start);
                    steps.push((time, lines.end, step));
                }
            }
            steps.sort_by(|one, other| one.0.cmp(&other.0));
            let (lengths, steps): (Vec<_>, Vec<_>) = steps.into_iter().map(|(_, length, step)| (length, step)).unzip();
            for ((is_taken, length), step) in self.store.extend_feed(&steps)?.into_iter().zip(lengths).zip(steps) {
                let rest = if is_taken { step.lines.end } else { step.lines.start }..length;
                due.extend((!rest.is_empty()).then_some((rest, step.chain)));
            }
        }
        Ok(due.iter().map(|(lines, _)| lines.end - lines.start).sum())
    }

    /// Up to `most` new lines of a chain that has `length`, with the time of the first.
    fn read_step(&self, chain: String, length: u64, most: u64) -> Stored<Option<(String, FeedStep)>> {
        let (first, mut reader) = self.store.followed(&chain)?;
        let (mut lines, mut parts, mut uses, mut time) = (first..first, Vec::new(), Vec::new(), None);
        self.with_index(|index| {
            index.read(&chain, first..length.min(first + most), |line| {
                time.get_or_insert_with(|| LineKeys::of(line.as_bytes()).time.into_owned());
                uses.extend(reader.read(line.as_bytes()));
                match parts.last_mut() {
                    Some((count, labels)) if *labels == reader.labels() => *count += 1,
                    _ => parts.push((1, reader.labels())),
                }
                lines.end += 1;
                Ok(())
            })
        })?;
        Ok(time.map(|time| (time, FeedStep { chain, lines, parts, reader, uses })))
    }

    /// Up to `limit` lines after the cursor, and the next cursor. There are none only if the reader has them all.
    pub(crate) fn events(&self, caller: &Caller, mut cursor: u64, limit: u64) -> Result<(Vec<Value>, u64), Failure> {
        let length = self.store.feed_length()?;
        if cursor > length {
            return Err(Failure::conflict(
                "that cursor is from another database, or from after this one's backup\n    hint: begin again without `after`",
            ));
        }
        let (mut events, mut size, mut has_advanced) = (Vec::new(), 0, false);
        loop {
            let parts = self.store.feed_after(cursor)?;
            if parts.is_empty() && (std::mem::replace(&mut has_advanced, true) || !events.is_empty()) {
                return Ok((events, cursor));
            } else if parts.is_empty() {
                self.advance_feed()?;
            }
            for part in parts {
                let room = if caller.sees(&part.name, &part.labels) { limit - events.len() as u64 } else { 0 };
                let taken = part.lines.start..part.lines.end.min(part.lines.start + room);
                let read = self.read_events(&part, taken.clone(), &mut size)?;
                let missing = (taken.end - taken.start).saturating_sub(read.len() as u64);
                // The run was just pruned, or the embedded index must be made anew.
                if missing > 0 && !std::mem::replace(&mut has_advanced, true) {
                    self.advance_feed()?;
                    break;
                }
                events.extend(read);
                events
                    .extend((missing > 0).then(|| json!({ "run": part.chain, "name": part.name, "missing": missing })));
                cursor = if room == 0 { part.ends } else { part.ends - (part.lines.end - taken.end) };
                if events.len() as u64 >= limit || size > MAX_PAGE_BYTES {
                    return Ok((events, cursor));
                }
            }
        }
    }

    /// Adds their length to `size`.
    fn read_events(&self, part: &FeedPart, lines: Range<u64>, size: &mut usize) -> Stored<Vec<Value>> {
        let mut events = Vec::new();
        let add = |line: &str| {
            let mut event =
                serde_json::from_str(line).ok().filter(Value::is_object).unwrap_or(json!({ "unreadable": line }));
            (event["name"], *size) = (part.name.clone().into(), *size + line.len());
            events.push(event);
            Ok(())
        };
        (!lines.is_empty()).then(|| self.with_index(|index| index.read(&part.chain, lines, add))).transpose()?;
        Ok(events)
    }

    /// Those of the runs that had the caller's labels and these `labels` at the time.
    pub(crate) fn uses(
        &self,
        caller: &Caller,
        columns: &[UsageColumn],
        filter: &UsageFilter,
        labels: &Labels,
    ) -> Stored<Vec<Use>> {
        let for_caller: &[_] = if caller.has_all_runs() { &[] } else { &[UsageColumn::Name, UsageColumn::Labels] };
        let for_filter: &[_] = if labels.is_empty() { &[] } else { &[UsageColumn::Labels] };
        let mut uses = self.store.uses(&[columns, for_caller, for_filter].concat(), filter)?;
        uses.retain(|used| caller.sees(&used.run, &used.labels) && config::Halts::selects(labels, &used.labels));
        Ok(uses)
    }

    /// With how many lines are not in it yet.
    pub(crate) fn usage(
        &self,
        caller: &Caller,
        by: Grouping,
        filter: &UsageFilter,
        labels: &Labels,
    ) -> Stored<(Usage, u64)> {
        let column = match by {
            Grouping::Model => UsageColumn::Model,
            Grouping::Host => UsageColumn::Host,
            Grouping::Run => UsageColumn::Name,
            Grouping::Day => UsageColumn::Day,
            Grouping::Label(_) => UsageColumn::Labels,
        };
        let (uncounted, mut totals) = (self.advance_feed()?, Totals::new(by));
        self.uses(caller, &[column], filter, labels)?.iter().for_each(|used| totals.add(used));
        Ok((totals.finish(protocols::PRICES_DATE), uncounted))
    }
}
