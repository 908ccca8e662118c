//! Begins a run's chain on this node, and keeps its policy in step with the database and the daemon's files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use config::RunScope;
use control::{Controller, ExternalClient};
use enforce::{Generation, LogSubscriber};
use policy::{Context, Policy, UserError};
use proxy::Door;
use record::{RunEnd, RunStart, RunState};
use sandbox::lock;
use serde_json::json;

use crate::entry::{Applied, Chain, RunEntry, with_chains};
use crate::failure::{Failure, PolicyError};
use crate::log;
use crate::node::Node;
use crate::settings::PolicyFor;
use crate::tables::{Phase, Row, RunSpec};

const RETRY_EVERY: Duration = Duration::from_secs(1);

impl Node {
    /// With the notes about it. `last` keeps the secrets that were read already.
    pub(crate) fn generation(
        &self,
        policy_for: PolicyFor,
        spec: &RunSpec,
        last: Option<&Generation>,
    ) -> Result<(Generation, Vec<String>), PolicyError> {
        let revoked = lock(&self.blocks).revoked();
        let effective = self.settings().compile(policy_for, spec, revoked, &self.places)?;
        let (run_scope, notes) =
            (RunScope::of_client(&self.places, &spec.secrets), [&effective.notes, effective.policy.cuts()].concat());
        let mut generation = match last {
            Some(last) => last.next(effective.policy, &run_scope)?,
            None => Generation::first(effective.policy, &run_scope, self.proxies.passwords().collect())?,
        };
        generation.number = generation.number.max(spec.generation);
        Ok((generation, notes))
    }

    fn wanted(&self, entry: &RunEntry, row: &Row, last: Option<&Generation>) -> Result<Generation, PolicyError> {
        if let Some(why) = &row.spec.failure {
            return Err(PolicyError::Earlier(why.clone()));
        }
        self.generation(entry.policy_for(), &row.spec, last).map(|(generation, _)| generation)
    }

    /// A policy for a door that is closed anyway. The baseline still says where the record must go.
    fn placeholder(&self, row: &Row) -> Result<Generation, PolicyError> {
        self.generation(PolicyFor::Baseline, &row.spec, None).map(|(generation, _)| generation).or_else(|why| {
            let nothing =
                Policy::compile(Vec::new(), &Context::default(), |_| Ok(Default::default())).map_err(|_| why)?;
            Ok(Generation::first(nothing, &RunScope::of_client(&self.places, &BTreeMap::new()), Vec::new())?)
        })
    }

    /// The run's chain on this node, which is begun if need be. The `first` has the run's own id.
    pub(crate) fn open<'a>(&'static self, entry: &'a Arc<RunEntry>, first: bool) -> Result<&'a Chain, Failure> {
        let mut applied = lock(&entry.applied);
        if let Some(chain) = entry.chain.get() {
            self.follow(entry, chain, &mut applied);
            return Ok(chain);
        }
        let (epoch, row, now) = (self.epoch.load(Relaxed), entry.row(), SystemTime::now());
        let wanted = (row.phase == Phase::Live).then(|| self.wanted(entry, &row, None));
        let (generation, failure) = match wanted {
            Some(Ok(generation)) => (generation, None),
            other => (self.placeholder(&row).map_err(Failure::unavailable)?, other.and_then(Result::err)),
        };
        let id = if first { row.id.clone() } else { record::new_id()? };
        let chain = self.begin(entry, &row, id, generation).map_err(Failure::unavailable)?;
        let listed = match entry.is_own {
            true => Ok(true),
            false => self.store.list_chain([&chain.id, &row.id, &self.name], row.phase != Phase::Live),
        };
        let enforcer = &chain.controller.enforcer;
        let shares = !entry.is_own && row.phase == Phase::Live;
        shares.then(|| enforcer.share_limits(self.exchange.clone(), &row.id));
        // What the run has done elsewhere holds from its first connection here. A new one has done nothing.
        let needs_news = shares && (!first || enforcer.generation().policy.document().limits.upload.is_some());
        let news = |is_listed| (is_listed && needs_news).then(|| self.exchange_shares(&[(&row.id, enforcer.clone())]));
        let listed = listed.and_then(|is_listed| news(is_listed).transpose().map(|_| is_listed));
        if let Some(why) =
            listed.map_or_else(|error| Some(error.to_string()), |is| (!is).then(|| "it has just ended".into()))
        {
            let cause = Some(format!("the database did not list this chain: {why}"));
            chain.controller.seal(RunEnd { status: record::FAILED.into(), cause, goes_on: true, ..RunEnd::default() });
            return Err(Failure::unavailable(why));
        }
        failure.as_ref().inspect(|why| chain.controller.reject_policy(&why.to_string()));
        row.spec.approved.iter().for_each(|approved| chain.controller.enforcer.adopt(approved));
        chain.controller.record_grants(&row.spec.grants.at(now));
        *applied = Applied { due: due(&row, now, failure.is_some()), row: Some(row), epoch };
        // No halt falls between the two.
        let blocks = lock(&self.blocks);
        self.update_door_with(&blocks, entry, &chain);
        let chain = entry.chain.get_or_init(|| chain);
        drop(blocks);
        // A round passes over a run that has no chain yet.
        needs_news.then(|| self.exchange.ask(&entry.row().id, false));
        self.follow(entry, chain, &mut applied);
        Ok(chain)
    }

    fn begin(
        &'static self,
        entry: &Arc<RunEntry>,
        row: &Row,
        id: String,
        generation: Generation,
    ) -> Result<Chain, UserError> {
        let socket = self.open_control_socket(entry, &id).map_err(|error| {
            UserError::new(format!("cannot open the run's control socket: {error}"), "raise `ulimit -n`")
        })?;
        let start = RunStart {
            name: Some(row.name.clone()),
            part_of: (!entry.is_own).then(|| row.id.clone()),
            node: Some(self.name.clone()),
            labels: self.settings().labels(&row.spec.labels),
            ..RunStart::new("external", RunState::Enforced, vec!["doorward".into(), "serve".into()])
        };
        let (identity, run_scope) = (
            (Some(id.clone()), Some(self.keys().current().clone())),
            RunScope::of_client(&self.places, &BTreeMap::new()),
        );
        let subscriber = LogSubscriber::Lines(self.metrics.watcher());
        let started = control::start(start, identity, (generation, self.proxies.clone()), &run_scope, subscriber)?;
        started.enforcer.keep_spending_in(self.spend_shares_for(&started.enforcer.log.run), &row.id);
        let controller =
            Controller::new(started, vec![id.clone(), row.id.clone(), row.name.clone()], Arc::new(ExternalClient));
        let (door, (signed, shipped, deadlines)) =
            (Door::new(controller.enforcer.clone(), self.authority.clone(), None), Default::default());
        Ok(Chain { id, controller, door, socket: Some(socket).into(), signed, shipped, deadlines })
    }

    /// Puts in force what has changed for these runs. With `waits` it waits for one that another thread
    /// is at; else that is left to the next call. Returns whether none was left.
    pub(crate) fn reconcile(&self, entries: &[Arc<RunEntry>], waits: bool) -> bool {
        let mut is_whole = true;
        for (entry, chain) in with_chains(entries) {
            match if waits { Some(lock(&entry.applied)) } else { entry.applied.try_lock().ok() } {
                Some(mut applied) => self.follow(entry, chain, &mut applied),
                None => is_whole = false,
            }
        }
        is_whole
    }

    fn follow(&self, entry: &RunEntry, chain: &Chain, applied: &mut Applied) {
        let (epoch, row, controller) = (self.epoch.load(Relaxed), entry.row(), &chain.controller);
        let Some(was) = applied.row.clone().filter(|_| row.phase == Phase::Live) else { return };
        if Arc::ptr_eq(&was, &row) && applied.epoch == epoch && applied.due.is_none_or(|due| due > SystemTime::now()) {
            return;
        }
        if was.spec.labels != row.spec.labels {
            controller.relabel(&self.settings().labels(&row.spec.labels));
        }
        row.spec.approved.iter().for_each(|approved| controller.enforcer.adopt(approved));
        let (last, now) = (controller.enforcer.generation(), SystemTime::now());
        let outcome = self.wanted(entry, &row, Some(&last)).and_then(|next| {
            let is_new = next.digest() != last.digest() || was.spec.generation != row.spec.generation;
            if is_new {
                let reason = if last.broken.is_some() { "retry-after-failure" } else { "policy-changed" };
                controller.put_in_force(next, reason)?;
                controller.enforcer.log.set_problem(None);
            }
            Ok(())
        });
        if let Err(why) = &outcome {
            let why = &why.to_string();
            if last.broken.is_none() {
                log::warn(
                    "run.closed",
                    json!({ "run": row.id, "name": row.name, "error": last.scanner().masked(why) }),
                );
            }
            controller.reject_policy(why);
        }
        controller.record_grants(&row.spec.grants.at(now));
        *applied = Applied { due: due(&row, now, outcome.is_err()), row: Some(row), epoch };
    }
}

/// `now` is from before the policy was made, so that no grant runs out unseen.
fn due(row: &Row, now: SystemTime, has_failed: bool) -> Option<SystemTime> {
    // Waiting does not fix a bad push.
    let retry = (has_failed && row.spec.failure.is_none()).then(|| now + RETRY_EVERY);
    row.spec.grants.at(now).next_expiry().into_iter().chain(retry).min()
}
