//! One daemon, and the runs that it knows of.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use config::Places;
use enforce::{Generation, Proxies};
use policy::UserError;
use proxy::Authority;
use record::{Key, Run, Runs};
use tokio::sync::watch;

use crate::blocks::Blocks;
use crate::chain::{Applied, Chain};
use crate::metrics::Metrics;
use crate::rules::{For, Rules};
use crate::shipping::Shipping;
use crate::tables::{Asked, Life, Row, Store, Stored, Terms};
use crate::{ANONYMOUS, signing_key};
use sandbox::lock;

/// It lasts as long as the process.
pub(crate) struct Node {
    /// The host's name, and an id that is new at each start.
    pub name: String,
    pub places: Places,
    pub runs: Runs,
    pub store: Store,
    pub key: Arc<Key>,
    pub authority: Arc<Authority>,
    pub proxies: Proxies,
    pub metrics: Metrics,
    pub rules: Mutex<Arc<Rules>>,
    /// It grows whenever something that every policy depends on has changed.
    pub epoch: AtomicU64,
    /// The last revision of the database that it has taken up whole.
    pub revision: AtomicU64,
    pub blocks: Mutex<Blocks>,
    /// When the last look at the database began that went well.
    pub heard: watch::Sender<Instant>,
    pub shipping: Mutex<Shipping>,
    /// The questions that wait on other nodes.
    pub elsewhere: Mutex<Vec<Asked>>,
    /// The runs whose seal another node may make, each with its chains that have ended here.
    pub unfinished: Mutex<BTreeMap<String, Vec<Run>>>,
    pub is_draining: AtomicBool,
    pub has_stopped: AtomicBool,
    /// Answers the control sockets.
    pub runtime: tokio::runtime::Handle,
    /// The run of the clients that bring no credentials. It is not stored.
    pub own: Arc<Slot>,
    roster: Mutex<Roster>,
}

#[derive(Default)]
struct Roster {
    by_id: HashMap<String, Arc<Slot>>,
    /// Without those that are deleted and wait for their seal.
    by_name: HashMap<String, Arc<Slot>>,
}

/// A run on this node. It gets a chain when it is first needed here.
pub(crate) struct Slot {
    row: Mutex<Arc<Row>>,
    pub is_own: bool,
    pub chain: OnceLock<Chain>,
    /// Held while its chain is begun, or its policy changed.
    pub applied: Mutex<Applied>,
    pub opening: tokio::sync::Mutex<()>,
}

impl Slot {
    fn new(row: Arc<Row>, is_own: bool) -> Arc<Self> {
        let (chain, applied, opening) = Default::default();
        Arc::new(Self { row: row.into(), is_own, chain, applied, opening })
    }

    pub(crate) fn row(&self) -> Arc<Row> {
        lock(&self.row).clone()
    }

    pub(crate) fn whom(&self) -> For {
        if self.is_own { For::Anonymous } else { For::Pushed }
    }

    /// The one in force here, if the run has a chain.
    pub(crate) fn generation(&self) -> Option<Arc<Generation>> {
        self.chain.get().map(|chain| chain.controller.enforcer.generation())
    }
}

/// Those that have a chain on this node, each with it.
pub(crate) fn with_chains(slots: &[Arc<Slot>]) -> impl Iterator<Item = (&Slot, &Chain)> {
    slots.iter().filter_map(|slot| Some((&**slot, slot.chain.get()?)))
}

impl Node {
    pub(crate) fn new(
        places: Places,
        rules: Rules,
        store: Store,
        runtime: tokio::runtime::Handle,
    ) -> Result<&'static Self, UserError> {
        let failed = |error: &dyn std::fmt::Display| {
            UserError::new(format!("cannot start the node: {error}"), "check its database")
        };
        let key = signing_key::settle(&store, &places)?;
        let made = Authority::make_lasting().map_err(|error| failed(&error))?;
        let authority = store.settle("authority", |stored| stored.unwrap_or(made)).map_err(|error| failed(&error))?;
        // For those who run the doors without the routes.
        config::replace_file(&places.state.join("ca.pem"), authority[0].as_bytes())?;
        let id = record::new_id().map_err(|error| failed(&error))?;
        let (epoch, revision, blocks, shipping, elsewhere, is_draining, has_stopped, roster) = Default::default();
        Ok(Box::leak(Box::new(Self {
            name: format!("{}/{id}", sandbox::User::current().machine),
            runs: Runs::new(&places.state),
            key: key.into(),
            authority: Authority::lasting(&authority).map_err(|error| failed(&error))?.into(),
            proxies: Proxies::from_environment(|name| std::env::var(name).ok())?,
            metrics: Metrics::default(),
            rules: Arc::new(rules).into(),
            heard: watch::Sender::new(Instant::now()),
            own: Slot::new(Row::new(id, ANONYMOUS, String::new(), Terms::default()).into(), true),
            places,
            store,
            epoch,
            revision,
            blocks,
            shipping,
            elsewhere,
            unfinished: Mutex::default(),
            is_draining,
            has_stopped,
            runtime,
            roster,
        })))
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        lock(&self.rules).clone()
    }

    /// Every run, with the node's own.
    pub(crate) fn slots(&self) -> Vec<Arc<Slot>> {
        lock(&self.roster).by_id.values().chain([&self.own]).cloned().collect()
    }

    pub(crate) fn slot_of(&self, id: &str) -> Option<Arc<Slot>> {
        lock(&self.roster).by_id.get(id).cloned()
    }

    pub(crate) fn slot_named(&self, name: &str) -> Option<Arc<Slot>> {
        lock(&self.roster).by_name.get(name).cloned()
    }

    /// Goes by a row from now on, unless a later one is known. An end closes the door before this returns.
    pub(crate) fn take_up(&self, row: Row) -> Arc<Slot> {
        self.take_up_if(row, |known, row| known.revision < row.revision)
    }

    pub(crate) fn take_up_if(&self, row: Row, replaces: impl Fn(&Row, &Row) -> bool) -> Arc<Slot> {
        let (row, mut roster) = (Arc::new(row), lock(&self.roster));
        // It was read just before its run was sealed and let go of.
        if !roster.by_id.contains_key(&row.id) && row.revision <= self.revision.load(Relaxed) {
            return Slot::new(row, false);
        }
        let slot = roster.by_id.entry(row.id.clone()).or_insert_with(|| Slot::new(row.clone(), false)).clone();
        let mut known = lock(&slot.row);
        if replaces(&known, &row) {
            *known = row;
        }
        let holder = roster.by_name.get(&known.name).cloned();
        match (known.life, holder) {
            (Life::Deleted, Some(holder)) if Arc::ptr_eq(&holder, &slot) => drop(roster.by_name.remove(&known.name)),
            (Life::Deleted, _) => {}
            (_, Some(holder)) if Arc::ptr_eq(&holder, &slot) || holder.row().revision > known.revision => {}
            _ => drop(roster.by_name.insert(known.name.clone(), slot.clone())),
        }
        drop((known, roster));
        self.bar(&slot);
        slot
    }

    /// Changes runs in the database, and takes them up.
    pub(crate) fn alter(&self, slots: &[Arc<Slot>], change: impl Fn(&mut Row)) -> Stored<Vec<Arc<Slot>>> {
        let (own, stored): (Vec<_>, Vec<_>) = slots.iter().partition(|slot| slot.is_own);
        for mut known in own.iter().map(|own| lock(&own.row)) {
            let row = Arc::make_mut(&mut known);
            change(row);
            row.revision += 1;
        }
        let ids = Vec::from_iter(stored.iter().map(|slot| slot.row().id.clone()));
        let altered = if ids.is_empty() { Vec::new() } else { self.alter_stored(&ids, change)? };
        Ok(altered.into_iter().chain(own.into_iter().cloned()).collect())
    }

    /// The same by their ids, which this node need not know yet.
    pub(crate) fn alter_stored(&self, ids: &[String], change: impl Fn(&mut Row)) -> Stored<Vec<Arc<Slot>>> {
        Ok(self.store.alter(ids, change)?.into_iter().map(|row| self.take_up(row)).collect())
    }

    /// Lets go of a run's sealed chain, and of the run itself once that is sealed and deleted.
    pub(crate) fn retire(&self, slot: &Slot) {
        let mut roster = lock(&self.roster);
        let row = slot.row();
        if row.life == Life::Deleted && !row.seal.is_empty() {
            return drop(roster.by_id.remove(&row.id));
        }
        let bare = Slot::new(row.clone(), false);
        roster
            .by_name
            .entry(row.name.clone())
            .and_modify(|holder| *holder = if std::ptr::eq(&**holder, slot) { bare.clone() } else { holder.clone() });
        roster.by_id.insert(row.id.clone(), bare);
    }

    /// Why clients should go to another node.
    pub(crate) fn unready(&self) -> Option<String> {
        let draining = self.is_draining.load(Relaxed).then(|| "this node is draining".into());
        draining.or_else(|| lock(&self.blocks).outage.clone())
    }
}
