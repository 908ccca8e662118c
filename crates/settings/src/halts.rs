//! Halts and revoked bundles. They are stored, so that they bind runs that start later too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use policy::Mistake;
use serde::{Deserialize, Serialize};

use crate::files::{is_present, read_bounded};
use crate::{Places, replace_file};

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

impl Halts {
    pub(crate) fn file(places: &Places) -> PathBuf {
        places.state.join("halts.json")
    }

    /// An error counts as a halt of everything.
    pub fn read(places: &Places) -> Result<Self, Mistake> {
        let file = Self::file(places);
        if !is_present(&file) {
            return Ok(Self::default());
        }
        let read = read_bounded(&file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        read.map_err(|error| {
            let what = format!("{} cannot be read ({error}), which halts every run", file.display());
            Mistake::new(what, "mend the file, or start it anew with `doorward resume --all`")
        })
    }

    /// With `anew`, a store that cannot be read is replaced.
    pub fn change(places: &Places, anew: bool, change: impl FnOnce(&mut Self)) -> Result<Self, Mistake> {
        let _alone = crate::edit::lock(places)?;
        let mut halts = Self::read(places).or_else(|mistake| if anew { Ok(Self::default()) } else { Err(mistake) })?;
        change(&mut halts);
        replace_file(&Self::file(places), format!("{:#}\n", serde_json::json!(halts)).as_bytes())?;
        Ok(halts)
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
