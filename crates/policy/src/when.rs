//! `[[when]]`: policy for some seats or machines.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::section::Join;
use crate::{Document, Layer, UserError};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct When {
    /// All must match. `*` stands for any text.
    pub labels: BTreeMap<String, String>,
    #[serde(flatten)]
    pub document: Document,
}

impl When {
    fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|(key, pattern)| labels.get(key).is_some_and(|value| label_matches(pattern, value)))
    }
}

pub(crate) fn label_matches(pattern: &str, value: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == value };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = value.strip_prefix(first).and_then(|value| value.strip_suffix(last));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}

impl Layer {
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
