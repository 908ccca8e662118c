//! What the routes say of a run and of the node.

use policy::{List, Mode};
use serde_json::{Value, json};

use super::node::{Node, Slot};
use super::rules::For;
use super::store::{Life, Stored};
use crate::lock;

pub(super) const STATES: [&str; 7] =
    ["enforced", "dry-run", "halted", "policy-invalid", "killed", "expired", "deleted"];
const MOST_RULES: usize = 1000;

impl Node {
    /// One of `STATES`.
    pub(super) fn state_of(&self, slot: &Slot) -> &'static str {
        let (row, chain) = (slot.row(), slot.chain.get());
        match slot.generation() {
            _ if row.life != Life::Live => row.life.word(),
            _ if chain.is_some_and(|chain| chain.served.shut_by().is_some()) => "killed",
            _ if self.halt_of(&lock(&self.closures), slot, chain).is_some() => "halted",
            Some(generation) if generation.broken.is_some() => "policy-invalid",
            Some(generation) if generation.policy.mode() == Mode::DryRun => "dry-run",
            None if row.terms.failure.is_some() => "policy-invalid",
            None if row.terms.is_dry_run => "dry-run",
            _ => "enforced",
        }
    }

    /// The digest and the number of its generation: as in force here, or else as when it was pushed.
    pub(super) fn policy_of(&self, slot: &Slot) -> (String, u64) {
        let (in_force, terms) = (slot.generation(), &slot.row().terms);
        in_force.map_or((terms.digest.clone(), terms.generation), |it| (it.digest().to_string(), it.number))
    }

    fn summary_of(&self, slot: &Slot) -> Value {
        let (row, (policy, generation)) = (slot.row(), self.policy_of(slot));
        json!({
            "run": row.id,
            "name": row.name,
            "state": self.state_of(slot),
            "policy": policy,
            "generation": generation,
            "labels": row.terms.labels,
            "started": humantime::format_rfc3339_seconds(row.started).to_string(),
            "connections": slot.chain.get().map_or(0, |chain| chain.served.open_connections()),
        })
    }

    /// The refusals and connections are this node's.
    pub(super) fn status_of(&self, slot: &Slot) -> Stored<Value> {
        let (row, chain, mut status) = (slot.row(), slot.chain.get(), self.summary_of(slot));
        let here = chain.map(|chain| chain.served.status()).unwrap_or_default();
        let revoked = lock(&self.closures).revoked();
        let is_open = row.life == Life::Live && row.terms.failure.is_none();
        let effective =
            is_open.then(|| self.rules().compile(slot.whom(), &row.terms, revoked, &self.places).ok()).flatten();
        for (key, lists) in
            [("allow", &[List::Allow, List::AllowPrivate][..]), ("ask", &[List::Ask]), ("deny", &[List::Deny])]
        {
            let rules = effective
                .iter()
                .flat_map(|it| it.policy.rules().iter().filter(|entry| it.policy.leaves_room_for(entry)));
            status[key] = rules
                .filter(|entry| lists.contains(&entry.list))
                .take(MOST_RULES)
                .map(|entry| entry.rule.to_string())
                .collect();
        }
        let shut_by = || Some(chain?.served.shut_by()?.1);
        let ended_by = (row.life != Life::Live).then(|| row.terms.cause.clone()).or_else(shut_by);
        status["refusals"] = json!(here["refusals"].as_array().cloned().unwrap_or_default());
        status["halted_by"] = json!(self.halt_of(&lock(&self.closures), slot, chain));
        status["problem"] = json!(row.terms.failure.as_deref().or(here["problem"].as_str()));
        status["ended_by"] = json!(ended_by);
        let chains = self.store.chains(&row.id)?.into_iter();
        status["chains"] =
            chains.map(|chain| json!({ "id": chain.id, "node": chain.node, "sealed": chain.is_closed })).collect();
        Ok(status)
    }

    /// By name.
    pub(super) fn summaries(&self) -> Vec<Value> {
        let mut slots = self.slots();
        slots.retain(|slot| !slot.is_own && slot.row().life != Life::Deleted);
        slots.sort_by_cached_key(|slot| slot.row().name.clone());
        slots.iter().map(|slot| self.summary_of(slot)).collect()
    }

    /// It answers without the database too.
    pub(super) fn snapshot(&self) -> Value {
        let halts = lock(&self.closures).halts();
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
