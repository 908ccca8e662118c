//! What the routes, the commands and the console say of a run on all its nodes, and of this node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use control::{LiveGrant, LiveStatus, Moment};
use enforce::{CountedRefusal, Rules, Status};
use policy::{Dollars, Mode, Policy};
use record::RunState::{self, Deleted, DryRun, Enforced, Expired, Halted, Killed, PolicyInvalid};
use sandbox::lock;
use serde::Serialize;
use serde_json::{Value, json};
use store::budgets::Amount;

use crate::caller::Caller;
use crate::entry::RunEntry;
use crate::node::Node;
use crate::settings::PolicyFor;
use crate::tables::{Phase, Stored};

/// How many of the runs that no longer hold their names are listed.
pub(crate) const MAX_DELETED: u64 = 10_000;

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
    connections: u32,
}

#[derive(Serialize)]
pub(crate) struct RunDetails {
    #[serde(flatten)]
    summary: RunSummary,
    #[serde(flatten)]
    rules: Rules,
    refusals: Vec<CountedRefusal>,
    spent: SpentOnModels,
    halted_by: Option<String>,
    problem: Option<String>,
    ended_by: Option<String>,
    chains: Vec<ChainSummary>,
}

#[derive(Serialize)]
struct SpentOnModels {
    cost_usd: f64,
    tokens: u64,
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
            started: row.started.shown(),
            connections: self.connections_of(entry),
        }
    }

    pub(crate) fn connections_of(&self, entry: &RunEntry) -> u32 {
        let here = entry.chain.get().map_or(0, |chain| chain.controller.enforcer.open_connections());
        here + lock(&self.connections_elsewhere).get(&entry.row().id).copied().unwrap_or(0)
    }

    /// What it would have in force here. `None` if nothing passes.
    pub(crate) fn policy_now(&self, entry: &RunEntry) -> Option<Policy> {
        let (row, revoked) = (entry.row(), lock(&self.blocks).revoked());
        let compile = || self.settings().compile(entry.policy_for(), &row.spec, revoked, &self.places).ok();
        (row.phase == Phase::Live && row.spec.failure.is_none()).then(compile)?.map(|effective| effective.policy)
    }

    /// Without the database, so its counts are this node's, and it has its rules only if it has a chain here.
    pub(crate) fn brief_status(&self, entry: &RunEntry) -> Status {
        let (row, chain, (policy, generation)) = (entry.row(), entry.chain.get(), self.policy_of(entry));
        let (here, state) =
            (chain.map(|chain| chain.controller.enforcer.log.status()).unwrap_or_default(), self.state_of(entry));
        let halted_by = self.halt_of(&lock(&self.blocks), entry, chain);
        Status {
            run: row.id.clone(),
            part_of: None,
            name: Some(row.name.clone()),
            started: humantime::format_rfc3339_micros(row.started).to_string(),
            command: vec!["doorward".into(), "serve".into()],
            labels: self.settings().labels(&row.spec.labels),
            rung: "external".into(),
            state,
            halted_by: halted_by.or(here.halted_by),
            policy,
            generation,
            policy_invalid: state == PolicyInvalid,
            problem: row.spec.failure.clone().or(here.problem),
            ..here
        }
    }

    /// For `ps`.
    pub(crate) fn live_runs(&self) -> Vec<Status> {
        let spent =
            self.unready().is_none().then(|| self.store.spent_beside(&self.name).ok()).flatten().unwrap_or_default();
        let live = self.entries_where(|entry| !entry.is_own && entry.row().phase == Phase::Live).into_iter();
        let mut statuses = Vec::from_iter(live.map(|entry| self.brief_status(&entry)));
        statuses.iter_mut().for_each(|status| _ = spent.get(&status.run).inspect(|more| status.spent.join(more)));
        statuses
    }

    /// For `ps --all`.
    pub(crate) fn ended_runs(&self) -> Stored<Vec<Status>> {
        let mut ended = self.entries_where(|entry| [Phase::Killed, Phase::Expired].contains(&entry.row().phase));
        ended.extend(self.store.deleted_since(0, MAX_DELETED)?.into_iter().map(|row| RunEntry::new(row.into(), false)));
        Ok(ended.iter().map(|entry| self.brief_status(entry)).collect())
    }

    pub(crate) fn live_status(&self, entry: &RunEntry) -> Stored<LiveStatus> {
        let (row, mut own, policy, now) =
            (entry.row(), self.brief_status(entry), self.policy_now(entry), SystemTime::now());
        own.rules = policy.as_ref().map(Rules::of).unwrap_or_default();
        if let Some(policy) = policy {
            (own.unlisted, own.budget, own.bundles) =
                (Some(policy.unlisted()), policy.spend_limit(), policy.document().uses.clone());
        }
        let mut refusals = Vec::<CountedRefusal>::new();
        let elsewhere =
            self.store.shares(&row.id)?.into_iter().filter(|share| share.node != self.name).map(|share| share.report);
        let elsewhere = Vec::from_iter(
            elsewhere.inspect(|report| own.spent.join(&report.spent)).flat_map(|report| report.refusals),
        );
        for mut counted in elsewhere.into_iter().chain(own.refusals) {
            let is_alike = |it: &mut CountedRefusal| {
                (&it.refusal.target, it.refusal.reason, it.enforced)
                    == (&counted.refusal.target, counted.refusal.reason, counted.enforced)
            };
            counted.count += refusals.extract_if(.., is_alike).map(|earlier| earlier.count).sum::<u64>();
            refusals.push(counted);
        }
        own.refusals = refusals.split_off(refusals.len().saturating_sub(enforce::Status::MAX_REFUSALS));
        let asked = self.questions_for(&Caller::local_user()).into_iter().filter(|asked| asked.part_of == row.id);
        let approvals = Vec::from_iter(asked.map(|asked| asked.pending));
        own.waiting_for_approval = approvals.iter().map(|pending| pending.what.clone()).collect();
        let approved = if entry.is_own {
            entry.chain.get().map(|it| it.controller.enforcer.approved()).unwrap_or_default()
        } else {
            row.spec.approved.clone()
        };
        let approved = approved.iter().filter(|approved| approved.until > now).map(LiveGrant::from);
        Ok(LiveStatus {
            own,
            approvals,
            grants: row.spec.grants.at(now).listed().into_iter().chain(approved).collect(),
            ..LiveStatus::default()
        })
    }

    pub(crate) fn status_of(&'static self, entry: &RunEntry) -> Stored<RunDetails> {
        let (row, chain, summary) = (entry.row(), entry.chain.get(), self.summary_of(entry));
        let Status { rules, refusals, problem, .. } = self.live_status(entry)?.own;
        let closed_by = || Some(chain?.controller.enforcer.blocked_for_good()?.1);
        let halted_by = self.halt_of(&lock(&self.blocks), entry, chain);
        let chains = self.store.chains(&row.id)?.into_iter();
        let mut spent = Amount::default();
        self.budgets().with(&mut |database| database.spent(&enforce::key_of_run(&row.id)).map(|it| spent = it))?;
        Ok(RunDetails {
            spent: SpentOnModels { cost_usd: Dollars(spent.cost).as_number(), tokens: spent.tokens },
            summary,
            rules,
            refusals,
            halted_by,
            problem,
            ended_by: (row.phase != Phase::Live).then(|| row.spec.cause.clone()).or_else(closed_by),
            chains: chains
                .map(|chain| ChainSummary { id: chain.id, node: chain.node, sealed: chain.is_closed })
                .collect(),
        })
    }

    /// The caller's runs that hold a name.
    pub(crate) fn visible(&self, caller: &Caller) -> Vec<Arc<RunEntry>> {
        self.entries_where(|entry| {
            !entry.is_own && entry.row().phase != Phase::Deleted && self.shows(caller, &entry.row())
        })
    }

    /// By name.
    pub(crate) fn summaries(&self, caller: &Caller) -> Vec<RunSummary> {
        let mut entries = self.visible(caller);
        entries.sort_by_cached_key(|entry| entry.row().name.clone());
        entries.iter().map(|entry| self.summary_of(entry)).collect()
    }

    /// It answers without the database too.
    pub(crate) fn snapshot(&self, caller: &Caller) -> Value {
        let (halts, keys) = (self.halts_for(caller), self.keys());
        let (unready, error) = (self.unready(), || self.settings().failure(PolicyFor::Anonymous, &self.places));
        let others = unready.is_none().then(|| self.store.nodes_beside(&self.name).ok()).flatten().unwrap_or_default();
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "node": self.name,
            "ready": unready.is_none(),
            "problem": unready.or_else(|| error().map(|error| caller.told_of_settings(error))),
            "database": if self.store.is_shared() { "postgresql" } else { "sqlite" },
            "other_nodes": Vec::from_iter(others.into_keys()),
            "key": keys.current().public(),
            "keys": keys.public(),
            "halts": halts,
            "anonymous": caller.has_all_runs().then(|| self.summary_of(&self.own)),
            "runs": self.summaries(caller),
        })
    }
}
