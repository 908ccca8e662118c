//! The secrets learnt since a run's start. Its generations and child runs share them, since each may lend what another
//! renewed.

use std::any::Any;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use sandbox::lock;

use crate::scan::known::Known;

/// Values that were rotated away may still be good, so this many are still looked for.
pub(crate) const MAX_ROTATED: usize = 16;

/// Is called with each value's group, the newest first, and says whether that value is still looked for.
pub(crate) fn among_the_newest<Group: Hash + Eq>() -> impl FnMut(Group) -> bool {
    let mut ages = HashMap::new();
    move |group| *ages.entry(group).and_modify(|age| *age += 1).or_insert(0) < MAX_ROTATED
}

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
        let (mut list, mut is_recent) = (lock(&self.0), among_the_newest());
        let all = list.iter().cloned().chain(new.into_iter().map(|known| Learnt { known, holder: holder.clone() }));
        let mut kept = Vec::from_iter(all.rev().filter(|it| {
            let live = it.holder.as_ref().filter(|it| it.strong_count() > 0).map(|it| it.as_ptr().addr());
            is_recent((it.known.detector.clone(), live))
        }));
        kept.reverse();
        *list = kept.into();
    }
}
