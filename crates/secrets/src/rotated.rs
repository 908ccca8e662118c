//! The secrets learnt since a run's start. Its generations and child runs share them, since each may lend what another
//! renewed.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use sandbox::lock;

use crate::scan::known::Known;

/// Values that were rotated away may still be good, so this many are still looked for.
pub(crate) const MAX_ROTATED: usize = 16;

/// What keeps a value in order to lend it.
pub(crate) type Holder = Weak<dyn Any + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Rotated(Arc<Mutex<Arc<[Learnt]>>>);

#[derive(Clone)]
pub(crate) struct Learnt {
    pub known: Known,
    holder: Option<Holder>,
}

impl Rotated {
    /// Every `add` makes a new list.
    pub(crate) fn list(&self) -> Arc<[Learnt]> {
        lock(&self.0).clone()
    }

    /// Each live holder's values are counted apart, so that child runs cannot push out one that their parent lends.
    pub(crate) fn add(&self, new: Vec<Known>, holder: Option<Holder>) {
        let (mut list, mut counts) = (lock(&self.0), HashMap::new());
        let all = list.iter().cloned().chain(new.into_iter().map(|known| Learnt { known, holder: holder.clone() }));
        let mut kept = Vec::from_iter(all.rev().filter(|it| {
            let live = it.holder.as_ref().filter(|it| it.strong_count() > 0).map(|it| it.as_ptr().addr());
            *counts.entry((it.known.detector.clone(), live)).and_modify(|count| *count += 1).or_insert(0) < MAX_ROTATED
        }));
        kept.reverse();
        *list = kept.into();
    }
}
