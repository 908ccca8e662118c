//! Reads and merges git's configuration by key. git itself does both, so that no other reading of it can differ.

use std::collections::{BTreeMap, BTreeSet};

use super::command::{EmptyRepository, Git};

/// Each needs a start of git.
const MAX_EDITS: usize = 500;
const FILE: &str = "edited";

/// The values of each key, which is `section.key` or `section.subsection.key`.
pub(crate) type Keys = BTreeMap<String, Vec<String>>;

pub(crate) struct Editor<'a>(EmptyRepository<'a>);

/// The keys whose values differ.
pub(crate) fn differing<'a>(one: &'a Keys, other: &'a Keys) -> BTreeSet<&'a String> {
    one.keys().chain(other.keys()).filter(|key| one.get(*key) != other.get(*key)).collect()
}

impl<'a> Editor<'a> {
    pub(crate) fn new(git: &'a Git) -> Option<Self> {
        git.repository(None).map(Self)
    }

    pub(crate) fn keys(&self, text: &[u8]) -> Option<Keys> {
        self.0.write(FILE, text)?;
        let listed =
            String::from_utf8(self.0.output(&["config", "--file", FILE, "--no-includes", "--list", "-z"], "")?).ok()?;
        let mut keys = Keys::new();
        for (key, value) in listed.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")))
        {
            keys.entry(key.into()).or_default().push(value.into());
        }
        Some(keys)
    }

    /// `text`, with the values that `source` has for each of `keys`.
    pub(crate) fn copy(&self, text: &[u8], keys: &[&String], source: &Keys) -> Option<Vec<u8>> {
        let present = self.keys(text)?;
        let mut edits = Vec::new();
        for key in keys {
            let values = source.get(*key).map_or(&[][..], Vec::as_slice);
            edits.extend((values.is_empty() && present.contains_key(*key)).then(|| vec!["--unset-all", "--", key]));
            let how = |place| if place == 0 { "--replace-all" } else { "--add" };
            edits.extend(values.iter().enumerate().map(|(place, value)| vec![how(place), "--", key, value]));
        }
        (edits.len() <= MAX_EDITS).then_some(())?;
        edits
            .iter()
            .try_for_each(|edit| self.0.output(&[&["config", "--file", FILE], &edit[..]].concat(), "").map(drop))?;
        std::fs::read(self.0.path(FILE)).ok()
    }

    /// Does to `now` what was done to `before`. `None` if it has changed one of the same keys in another way.
    pub(crate) fn merge(&self, [before, after, now]: [&[u8]; 3]) -> Option<Vec<u8>> {
        let (before, after, current) = (self.keys(before)?, self.keys(after)?, self.keys(now)?);
        let changed =
            Vec::from_iter(differing(&before, &after).into_iter().filter(|key| current.get(*key) != after.get(*key)));
        changed.iter().all(|key| current.get(*key) == before.get(*key)).then(|| self.copy(now, &changed, &after))?
    }
}
