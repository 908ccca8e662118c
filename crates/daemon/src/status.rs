//! What the routes say of a run and of the node.

use std::collections::BTreeMap;

use enforce::{CountedRefusal, Rules};
use policy::{Dollars, Mode};
use record::RunState::{self, Deleted, DryRun, Enforced, Expired, Halted, Killed, PolicyInvalid};
use sandbox::lock;
use serde::Serialize;
use serde_json::{Value, json};
use store::budgets::Amount;

use crate::entry::RunEntry;
use crate::node::Node;
use crate::settings::PolicyFor;
use crate::tables::{Phase, Stored};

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
    /// On models, on all nodes.
    spent: Value,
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
    pub(crate) fn state_of(&self, entry: &RunEntry) -> RunState {
        let (row, chain) = (entry.row(), entry.chain.get());
        match (row.phase, entry.generation()) {
            (Phase::Killed, _) => Killed,
            (Phase::Expired, _) => Expired,
            (Phase::Deleted, _) => Deleted,
            _ if chain.is_some_and(|chain| chain.controller.enforcer.blocked_for_good().is_some()) => Killed,
            _ if self.halt_of(&lock(&self.blocks), entry, chain).is_some() => Halted,
            (_, Some(generation)) if generation.broken.is_some() => PolicyInvalid,
            (_, Some(generation)) if generation.policy.mode() == Mode::DryRun => DryRun,
            (_, None) if row.spec.failure.is_some() => PolicyInvalid,
            (_, None) if row.spec.is_dry_run => DryRun,
            _ => Enforced,
        }
    }

    /// The digest and the number of its generation: as in force here, or else as when it was pushed.
    pub(crate) fn policy_of(&self, entry: &RunEntry) -> (String, u64) {
        let (in_force, spec) = (entry.generation(), &entry.row().spec);
        in_force.map_or((spec.digest.clone(), spec.generation), |it| (it.digest().to_string(), it.number))
    }

    fn summary_of(&self, entry: &RunEntry) -> RunSummary {
        let (row, (policy, generation)) = (entry.row(), self.policy_of(entry));
        RunSummary {
            run: row.id.clone(),
            name: row.name.clone(),
            state: self.state_of(entry),
            policy,
            generation,
            labels: row.spec.labels.clone(),
            started: humantime::format_rfc3339_seconds(row.started).to_string(),
            connections: entry.chain.get().map_or(0, |chain| chain.controller.enforcer.open_connections()),
        }
    }

    pub(crate) fn status_of(&'static self, entry: &RunEntry) -> Stored<RunDetails> {
        let (row, chain, summary) = (entry.row(), entry.chain.get(), self.summary_of(entry));
        let here = chain.map(|chain| chain.controller.enforcer.log.status()).unwrap_or_default();
        let revoked = lock(&self.blocks).revoked();
        let is_open = row.phase == Phase::Live && row.spec.failure.is_none();
        let effective = is_open
            .then(|| self.settings().compile(entry.policy_for(), &row.spec, revoked, &self.places).ok())
            .flatten();
        let closed_by = || Some(chain?.controller.enforcer.blocked_for_good()?.1);
        let halted_by = self.halt_of(&lock(&self.blocks), entry, chain);
        let chains = self.store.chains(&row.id)?.into_iter();
        let mut spent = Amount::default();
        self.budgets().with(&mut |database| database.spent(&enforce::key_of_run(&row.id)).map(|it| spent = it))?;
        Ok(RunDetails {
            spent: json!({ "cost_usd": Dollars(spent.cost).as_number(), "tokens": spent.tokens }),
            summary,
            rules: effective.map(|effective| Rules::of(&effective.policy)).unwrap_or_default(),
            refusals: here.refusals,
            halted_by,
            problem: row.spec.failure.clone().or(here.problem),
            ended_by: (row.phase != Phase::Live).then(|| row.spec.cause.clone()).or_else(closed_by),
            chains: chains
                .map(|chain| ChainSummary { id: chain.id, node: chain.node, sealed: chain.is_closed })
                .collect(),
        })
    }

    /// By name.
    pub(crate) fn summaries(&self) -> Vec<RunSummary> {
        let mut entries = self.entries();
        entries.retain(|entry| !entry.is_own && entry.row().phase != Phase::Deleted);
        entries.sort_by_cached_key(|entry| entry.row().name.clone());
        entries.iter().map(|entry| self.summary_of(entry)).collect()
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
            "problem": unready.or_else(|| self.settings().failure(PolicyFor::Anonymous, &self.places)),
            "database": if self.store.is_shared() { "postgresql" } else { "sqlite" },
            "other_nodes": Vec::from_iter(others.into_keys()),
            "key": self.key.public(),
            "halts": halts,
            "anonymous": self.summary_of(&self.own),
            "runs": self.summaries(),
        })
    }
}
