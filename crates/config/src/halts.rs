//! Halts and revoked bundles. They are stored, so that they bind runs that start later too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use policy::UserError;
use serde::{Deserialize, Serialize};

use crate::files::{is_present, make_private_folder, read_bounded};
use crate::{Places, replace_file};

/// A command that is suspended while it holds the lock must not hold up a halt.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Halts {
    pub all: bool,
    /// Ids and names.
    pub runs: BTreeSet<String>,
    /// Each halts the runs that have all of its labels.
    pub labels: BTreeSet<BTreeMap<String, String>>,
    pub revoked: BTreeSet<String>,
}

/// What a command does to the halts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HaltChange {
    Add(Halts),
    Remove(Halts),
    /// Lifts every halt, and keeps the revocations.
    Clear,
}

impl HaltChange {
    pub fn apply(&self, halts: &mut Halts) {
        match self {
            Self::Add(added) => halts.follow(&Halts::default(), added),
            Self::Remove(removed) => halts.follow(removed, &Halts::default()),
            Self::Clear => *halts = Halts { revoked: std::mem::take(&mut halts.revoked), ..Halts::default() },
        }
    }
}

impl Halts {
    pub(crate) fn file(places: &Places) -> PathBuf {
        places.state.join("halts.json")
    }

    /// An error counts as a halt of everything.
    pub fn read(places: &Places) -> Result<Self, UserError> {
        let file = Self::file(places);
        if !is_present(&file) {
            return Ok(Self::default());
        }
        let read = read_bounded(&file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        read.map_err(|error| {
            let what = format!("{} cannot be read ({error}), which halts every run", file.display());
            UserError::new(what, "fix the file, or start it anew with `doorward resume --all`")
        })
    }

    /// Returns the halts before and after. With `anew`, a store that cannot be read is replaced.
    pub fn change(places: &Places, anew: bool, change: impl Fn(&mut Self)) -> Result<(Self, Self), UserError> {
        let changed = |before: Self| {
            let mut after = before.clone();
            change(&mut after);
            (before, after)
        };
        // What changes nothing needs no room.
        if let Some(same) = Self::read(places).ok().map(changed).filter(|(before, after)| before == after) {
            return Ok(same);
        }
        let _lock = Self::lock(places)?;
        let read = Self::read(places).or_else(|error| if anew { Ok(Self::default()) } else { Err(error) });
        let (before, after) = changed(read?);
        replace_file(&Self::file(places), format!("{:#}\n", serde_json::json!(after)).as_bytes())?;
        Ok((before, after))
    }

    /// Not the lock of the policy's edits, since the settings folder may be read-only.
    fn lock(places: &Places) -> Result<File, UserError> {
        let (path, began) = (places.state.join("halts.json.lock"), Instant::now());
        let lock = || {
            make_private_folder(&places.state)?;
            let file = File::options().create(true).append(true).open(&path)?;
            loop {
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                        std::thread::sleep(Duration::from_millis(2));
                    }
                    locked => return locked.map(|()| file).map_err(std::io::Error::from),
                }
            }
        };
        lock().map_err(UserError::cannot(
            "lock",
            &path,
            "check that its folder is writable, and that no other doorward command is suspended",
        ))
    }

    /// These and the `other`s together.
    pub fn with(mut self, other: &Self) -> Self {
        self.follow(&Self::default(), other);
        self
    }

    pub fn selects(wanted: &BTreeMap<String, String>, labels: &BTreeMap<String, String>) -> bool {
        wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn as_flags(labels: &BTreeMap<String, String>) -> String {
        Vec::from_iter(labels.iter().map(|(key, value)| format!("--label {key}={value}"))).join(" ")
    }

    /// Makes here the changes that lead from `before` to `after`.
    pub fn follow(&mut self, before: &Self, after: &Self) {
        fn follow<T: Clone + Ord>(own: &mut BTreeSet<T>, before: &BTreeSet<T>, after: &BTreeSet<T>) {
            own.retain(|item| after.contains(item) || !before.contains(item));
            own.extend(after.difference(before).cloned());
        }
        self.all = if before.all == after.all { self.all } else { after.all };
        follow(&mut self.runs, &before.runs, &after.runs);
        follow(&mut self.labels, &before.labels, &after.labels);
        follow(&mut self.revoked, &before.revoked, &after.revoked);
    }

    /// The command that halted a run with these ids, names and labels, if one did.
    pub fn cause(&self, names: &[String], labels: &BTreeMap<String, String>) -> Option<String> {
        let by_run = || names.iter().find(|name| self.runs.contains(*name)).map(|name| format!("--run {name}"));
        let by_label = || self.labels.iter().find(|wanted| Self::selects(wanted, labels)).map(Self::as_flags);
        self.all
            .then(|| "--all".to_owned())
            .or_else(by_run)
            .or_else(by_label)
            .map(|selector| format!("doorward halt {selector}"))
    }
}
