//! The documents that add up to a policy, among them each `[[when]]` that the labels of a run select.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::pattern::label_matches;
use crate::section::Join;
use crate::{Document, Grants, UserError, When};

/// The name of a pushed policy's layer.
pub const PUSHED: &str = "the pushed policy";

/// One document among those that add up to a policy.
#[derive(Clone, Debug)]
pub struct Layer {
    /// What messages call it: a file's path, or `flags`.
    pub name: Arc<str>,
    pub document: Document,
}

/// Where a line of the effective policy came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub layer: Arc<str>,
    pub bundle: Option<Arc<str>>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bundle {
            Some(bundle) => write!(f, "bundle {bundle}, used by {}", self.layer),
            None => self.layer.fmt(f),
        }
    }
}

impl Layer {
    pub(crate) fn grants(&self) -> (Source, &Grants) {
        (Source { layer: self.name.clone(), bundle: None }, &self.document.grants)
    }

    /// This layer, and after it one for each of its `[[when]]` that `labels` select.
    pub(crate) fn selected(mut self, labels: &BTreeMap<String, String>) -> Result<Vec<Self>, UserError> {
        let chosen =
            std::mem::take(&mut self.document.when).into_iter().filter(|when| when.selects(labels)).map(|when| {
                let selector =
                    Vec::from_iter(when.labels.iter().map(|(key, pattern)| format!("{key}={pattern}"))).join(",");
                Self { name: format!("{} when {selector}", self.name).into(), document: when.document }
            });
        let chosen: Vec<Self> = chosen.collect();
        // Their order is no part of a file's meaning, so it must not matter.
        let joined = |first: &Self, second: &Self| {
            let mut both = first.document.clone();
            both.join(&second.document);
            both
        };
        for (place, first) in chosen.iter().enumerate() {
            if let Some(second) =
                chosen[place + 1..].iter().find(|second| joined(first, second) != joined(second, first))
            {
                let what =
                    format!("`{}` and `{}` both apply, and give one setting two values", first.name, second.name);
                return Err(UserError::new(
                    what,
                    "make their labels exclude each other, or give the setting in only one",
                ));
            }
        }
        Ok(std::iter::once(self).chain(chosen).collect())
    }
}

impl When {
    fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|(key, pattern)| labels.get(key).is_some_and(|value| label_matches(pattern, value)))
    }
}
