//! One daemon, and the runs that it knows of.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use config::{Halts, Places};
use enforce::{BudgetStore, Exchange, Proxies, SpendShares};
use policy::UserError;
use proxy::{Authority, Protocol};
use record::{Operator, Run, Runs};
use sandbox::lock;
use store::index::{Index, Shipped};
use tokio::sync::watch;

use crate::console_cache::ConsoleCache;
use crate::entry::{ANONYMOUS, RunEntry};
use crate::keys::Keys;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::tables::{Phase, Row, RunSpec, ScopedHalts, SharedQuestion, Store, Stored};

/// It lasts as long as the process.
pub(crate) struct Node {
    /// The host's name, and an id that is new at each start.
    pub name: String,
    pub places: Places,
    pub runs: Runs,
    pub store: Store,
    budgets: OnceLock<Arc<dyn BudgetStore>>,
    /// In a fleet, of all its runs.
    pub spend_shares: OnceLock<Arc<SpendShares>>,
    pub keys: Mutex<Arc<Keys>>,
    /// The one with which all doors sign now.
    pub authority: Arc<Mutex<Arc<Authority>>>,
    /// Where clients find its doors.
    pub doors: Vec<(Protocol, String)>,
    pub exchange: Arc<Exchange>,
    /// How many each run has open on the other nodes.
    pub connections_elsewhere: Mutex<HashMap<String, u32>>,
    /// What was done before it had a chain of its own.
    pub early_lines: Mutex<Vec<Operator>>,
    pub idle_index: Mutex<Option<Index>>,
    pub console: ConsoleCache,
    pub proxies: Proxies,
    pub metrics: Metrics,
    pub settings: Mutex<Arc<Settings>>,
    /// It grows whenever something that every policy depends on has changed.
    pub epoch: AtomicU64,
    /// The last revision of the database that it has taken up whole.
    pub revision: AtomicU64,
    pub blocks: Mutex<HaltState>,
    /// When the last look at the database began that went well.
    pub heard: watch::Sender<Instant>,
    pub shipping: Mutex<Shipping>,
    /// The questions that wait on other nodes.
    pub elsewhere: Mutex<Vec<SharedQuestion>>,
    /// The runs whose seal another node may make, each with its chains that have ended here.
    pub unfinished: Mutex<BTreeMap<String, Vec<Run>>>,
    pub is_draining: AtomicBool,
    pub has_stopped: AtomicBool,
    /// Answers the control sockets.
    pub runtime: tokio::runtime::Handle,
    /// The run of the clients that bring no credentials. It is not stored.
    pub own: Arc<RunEntry>,
    table: Mutex<RunTable>,
}

/// How far this node's records have been copied into the shared database.
#[derive(Default)]
pub(crate) struct Shipping {
    pub index: Option<Index>,
    pub so_far: Option<Shipped>,
}

#[derive(Default)]
struct RunTable {
    by_id: HashMap<String, Arc<RunEntry>>,
    /// Without those that are deleted and wait for their seal.
    by_name: HashMap<String, Arc<RunEntry>>,
    /// The ids of those that are not live.
    ended: HashSet<String>,
    /// Several threads go through all runs many times a second, so the list is kept until one comes or goes.
    listed: Option<Arc<[Arc<RunEntry>]>>,
}

impl Node {
    pub(crate) fn new(
        places: Places,
        settings: Settings,
        store: Store,
        doors: Vec<(Protocol, String)>,
        runtime: tokio::runtime::Handle,
    ) -> Result<&'static Self, UserError> {
        let failed = |error: &dyn std::fmt::Display| {
            UserError::new(format!("cannot start the node: {error}"), "check its database")
        };
        let keys = Keys::settle(&store, &places)?;
        let id = record::new_id().map_err(|error| failed(&error))?;
        let (epoch, revision, blocks, shipping, elsewhere, is_draining, has_stopped, table) = Default::default();
        Ok(Box::leak(Box::new(Self {
            name: format!("{}/{id}", sandbox::User::current().machine),
            runs: Runs::new(&places.state),
            authority: Arc::new(keys.authority().into()),
            keys: Arc::new(keys).into(),
            doors,
            exchange: Exchange::new(store.is_shared()),
            connections_elsewhere: Mutex::default(),
            early_lines: Mutex::default(),
            idle_index: Mutex::default(),
            console: ConsoleCache::default(),
            proxies: Proxies::from_environment(|name| std::env::var(name).ok())?,
            metrics: Metrics::default(),
            settings: Arc::new(settings).into(),
            heard: watch::Sender::new(Instant::now()),
            own: RunEntry::new(Row::new(id, ANONYMOUS, String::new(), RunSpec::default()).into(), true),
            places,
            store,
            budgets: OnceLock::new(),
            spend_shares: OnceLock::new(),
            epoch,
            revision,
            blocks,
            shipping,
            elsewhere,
            unfinished: Mutex::default(),
            is_draining,
            has_stopped,
            runtime,
            table,
        })))
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }

    pub(crate) fn budgets(&'static self) -> &'static Arc<dyn BudgetStore> {
        self.budgets.get_or_init(|| self.store.budgets(&self.places))
    }

    /// In a state folder's budgets each chain is a holder, since local runs can tell whether that lives.
    pub(crate) fn spend_shares_for(&'static self, chain: &str) -> Arc<SpendShares> {
        let held_by = |holder| SpendShares::new(self.budgets().clone(), holder);
        match self.store.is_shared() {
            true => self.spend_shares.get_or_init(|| held_by(&self.name)).clone(),
            false => held_by(chain),
        }
    }

    /// Every run, with the node's own.
    pub(crate) fn entries(&self) -> Arc<[Arc<RunEntry>]> {
        let RunTable { by_id, listed, .. } = &mut *lock(&self.table);
        listed.get_or_insert_with(|| by_id.values().chain([&self.own]).cloned().collect()).clone()
    }

    pub(crate) fn entries_where(&self, is_wanted: impl Fn(&RunEntry) -> bool) -> Vec<Arc<RunEntry>> {
        self.entries().iter().filter(|entry| is_wanted(entry)).cloned().collect()
    }

    pub(crate) fn ended_entries(&self) -> Vec<Arc<RunEntry>> {
        let table = lock(&self.table);
        table.ended.iter().filter_map(|id| table.by_id.get(id).cloned()).collect()
    }

    pub(crate) fn entry_of(&self, id: &str) -> Option<Arc<RunEntry>> {
        lock(&self.table).by_id.get(id).cloned()
    }

    pub(crate) fn entry_named(&self, name: &str) -> Option<Arc<RunEntry>> {
        lock(&self.table).by_name.get(name).cloned()
    }

    /// Goes by a row from now on, unless a later one is known. An end closes the door before this returns.
    pub(crate) fn adopt(&self, row: Row) -> Arc<RunEntry> {
        self.adopt_if(row, |known, row| known.revision < row.revision)
    }

    pub(crate) fn adopt_if(&self, row: Row, replaces: impl Fn(&Row, &Row) -> bool) -> Arc<RunEntry> {
        let (row, mut table) = (Arc::new(row), lock(&self.table));
        // It was read just before its run was sealed and let go of.
        if !table.by_id.contains_key(&row.id) && row.revision <= self.revision.load(Relaxed) {
            return RunEntry::new(row, false);
        }
        if !table.by_id.contains_key(&row.id) {
            table.listed = None;
        }
        let entry = table.by_id.entry(row.id.clone()).or_insert_with(|| RunEntry::new(row.clone(), false)).clone();
        let mut known = lock(&entry.row);
        if replaces(&known, &row) {
            *known = row;
        }
        if known.phase == Phase::Live {
            table.ended.remove(&known.id);
        } else {
            table.ended.insert(known.id.clone());
        }
        let holder = table.by_name.get(&known.name).cloned();
        match (known.phase, holder) {
            (Phase::Deleted, Some(holder)) if Arc::ptr_eq(&holder, &entry) => drop(table.by_name.remove(&known.name)),
            (Phase::Deleted, _) => {}
            (_, Some(holder)) if Arc::ptr_eq(&holder, &entry) || holder.row().revision > known.revision => {}
            _ => drop(table.by_name.insert(known.name.clone(), entry.clone())),
        }
        drop((known, table));
        self.update_door(&entry);
        entry
    }

    /// Changes runs in the database, and takes them up.
    pub(crate) fn alter(&self, entries: &[Arc<RunEntry>], change: impl Fn(&mut Row)) -> Stored<Vec<Arc<RunEntry>>> {
        let (own, stored): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.is_own);
        for mut known in own.iter().map(|own| lock(&own.row)) {
            let row = Arc::make_mut(&mut known);
            change(row);
            row.revision += 1;
        }
        let ids = Vec::from_iter(stored.iter().map(|entry| entry.row().id.clone()));
        let altered = if ids.is_empty() { Vec::new() } else { self.alter_stored(&ids, change)? };
        Ok(altered.into_iter().chain(own.into_iter().cloned()).collect())
    }

    /// The same by their ids, which this node need not know yet.
    pub(crate) fn alter_stored(&self, ids: &[String], change: impl Fn(&mut Row)) -> Stored<Vec<Arc<RunEntry>>> {
        Ok(self.store.alter(ids, change)?.into_iter().map(|row| self.adopt(row)).collect())
    }

    /// Lets go of a run's sealed chain, and of the run itself once that is sealed and deleted.
    pub(crate) fn retire(&self, entry: &RunEntry) {
        let mut table = lock(&self.table);
        let row = entry.row();
        table.listed = None;
        if row.phase == Phase::Deleted && !row.seal.is_empty() {
            table.ended.remove(&row.id);
            return drop(table.by_id.remove(&row.id));
        }
        let bare = RunEntry::new(row.clone(), false);
        table
            .by_name
            .entry(row.name.clone())
            .and_modify(|holder| *holder = if std::ptr::eq(&**holder, entry) { bare.clone() } else { holder.clone() });
        table.by_id.insert(row.id.clone(), bare);
    }

    /// Why clients should go to another node.
    pub(crate) fn unready(&self) -> Option<String> {
        let draining = self.is_draining.load(Relaxed).then(|| "this node is draining".into());
        draining.or_else(|| lock(&self.blocks).outage.clone())
    }
}

/// The halts that a node knows of, and whether it has lost its database.
#[derive(Clone, PartialEq)]
pub(crate) struct HaltState {
    pub shared: Halts,
    /// The file has none of these, since it could not say who may lift them.
    pub scoped: ScopedHalts,
    /// The file's, or why it cannot be read. They hold at once, even if the database cannot be told.
    pub local: Result<Halts, UserError>,
    /// Those that neither the file nor the database has yet. They hold at once too.
    pub unstored: Halts,
    pub outage: Option<String>,
}

impl Default for HaltState {
    fn default() -> Self {
        let (shared, scoped, unstored) = Default::default();
        Self { shared, scoped, local: Ok(Halts::default()), unstored, outage: None }
    }
}

impl HaltState {
    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Halts> {
        [&self.shared, &self.unstored].into_iter().chain(&self.local).chain(self.scoped.iter().map(|(_, halts)| halts))
    }

    /// All that is in force on this node.
    pub(crate) fn halts(&self) -> Halts {
        self.in_force().fold(Halts::default(), Halts::with)
    }

    pub(crate) fn revoked(&self) -> BTreeSet<String> {
        self.in_force().flat_map(|halts| halts.revoked.iter().cloned()).collect()
    }

    pub(crate) fn is_mirrored(&self) -> bool {
        self.unstored == Halts::default() && self.local.as_ref().ok().is_none_or(|local| *local == self.shared)
    }
}
