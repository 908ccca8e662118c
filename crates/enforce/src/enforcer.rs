//! All that one run's decisions depend on.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Instant, SystemTime};

use policy::{Rate, Reason, Step, Trigger, UserError};
use record::Runs;
use record::transcript::TranscriptWriter;
use tokio::sync::watch;

use crate::approvals::announce::Announcer;
use crate::approvals::question::Approvals;
use crate::commands::Commands;
use crate::company_proxy::Proxies;
use crate::generation::Generation;
use crate::resolver::Resolver;
use crate::run_log::RunLog;
use crate::searches::Searches;
use crate::spending::state::ModelState;
use crate::usage::Usage;

pub struct Enforcer {
    pub log: Arc<RunLog>,
    pub(crate) generation: watch::Sender<Arc<Generation>>,
    pub(crate) blocks: Mutex<Blocks>,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) usage: Arc<Usage>,
    pub(crate) parent: Option<Arc<Enforcer>>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) kill_switch: OnceLock<Weak<dyn KillSwitch>>,
    /// Held by the call to a model that is next to be admitted.
    pub(crate) calls_in_turn: tokio::sync::Mutex<()>,
    pub(crate) commands: Mutex<Commands>,
    pub(crate) searches: OnceLock<Mutex<Searches>>,
}

/// What a run shares with its child runs.
pub(crate) struct Shared {
    pub(crate) resolver: Resolver,
    pub(crate) proxies: Proxies,
    pub(crate) models: ModelState,
    /// The host or server from which any of them first received untrusted content.
    pub(crate) untrusted_from: OnceLock<String>,
    /// When each rate's latest calls were made.
    pub(crate) tool_calls: Mutex<BTreeMap<Rate, VecDeque<Instant>>>,
    pub(crate) run_scope: config::RunScope,
    pub(crate) has_dropped_credentials: AtomicBool,
    /// When each trigger was last recorded, armed or not.
    pub(crate) recorded_triggers: Mutex<HashMap<(Trigger, bool), Instant>>,
    pub(crate) recent_refusals: Mutex<RecentRefusals>,
    /// Each required signal, and whether it passed when it was last read.
    pub(crate) posture: Mutex<Vec<(policy::Signal, bool)>>,
}

/// By the calendar, which a daemon's nodes share.
#[derive(Default)]
pub(crate) struct RecentRefusals {
    pub own: VecDeque<SystemTime>,
    pub elsewhere: Vec<SystemTime>,
    /// Those before it were part of the last burst.
    pub counted_until: Option<SystemTime>,
}

impl Enforcer {
    /// Records `first` as the run's policy.
    pub fn new(
        log: Arc<RunLog>,
        first: Generation,
        proxies: Proxies,
        run_scope: &config::RunScope,
    ) -> Result<Arc<Self>, UserError> {
        Announcer::of(&first.policy.document().guard, run_scope)?;
        let transcript = || TranscriptWriter::new(&Runs::new(&run_scope.places.state).run(log.run.clone()).folder);
        let shared = Shared {
            models: ModelState::new(first.policy.document().record.keeps_transcript().then(transcript)),
            proxies,
            run_scope: run_scope.clone(),
            resolver: Resolver::default(),
            untrusted_from: OnceLock::new(),
            tool_calls: Mutex::default(),
            has_dropped_credentials: false.into(),
            recorded_triggers: Mutex::default(),
            recent_refusals: Mutex::default(),
            posture: Mutex::default(),
        };
        Self::with(log, first, None, Arc::new(shared))
    }

    pub fn for_child(
        self: &Arc<Self>,
        log: Arc<RunLog>,
        policy: policy::Policy,
        run_scope: &config::RunScope,
    ) -> Result<Arc<Self>, UserError> {
        let mut first = self.generation().next(policy, run_scope)?;
        first.number = 1;
        Self::with(log, first, Some(self.clone()), self.shared.clone())
    }

    fn with(
        log: Arc<RunLog>,
        first: Generation,
        parent: Option<Arc<Self>>,
        shared: Arc<Shared>,
    ) -> Result<Arc<Self>, UserError> {
        log.record_policy(&first, "first-apply")?;
        let parents_usage = parent.as_ref().map(|parent| parent.usage.clone());
        let usage = Arc::new(Usage::new(log.clone(), &first.policy.document().limits, parents_usage));
        let approvals = Approvals::new(log.clone(), usage.clone(), parent.as_ref().map(|parent| &*parent.approvals));
        let (generation, (blocks, kill_switch, calls_in_turn, commands, searches)) =
            (watch::Sender::new(Arc::new(first)), Default::default());
        Ok(Arc::new(Self {
            log,
            generation,
            blocks,
            approvals,
            usage,
            parent,
            shared,
            kill_switch,
            calls_in_turn,
            commands,
            searches,
        }))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }

    pub fn run_scope(&self) -> &config::RunScope {
        &self.shared.run_scope
    }

    pub fn open_connections(&self) -> u32 {
        self.usage.open_connections()
    }

    /// Call it for whatever passes the door or is decided there.
    pub fn note_activity(&self) {
        self.usage.note_activity();
    }

    /// This run, then each that it is a child of.
    pub(crate) fn with_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |enforcer| enforcer.parent.as_deref())
    }

    pub(crate) fn outermost(&self) -> &Self {
        self.with_ancestors().last().unwrap_or(self)
    }
}

/// What closes a run's door, whatever its policy allows.
#[derive(Default)]
pub(crate) struct Blocks {
    /// The kill switch, or the end of the run's time. Nothing lifts it.
    pub for_good: Option<(Reason, String)>,
    pub halt: Option<String>,
    pub posture: Option<String>,
    /// A daemon that has lost its database would not learn of a halt.
    pub outage: Option<String>,
}

impl Blocks {
    /// The one that refusals name.
    pub(crate) fn first(&self) -> Option<(Reason, String)> {
        let with = |reason, cause: &Option<String>| cause.clone().map(|cause| (reason, cause));
        self.for_good
            .clone()
            .or_else(|| with(Reason::Halted, &self.halt))
            .or_else(|| with(Reason::PostureFailed, &self.posture))
            .or_else(|| with(Reason::RecordUnavailable, &self.outage))
    }
}

/// Which steps of the kill switch to take, and why.
#[derive(Clone, Debug)]
pub struct KillOrder {
    pub cause: String,
    /// What the closed door gives as its reason.
    pub reason: Reason,
    pub steps: BTreeSet<Step>,
}

impl KillOrder {
    pub fn all_steps(cause: impl Into<String>, reason: Reason) -> Self {
        Self { cause: cause.into(), reason, steps: Step::ALL.into() }
    }
}

/// The run's controller. Neither call may wait for the run, since a door's thread makes them.
pub trait KillSwitch: Send + Sync {
    /// If the order closes the door, it is closed when this returns.
    fn trigger(self: Arc<Self>, order: KillOrder);
    fn ask_to_stop(self: Arc<Self>, cause: &str);
}
