//! `[[when]]`: policy that applies only to runs with certain labels.

use std::collections::BTreeMap;

use crate::pattern::label_matches;
use crate::section::Join;
use crate::{Layer, UserError, When};

impl When {
    fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|(key, pattern)| labels.get(key).is_some_and(|value| label_matches(pattern, value)))
    }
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
