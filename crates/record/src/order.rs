//! The order in which runs began. The ledger has it, whatever the clock did meanwhile.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{Reader, Run, Runs};

/// Sorts the oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The latest time so far in its ledger. It places runs that no ledger lists, and those of other machines.
    pub time: String,
    /// From 1, or 0 if it is not listed.
    number: usize,
}

#[derive(Default)]
pub struct Order(HashMap<String, Position>);

#[derive(Deserialize)]
struct LedgerLine<'a> {
    time: &'a str,
    run: &'a str,
    kind: &'a str,
}

impl Order {
    /// Takes all lines of one ledger.
    pub fn add_ledger(&mut self, lines: impl Iterator<Item = impl AsRef<[u8]>>) {
        let (now, mut latest) = (crate::now(), String::new());
        for (line, number) in lines.zip(1..) {
            let Ok(LedgerLine { time, run, kind: "started" }) = serde_json::from_slice(line.as_ref()) else { continue };
            // A time in the future is wrong, and would keep every later run young for ever.
            if *latest < *time && *time <= *now {
                latest = time.into();
            }
            self.0.entry(run.into()).or_insert_with(|| Position { time: latest.clone(), number });
        }
    }

    /// `began` is the time in the run's own record.
    pub fn position(&self, id: &str, began: impl FnOnce() -> String) -> Position {
        self.0.get(id).cloned().unwrap_or_else(|| Position { time: began(), number: 0 })
    }

    pub(crate) fn position_of(&self, run: &Run) -> Position {
        self.position(&run.id, || run.began())
    }
}

impl Runs {
    /// It takes no lock and cannot fail, since `kill last` depends on it.
    pub(crate) fn order(&self) -> Order {
        let (mut order, mut reader) = (Order::default(), Reader::open(&self.ledger.path).ok());
        order.add_ledger(std::iter::from_fn(|| Some(reader.as_mut()?.next_line().ok()??.bytes)));
        order
    }

    pub fn oldest_first(&self, mut runs: Vec<Run>) -> Vec<Run> {
        let order = self.order();
        runs.sort_by_cached_key(|run| (order.position_of(run), run.id.clone()));
        runs
    }
}
