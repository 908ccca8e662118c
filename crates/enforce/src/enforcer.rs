//! All that one run's decisions depend on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use policy::{Host, UserError};
use sandbox::lock;
use tokio::sync::watch;

use crate::triggers::KillSwitch;
use crate::{Consent, Generation, Proxies, RunLog, approvals, blocks, limits, resolver, tool, triggers};

pub struct Enforcer {
    pub log: Arc<RunLog>,
    pub(crate) generation: watch::Sender<Arc<Generation>>,
    pub(crate) blocks: Mutex<blocks::Blocks>,
    /// The approvals that were given for a time.
    pub(crate) consents: Mutex<Vec<Consent>>,
    pub(crate) usage: limits::Usage,
    pub(crate) open: Mutex<Open>,
    /// A child run's connections count against its parent's limits too.
    pub(crate) parent: Option<Arc<Enforcer>>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) kill_switch: OnceLock<Weak<dyn KillSwitch>>,
}

/// What a run shares with its child runs.
pub(crate) struct Shared {
    pub(crate) resolver: resolver::Resolver,
    pub(crate) proxies: Proxies,
    /// The host or server from which any of them first received untrusted content.
    pub(crate) untrusted_from: OnceLock<String>,
    pub(crate) tool_calls: Mutex<tool::Calls>,
    pub(crate) run_scope: config::RunScope,
    pub(crate) questions: approvals::Questions,
    pub(crate) triggers: triggers::Triggers,
    /// Each required signal, and whether it passed when it was last read.
    pub(crate) posture: Mutex<Vec<(policy::Signal, bool)>>,
}

/// The connections that are open now.
#[derive(Default)]
pub(crate) struct Open {
    pub(crate) total: u32,
    pub(crate) per_host: HashMap<Host, u32>,
}

impl Enforcer {
    /// Records `first` as the run's policy.
    pub fn new(
        log: Arc<RunLog>,
        first: Generation,
        proxies: Proxies,
        run_scope: &config::RunScope,
    ) -> Result<Arc<Self>, UserError> {
        approvals::Announcer::of(&first.policy.document().guard, run_scope)?;
        let (resolver, untrusted_from, questions, triggers, posture, tool_calls) = Default::default();
        let shared = Shared {
            resolver,
            proxies,
            untrusted_from,
            run_scope: run_scope.clone(),
            questions,
            triggers,
            posture,
            tool_calls,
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
        log.announce(&first, "first-apply")?;
        let (usage, generation) = (limits::Usage::new(&first), watch::Sender::new(Arc::new(first)));
        let (blocks, consents, open) = Default::default();
        Ok(Arc::new(Self {
            log,
            generation,
            blocks,
            consents,
            usage,
            open,
            parent,
            shared,
            kill_switch: OnceLock::new(),
        }))
    }

    pub fn generation(&self) -> Arc<Generation> {
        self.generation.borrow().clone()
    }

    pub fn open_connections(&self) -> u32 {
        lock(&self.open).total
    }

    /// This run, then each that it is a child of.
    pub(crate) fn line(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |enforcer| enforcer.parent.as_deref())
    }

    pub(crate) fn outermost(&self) -> &Self {
        self.line().last().unwrap_or(self)
    }
}
