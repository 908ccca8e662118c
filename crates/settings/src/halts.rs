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
    pub labels: BTreeSet<(String, String)>,
    pub revoked: BTreeSet<String>,
}

impl Halts {
    pub fn file(places: &Places) -> PathBuf {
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

    /// The command that halted a run with these ids, names and labels, if one did.
    pub fn cause(&self, names: &[String], labels: &BTreeMap<String, String>) -> Option<String> {
        let by_run = || names.iter().find(|name| self.runs.contains(*name)).map(|name| format!("--run {name}"));
        let by_label = || {
            self.labels
                .iter()
                .find(|(key, value)| labels.get(key) == Some(value))
                .map(|(key, value)| format!("--label {key}={value}"))
        };
        self.all
            .then(|| "--all".to_owned())
            .or_else(by_run)
            .or_else(by_label)
            .map(|selector| format!("doorward halt {selector}"))
    }
}
