//! What the routes say of a run and of the node.

use std::collections::BTreeMap;

use enforce::{CountedRefusal, Rules};
use policy::Mode;
use record::RunState::{self, Deleted, DryRun, Enforced, Expired, Halted, Killed, PolicyInvalid};
use sandbox::lock;
use serde::Serialize;
use serde_json::{Value, json};

use crate::node::{Node, Slot};
use crate::rules::For;
use crate::tables::{Life, Stored};

pub(crate) const STATES: [RunState; 7] = [Enforced, DryRun, Halted, PolicyInvalid, Killed, Expired, Deleted];

#[derive(Serialize)]
pub(crate) struct RunSummary {
    run: String,
    name: String,
    state: RunState,
    policy: String,
    generation: u64,
    labels: BTreeMap<String, String>,
    started: String,
    /// On this node.
    connections: u32,
}

#[derive(Serialize)]
pub(crate) struct RunDetails {
    #[serde(flatten)]
    summary: RunSummary,
    #[serde(flatten)]
    rules: Rules,
    /// On this node.
    refusals: Vec<CountedRefusal>,
    halted_by: Option<String>,
    problem: Option<String>,
    ended_by: Option<String>,
    chains: Vec<ChainSummary>,
}

#[derive(Serialize)]
struct ChainSummary {
    id: String,
    node: String,
    sealed: bool,
}

impl Node {
    /// One of `STATES`.
    pub(crate) fn state_of(&self, slot: &Slot) -> RunState {
        let (row, chain) = (slot.row(), slot.chain.get());
        match (row.life, slot.generation()) {
            (Life::Killed, _) => Killed,
            (Life::Expired, _) => Expired,
            (Life::Deleted, _) => Deleted,
            _ if chain.is_some_and(|chain| chain.controller.enforcer.blocked_for_good().is_some()) => Killed,
            _ if self.halt_of(&lock(&self.blocks), slot, chain).is_some() => Halted,
            (_, Some(generation)) if generation.broken.is_some() => PolicyInvalid,
            (_, Some(generation)) if generation.policy.mode() == Mode::DryRun => DryRun,
            (_, None) if row.terms.failure.is_some() => PolicyInvalid,
            (_, None) if row.terms.is_dry_run => DryRun,
            _ => Enforced,
        }
    }

    /// The digest and the number of its generation: as in force here, or else as when it was pushed.
    pub(crate) fn policy_of(&self, slot: &Slot) -> (String, u64) {
        let (in_force, terms) = (slot.generation(), &slot.row().terms);
        in_force.map_or((terms.digest.clone(), terms.generation), |it| (it.digest().to_string(), it.number))
    }

    fn summary_of(&self, slot: &Slot) -> RunSummary {
        let (row, (policy, generation)) = (slot.row(), self.policy_of(slot));
        RunSummary {
            run: row.id.clone(),
            name: row.name.clone(),
            state: self.state_of(slot),
            policy,
            generation,
            labels: row.terms.labels.clone(),
            started: humantime::format_rfc3339_seconds(row.started).to_string(),
            connections: slot.chain.get().map_or(0, |chain| chain.controller.enforcer.open_connections()),
        }
    }

    pub(crate) fn status_of(&self, slot: &Slot) -> Stored<RunDetails> {
        let (row, chain, summary) = (slot.row(), slot.chain.get(), self.summary_of(slot));
        let here = chain.map(|chain| chain.controller.enforcer.log.status()).unwrap_or_default();
        let revoked = lock(&self.blocks).revoked();
        let is_open = row.life == Life::Live && row.terms.failure.is_none();
        let effective =
            is_open.then(|| self.rules().compile(slot.whom(), &row.terms, revoked, &self.places).ok()).flatten();
        let closed_by = || Some(chain?.controller.enforcer.blocked_for_good()?.1);
        let halted_by = self.halt_of(&lock(&self.blocks), slot, chain);
        let chains = self.store.chains(&row.id)?.into_iter();
        Ok(RunDetails {
            summary,
            rules: effective.map(|effective| Rules::of(&effective.policy)).unwrap_or_default(),
            refusals: here.refusals,
            halted_by,
            problem: row.terms.failure.clone().or(here.problem),
            ended_by: (row.life != Life::Live).then(|| row.terms.cause.clone()).or_else(closed_by),
            chains: chains
                .map(|chain| ChainSummary { id: chain.id, node: chain.node, sealed: chain.is_closed })
                .collect(),
        })
    }

    /// By name.
    pub(crate) fn summaries(&self) -> Vec<RunSummary> {
        let mut slots = self.slots();
        slots.retain(|slot| !slot.is_own && slot.row().life != Life::Deleted);
        slots.sort_by_cached_key(|slot| slot.row().name.clone());
        slots.iter().map(|slot| self.summary_of(slot)).collect()
    }

    /// It answers without the database too.
    pub(crate) fn snapshot(&self) -> Value {
        let halts = lock(&self.blocks).halts();
        let unready = self.unready();
        let others = unready.is_none().then(|| self.store.nodes_beside(&self.name).ok()).flatten().unwrap_or_default();
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "node": self.name,
            "ready": unready.is_none(),
            "problem": unready.or_else(|| self.rules().failure(For::Anonymous, &self.places)),
            "database": if self.store.is_shared() { "postgresql" } else { "sqlite" },
            "other_nodes": Vec::from_iter(others.into_keys()),
            "key": self.key.public(),
            "halts": halts,
            "anonymous": self.summary_of(&self.own),
            "runs": self.summaries(),
        })
    }
}
