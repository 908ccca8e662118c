//! A run's `limits.duration` and `limits.idle`. The database has the deadlines, since any node may see activity.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use policy::Limits;
use sandbox::lock;

use crate::entry::{RunEntry, with_chains};
use crate::node::Node;
use crate::settings::PolicyFor;
use crate::tables::{Deadlines, IdleChange, Row, Stored};
use crate::timing::TICK;

impl Node {
    /// Tells the database which runs were active here, and ends those whose time is up.
    pub(crate) fn enforce_deadlines(&self, entries: &[Arc<RunEntry>]) -> Stored<()> {
        let (mut moved, mut told) = (Vec::new(), Vec::new());
        for (entry, chain) in with_chains(entries).filter(|(entry, _)| !entry.is_own) {
            let (row, generation, active) =
                (entry.row(), chain.controller.enforcer.generation(), chain.controller.enforcer.active_at());
            let limits = &generation.policy.document().limits;
            let idle_for = active.map_or(Duration::ZERO, |active| active.elapsed());
            let deadlines = Deadlines::new(limits, row.started, SystemTime::now() - idle_for);
            let (was, idle) = *lock(&chain.deadlines);
            let how = match ((was.expires, idle) != (deadlines.expires, limits.idle), active) {
                _ if generation.broken.is_some() => continue,
                // To begin a chain is no activity, or restarts would keep an abandoned run alive.
                (true, None) if limits.idle.is_some() => IdleChange::Sooner,
                (true, _) => IdleChange::Anew,
                (false, Some(_)) if deadlines.idles > was.idles.map(|idles| idles + TICK) => IdleChange::Later,
                (false, _) => continue,
            };
            moved.push((row.id.clone(), deadlines, how));
            told.push((chain, (Deadlines { idles: active.and(deadlines.idles), ..deadlines }, limits.idle)));
        }
        if !moved.is_empty() {
            self.store.move_deadlines(&moved)?;
            told.into_iter().for_each(|(chain, told)| *lock(&chain.deadlines) = told);
        }
        for (id, limit) in self.store.overdue()? {
            let expiry = limit.expiry(&self.limits_of(&id)?);
            self.alter_stored(&[id], |row| row.expire(&expiry, &self.name))?;
        }
        Ok(())
    }

    /// From the stored run, which may have no chain on this node. There are none if its policy does not load.
    fn limits_of(&self, id: &str) -> Stored<Limits> {
        let (row, revoked) = (self.store.with_id(id)?, lock(&self.blocks).revoked());
        let compile = |row: Row| self.settings().compile(PolicyFor::Pushed, &row.spec, revoked, &self.places).ok();
        Ok(row.and_then(compile).map(|effective| effective.policy.document().limits.clone()).unwrap_or_default())
    }
}
