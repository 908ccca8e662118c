//! Compares settings that have one value.

use std::fmt::Display;

use super::Difference;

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
