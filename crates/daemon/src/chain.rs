//! A run's door and record on this node: how they are opened, and kept true to its policy.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use config::RunScope;
use control::{Controller, ExternalClient};
use enforce::{Audience, Generation, KillOrder, Pending};
use policy::{Context, Policy, UserError};
use proxy::Door;
use record::{RunEnd, RunStart, RunState};
use serde_json::json;

use crate::control_socket::Socket;
use crate::log;
use crate::node::{Node, Slot, with_chains};
use crate::rules::For;
use crate::tables::{Deadlines, Life, Row, Terms};
use sandbox::lock;

const RETRY_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Chain {
    pub id: String,
    pub controller: Arc<Controller>,
    pub door: Arc<Door>,
    /// `None` once it is sealed.
    pub socket: Mutex<Option<Socket>>,
    /// How many lines were signed, and how many of them the shared database has.
    pub signed: AtomicU64,
    pub shipped: AtomicU64,
    /// What the database was last told, and the `limits.idle` that went into it.
    pub deadlines: Mutex<(Deadlines, Option<policy::Period>)>,
}

impl Chain {
    pub(crate) fn kill(&self, cause: &str) {
        // What fails is in the record. The door is closed whatever does.
        let _ = self.controller.kill(&KillOrder::all_steps(cause, policy::Reason::Halted));
    }

    /// No file is the run's own, so none can be answered with "always".
    pub(crate) fn questions(&self) -> Vec<Pending> {
        self.controller
            .enforcer
            .questions()
            .iter()
            .map(|question| Pending { always: None, ..question.pending() })
            .collect()
    }
}

/// What the policy in force was made of.
#[derive(Default)]
pub(crate) struct Applied {
    row: Option<Arc<Row>>,
    epoch: u64,
    /// When a grant runs out, or a failure is tried again.
    due: Option<SystemTime>,
}

impl Node {
    /// With the notes about it. `last` keeps the secrets that were read already.
    pub(crate) fn generation(
        &self,
        whom: For,
        terms: &Terms,
        last: Option<&Generation>,
    ) -> Result<(Generation, Vec<String>), String> {
        let revoked = lock(&self.blocks).revoked();
        let effective = self.rules().compile(whom, terms, revoked, &self.places)?;
        let (run_scope, notes) =
            (RunScope::of_client(&self.places, &terms.secrets), [&effective.notes, effective.policy.cuts()].concat());
        let generation = match last {
            Some(last) => last.next(effective.policy, &run_scope),
            None => Generation::first(effective.policy, &run_scope, self.proxies.passwords().collect()),
        };
        let mut generation = generation.map_err(|error| error.to_string())?;
        generation.number = generation.number.max(terms.generation);
        Ok((generation, notes))
    }

    fn wanted(&self, slot: &Slot, row: &Row, last: Option<&Generation>) -> Result<Generation, String> {
        row.terms.failure.clone().map_or(Ok(()), Err)?;
        self.generation(slot.whom(), &row.terms, last).map(|(generation, _)| generation)
    }

    /// A policy for a door that is closed anyway. The baseline still says where the record must go.
    fn placeholder(&self, row: &Row) -> Result<Generation, String> {
        self.generation(For::Baseline, &row.terms, None).map(|(generation, _)| generation).or_else(|why| {
            let nothing =
                Policy::compile(Vec::new(), &Context::default(), |_| Ok(Default::default())).map_err(|_| why)?;
            Generation::first(nothing, &RunScope::of_client(&self.places, &BTreeMap::new()), Vec::new())
                .map_err(|why| why.to_string())
        })
    }

    /// The run's chain on this node, which is begun if need be. The `first` has the run's own id.
    pub(crate) fn open<'a>(&'static self, slot: &'a Arc<Slot>, first: bool) -> Result<&'a Chain, String> {
        let mut applied = lock(&slot.applied);
        if let Some(chain) = slot.chain.get() {
            self.follow(slot, chain, &mut applied);
            return Ok(chain);
        }
        let (epoch, row, now) = (self.epoch.load(Relaxed), slot.row(), SystemTime::now());
        let wanted = (row.life == Life::Live).then(|| self.wanted(slot, &row, None));
        let (generation, failure) = match wanted {
            Some(Ok(generation)) => (generation, None),
            other => (self.placeholder(&row)?, other.and_then(Result::err)),
        };
        let id = if first { row.id.clone() } else { record::new_id().map_err(|error| error.to_string())? };
        let chain = self.begin(slot, &row, id, generation).map_err(|problem| problem.to_string())?;
        let listed = match slot.is_own {
            true => Ok(true),
            false => self.store.list_chain([&chain.id, &row.id, &self.name], row.life != Life::Live),
        };
        if let Some(why) =
            listed.map_or_else(|error| Some(error.to_string()), |is| (!is).then(|| "it has just ended".into()))
        {
            let cause = Some(format!("the database did not list this chain: {why}"));
            chain.controller.seal(RunEnd { status: record::FAILED.into(), cause, goes_on: true, ..RunEnd::default() });
            return Err(why);
        }
        failure.as_ref().inspect(|why| chain.controller.reject_policy(why));
        row.terms.approved.iter().for_each(|approved| chain.controller.enforcer.adopt(approved));
        chain.controller.record_grants(&row.terms.grants.at(now));
        *applied = Applied { due: due(&row, now, failure.is_some()), row: Some(row), epoch };
        // No halt falls between the two.
        let blocks = lock(&self.blocks);
        self.bar_with(&blocks, slot, &chain);
        let chain = slot.chain.get_or_init(|| chain);
        drop(blocks);
        self.follow(slot, chain, &mut applied);
        Ok(chain)
    }

    fn begin(
        &'static self,
        slot: &Arc<Slot>,
        row: &Row,
        id: String,
        generation: Generation,
    ) -> Result<Chain, UserError> {
        let socket = Socket::open(self, slot, &id).map_err(|error| {
            UserError::new(format!("cannot open the run's control socket: {error}"), "raise `ulimit -n`")
        })?;
        let start = RunStart {
            name: Some(row.name.clone()),
            part_of: (!slot.is_own).then(|| row.id.clone()),
            node: Some(self.name.clone()),
            labels: self.rules().labels(&row.terms.labels),
            ..RunStart::new("external", RunState::Enforced, vec!["doorward".into(), "serve".into()])
        };
        let (identity, run_scope) =
            ((Some(id.clone()), Some(self.key.clone())), RunScope::of_client(&self.places, &BTreeMap::new()));
        let audience = Audience::Lines(self.metrics.watcher());
        let started = control::start(start, identity, (generation, self.proxies.clone()), &run_scope, audience)?;
        let controller =
            Controller::new(started, vec![id.clone(), row.id.clone(), row.name.clone()], Arc::new(ExternalClient));
        let (door, (signed, shipped, deadlines)) =
            (Door::new(controller.enforcer.clone(), self.authority.clone(), None), Default::default());
        Ok(Chain { id, controller, door, socket: Some(socket).into(), signed, shipped, deadlines })
    }

    /// Puts in force what has changed for these runs. With `patiently` it waits for one that another thread
    /// is at; else that is left to the next call. Returns whether none was left.
    pub(crate) fn reconcile(&self, slots: &[Arc<Slot>], patiently: bool) -> bool {
        let mut is_whole = true;
        for (slot, chain) in with_chains(slots) {
            match if patiently { Some(lock(&slot.applied)) } else { slot.applied.try_lock().ok() } {
                Some(mut applied) => self.follow(slot, chain, &mut applied),
                None => is_whole = false,
            }
        }
        is_whole
    }

    fn follow(&self, slot: &Slot, chain: &Chain, applied: &mut Applied) {
        let (epoch, row, controller) = (self.epoch.load(Relaxed), slot.row(), &chain.controller);
        let Some(was) = applied.row.clone().filter(|_| row.life == Life::Live) else { return };
        if Arc::ptr_eq(&was, &row) && applied.epoch == epoch && applied.due.is_none_or(|due| due > SystemTime::now()) {
            return;
        }
        if was.terms.labels != row.terms.labels {
            controller.relabel(&self.rules().labels(&row.terms.labels));
        }
        row.terms.approved.iter().for_each(|approved| controller.enforcer.adopt(approved));
        let (last, now) = (controller.enforcer.generation(), SystemTime::now());
        let outcome = self.wanted(slot, &row, Some(&last)).and_then(|next| {
            let is_new = next.digest() != last.digest() || was.terms.generation != row.terms.generation;
            if is_new {
                let reason = if last.broken.is_some() { "retry-after-failure" } else { "policy-changed" };
                controller.put_in_force(next, reason).map_err(|error| error.to_string())?;
                controller.enforcer.log.set_problem(None);
            }
            Ok(())
        });
        if let Err(why) = &outcome {
            if last.broken.is_none() {
                log::warn(
                    "run.closed",
                    json!({ "run": row.id, "name": row.name, "error": last.scanner().masked(why) }),
                );
            }
            controller.reject_policy(why);
        }
        controller.record_grants(&row.terms.grants.at(now));
        *applied = Applied { due: due(&row, now, outcome.is_err()), row: Some(row), epoch };
    }
}

/// `now` is from before the policy was made, so that no grant runs out unseen.
fn due(row: &Row, now: SystemTime, has_failed: bool) -> Option<SystemTime> {
    // A bad push is not mended by waiting.
    let retry = (has_failed && row.terms.failure.is_none()).then(|| now + RETRY_EVERY);
    row.terms.grants.at(now).next_expiry().into_iter().chain(retry).min()
}
