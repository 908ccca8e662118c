//! Which run an id, the start of one, a name or `last` means. The ledger has the order in which runs began, whatever
//! the clock did meanwhile.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use serde::Deserialize;

use crate::FirstLine;

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("there are no runs yet\n    hint: start one with `doorward run -- COMMAND`")]
    NoRuns,
    #[error("no run has the id or name `{0}`\n    hint: give an id, the start of one, a `--name`, or `last`")]
    Unknown(String),
    #[error("`{0}` is the start of several ids\n    hint: choose from {1}")]
    Ambiguous(String, String),
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
}

/// `newest` is the newest run that has the name `wanted`, or for `last` the newest of all.
pub(crate) fn choose<'a>(
    wanted: &str,
    ids: impl Iterator<Item = &'a str>,
    newest: Option<String>,
) -> Result<String, FindError> {
    let alike = Vec::from_iter(ids.filter(|id| !wanted.is_empty() && id.starts_with(wanted)));
    if alike.contains(&wanted) {
        return Ok(wanted.into());
    }
    if let Some(id) = newest {
        return Ok(id);
    }
    match alike[..] {
        [id] => Ok(id.into()),
        [] if wanted == "last" => Err(FindError::NoRuns),
        [] => Err(FindError::Unknown(wanted.into())),
        _ => Err(FindError::Ambiguous(wanted.into(), alike[..alike.len().min(8)].join(", "))),
    }
}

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
