//! The result of a comparison, and how settings that have one value add to it.

use std::collections::BTreeSet;
use std::fmt::Display;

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

/// Two policies, or two documents.
pub(super) struct Values<'a, P> {
    /// The old one, then the new.
    pub sides: [&'a P; 2],
    pub difference: &'a mut Difference,
}

impl<P> Values<'_, P> {
    /// A value of which less is the more lenient.
    pub(super) fn higher_is_stricter<T: Ord + Display>(&mut self, section: &'static str, of: impl Fn(&P) -> T) {
        let [old, new] = self.sides.map(of);
        if old != new {
            self.difference.note(new < old, section, new.to_string(), format!("was {old}"));
        }
    }

    /// A value of which more is the more lenient.
    pub(super) fn lower_is_stricter<T: Ord + Display>(&mut self, section: &'static str, of: impl Fn(&P) -> T) {
        self.limit(section, |side| Some(of(side)));
    }

    /// A bound of which more, or none, is the more lenient.
    pub(super) fn limit<T: Ord + Display>(&mut self, section: &'static str, of: impl Fn(&P) -> Option<T>) {
        let shown = |bound: &Option<T>| bound.as_ref().map_or("no limit".into(), ToString::to_string);
        let [old, new] = self.sides.map(of);
        if old != new {
            let is_wider = new.is_none() || (old.is_some() && new > old);
            self.difference.note(is_wider, section, shown(&new), format!("was {}", shown(&old)));
        }
    }

    /// Something that acts outside the run. To gain it and to lose it are both wider.
    pub(super) fn outside(&mut self, section: &'static str, of: impl Fn(&P) -> Option<String>) {
        match self.sides.map(of) {
            [old, Some(new)] if old.as_ref() != Some(&new) => self.difference.note(true, section, new, "added"),
            [Some(old), None] => self.difference.note(true, section, old, "removed"),
            _ => {}
        }
    }
}
