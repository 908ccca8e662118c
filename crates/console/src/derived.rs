//! What is made of a run's whole record, such as its report. It is made again only when the record has changed, and
//! while a run goes on, seldom enough to cost little.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use config::Stamp;
use record::Run;
use sandbox::lock;

use crate::background::{Background, PAGE_WAIT};
use crate::source::Listed;

/// A growing record is read again only after so many times as long as that took.
const PAUSE_FACTOR: u32 = 20;
const MAX_KEPT: usize = 16;

/// How a run's files were just before something was made of them.
#[derive(Clone)]
pub(crate) struct Basis {
    stamps: Vec<Option<Stamp>>,
    was_live: bool,
    began: Instant,
    paused_until: Instant,
}

impl Basis {
    pub(crate) fn of(run: &Listed) -> Self {
        let files = run.chains.iter().flat_map(|chain| [chain.record(), chain.transcript()]);
        let now = Instant::now();
        Self {
            stamps: files.map(|file| Stamp::of(&file)).collect(),
            was_live: run.is_live,
            began: now,
            paused_until: now,
        }
    }

    /// Call it when the work is done.
    pub(crate) fn finished(self) -> Self {
        Self { paused_until: Instant::now() + self.began.elapsed() * PAUSE_FACTOR, ..self }
    }

    pub(crate) fn is_paused(&self) -> bool {
        Instant::now() < self.paused_until
    }

    pub(crate) fn is_outdated_by(&self, now: &Self) -> bool {
        self.was_live != now.was_live || self.stamps != now.stamps && !(now.was_live && self.is_paused())
    }

    /// What was found of an ended run's record says nothing once that has changed.
    pub(crate) fn may_stand_for(&self, now: &Self) -> bool {
        now.was_live || !self.is_outdated_by(now)
    }
}

type Kept<T> = (Instant, Background<(Basis, Arc<T>)>);

pub(crate) struct Derived<T>(Mutex<HashMap<String, Kept<T>>>);

impl<T> Default for Derived<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + Sync + 'static> Derived<T> {
    /// `None` while it is being made.
    pub(crate) fn get(&self, run: &Listed, make: impl FnOnce(&[Run]) -> T + Send + 'static) -> Option<Arc<T>> {
        let (now, mut kept) = (Basis::of(run), lock(&self.0));
        let (wanted, background) = kept.entry(run.id.clone()).or_insert_with(|| (now.began, Background::default()));
        *wanted = now.began;
        let background = background.clone();
        if kept.len() > MAX_KEPT {
            let oldest = kept.values().map(|(wanted, _)| *wanted).min();
            kept.retain(|_, (wanted, _)| Some(*wanted) != oldest);
        }
        drop(kept);
        let before = background.latest(Default::default());
        if before.as_ref().is_none_or(|(basis, _)| basis.is_outdated_by(&now)) {
            let (basis, chains) = (now.clone(), run.chains.clone());
            background.renew(move || {
                let made = make(&chains).into();
                (basis.finished(), made)
            });
        }
        let wait = if before.is_some() && run.is_live { PAGE_WAIT / 6 } else { PAGE_WAIT };
        background.latest(wait).filter(|(basis, _)| basis.may_stand_for(&now)).map(|(_, made)| made)
    }
}
