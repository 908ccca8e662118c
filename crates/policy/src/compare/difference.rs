//! The result of a comparison.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Difference {
    pub wider: Vec<Change>,
    pub narrower: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    /// The key of the policy that it belongs to.
    pub section: &'static str,
    /// For the network, what `check` takes. Elsewhere, the path, name or value.
    pub example: String,
    pub detail: String,
}

impl Difference {
    pub(super) fn note(
        &mut self,
        is_wider: bool,
        section: &'static str,
        example: impl Into<String>,
        detail: impl Into<String>,
    ) {
        let change = Change { section, example: example.into(), detail: detail.into() };
        if is_wider { &mut self.wider } else { &mut self.narrower }.push(change);
    }

    /// Adds what `other` finds that is new, with the flags under which it shows.
    pub(super) fn add_under(&mut self, flags: &str, other: Self, known: &mut BTreeSet<Change>) {
        for (ours, theirs) in [(&mut self.wider, other.wider), (&mut self.narrower, other.narrower)] {
            let fresh = theirs.into_iter().filter(|change| known.insert(change.clone()));
            ours.extend(fresh.map(|change| Change { example: format!("{flags}{}", change.example), ..change }));
        }
    }
}
