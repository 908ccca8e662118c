//! The order in which runs began. The ledger has it, whatever the clock did meanwhile.

use std::collections::HashMap;

use serde::Deserialize;

use crate::lookup::choose;
use crate::{FindError, FirstLine};

/// Sorts the oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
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
    pub(crate) fn position(&self, id: &str, began: impl FnOnce() -> String) -> Position {
        self.0.get(id).cloned().unwrap_or_else(|| Position { time: began(), number: 0 })
    }

    /// The ids of all chains of the run that `wanted` names, the oldest first. `firsts` begin all the records.
    pub fn chains_of(&self, wanted: &str, mut firsts: Vec<FirstLine>) -> Result<Vec<String>, FindError> {
        firsts.sort_by_cached_key(|first| self.position(&first.run, || first.time.clone()));
        let newest = firsts.iter().rfind(|first| wanted == "last" || first.start.name.as_deref() == Some(wanted));
        let id = choose(wanted, firsts.iter().map(|first| &*first.run), newest.map(|first| first.run.clone()))?;
        let whole = firsts.iter().find(|first| first.run == id).and_then(|first| first.start.part_of.clone());
        firsts.retain(|first| first.run == id || whole.is_some() && first.start.part_of == whole);
        Ok(firsts.into_iter().map(|first| first.run).collect())
    }
}
