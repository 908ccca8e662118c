//! What the state folder's runs have spent on models, and the budgets that they had. Only what has changed is read again.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use config::Stamp;
use enforce::LocalBudgets;
use policy::Budget;
use record::usage::{Use, UseReader};
use record::{Event, Key, LineKeys, Reader, Run, Runs, Verifier};
use sandbox::lock;
use serde_json::{Value, json};

use crate::background::{Background, PAGE_WAIT};
use crate::source::Spending;

#[derive(Default)]
pub(crate) struct LocalSpending {
    records: Arc<Mutex<HashMap<String, OfRecord>>>,
    /// With the time from which it counts.
    latest: Background<(SystemTime, Result<Spending, Arc<SpendingError>>)>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SpendingError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Record(std::path::PathBuf, std::io::Error),
    #[error(transparent)]
    Runs(#[from] record::FindError),
    #[error(transparent)]
    Key(#[from] policy::UserError),
    #[error(transparent)]
    Budgets(#[from] store::DatabaseError),
}

#[derive(Default)]
struct OfRecord {
    stamp: Option<Stamp>,
    is_broken: bool,
    read: u64,
    reader: UseReader,
    uses: Vec<Use>,
    /// Those of its last policy, and when that came.
    budgets: (String, BTreeMap<String, Budget>),
}

/// Those of a `policy` line's document and of its ceilings.
fn budgets_in(document: &Value) -> BTreeMap<String, Budget> {
    let own =
        document.get("budgets").and_then(|it| policy::load("", json!({ "budgets": it }).to_string().as_bytes()).ok());
    let of_ceilings = document["ceilings"].as_array().into_iter().flatten().flat_map(|it| budgets_in(&it["document"]));
    own.into_iter().flat_map(|loaded| loaded.document.budgets).chain(of_ceilings).collect()
}

impl OfRecord {
    fn catch_up(&mut self, chain: &Run, verifier: &Verifier) -> std::io::Result<()> {
        let stamp = Stamp::of(&chain.record());
        if stamp == self.stamp {
            return Ok(());
        }
        // A live run's record only grows, and is verified once it has ended.
        if !chain.is_live() {
            let is_broken = verifier.stored(chain).is_none_or(|found| found.broken.is_some());
            *self = Self { is_broken, stamp, ..Self::default() };
            if is_broken {
                return Ok(());
            }
        }
        let mut lines = Reader::open_at(&chain.record(), self.read)?;
        while let Some(line) = lines.next_line()? {
            self.read += line.bytes.len() as u64 + 1;
            match &*LineKeys::of(&line.bytes).kind {
                "connect" | "traffic" | "close" => {}
                "policy" => {
                    if let Some((time, Event::Policy { document, .. })) =
                        line.parse().filter(|it| it.child.is_none()).map(|it| (it.time, it.event))
                    {
                        self.budgets = (time, budgets_in(&document));
                    }
                }
                _ => self.reader.read(&line.bytes).into_iter().for_each(|used| self.add(used)),
            }
        }
        self.stamp = stamp;
        Ok(())
    }

    fn add(&mut self, mut used: Use) {
        used.time = used.time.chars().take(10).collect();
        match self
            .uses
            .iter_mut()
            .rfind(|it| (&it.time, &it.model, &it.labels) == (&used.time, &used.model, &used.labels))
        {
            Some(alike) => alike.sums.join(&used.sums),
            None => self.uses.push(used),
        }
    }
}

fn add_up(records: &mut HashMap<String, OfRecord>, state: &Path, since: SystemTime) -> Result<Spending, SpendingError> {
    let is_recent =
        |chain: &Run| chain.record().metadata().and_then(|found| found.modified()).is_ok_and(|at| at >= since);
    let (mut before, verifier) = (std::mem::take(records), Verifier { own: Key::own(state)?, ..Verifier::default() });
    for chain in Runs::new(state).all_chains()?.into_iter().filter(is_recent) {
        let mut record = before.remove(&chain.id).unwrap_or_default();
        record.catch_up(&chain, &verifier).map_err(|error| SpendingError::Record(chain.record(), error))?;
        records.insert(chain.id, record);
    }
    let first_day = &control::Moment::shown(since)[..10];
    let uses =
        records.values().flat_map(|record| &record.uses).filter(|used| *used.time >= *first_day).cloned().collect();
    let mut with_budgets = Vec::from_iter(
        records.values().filter(|it| !it.budgets.1.is_empty()).map(|it| (&it.budgets, it.reader.labels())),
    );
    with_budgets.sort_by_key(|((time, _), _)| std::cmp::Reverse(time));
    let budgets = with_budgets
        .iter()
        .flat_map(|((_, all), labels)| all.iter().map(move |(name, budget)| (name, budget, &**labels)));
    let mut broken = Vec::from_iter(records.iter().filter(|(_, it)| it.is_broken).map(|(id, _)| id.clone()));
    broken.sort();
    Ok(Spending { uses, broken, budgets: enforce::budget_balances(&LocalBudgets::new(state), budgets)? })
}

impl LocalSpending {
    /// `since` is the start of a day. `None` while it is being added up for the first time.
    pub(crate) fn since(&self, state: &Path, since: SystemTime) -> Option<Result<Spending, Arc<SpendingError>>> {
        let (records, state) = (self.records.clone(), state.to_owned());
        self.latest.renew(move || (since, add_up(&mut lock(&records), &state, since).map_err(Arc::new)));
        self.latest.latest(PAGE_WAIT).filter(|(from, _)| *from == since).map(|(_, spending)| spending)
    }
}
