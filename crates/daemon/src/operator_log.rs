//! Who did what: `operator` lines in the node's own chain.

use config::Halts;
use record::{Event, Operator};
use sandbox::lock;

use crate::caller::{Caller, in_words};
use crate::node::Node;
use crate::tables::Stored;

const MAX_TEXT: usize = 400;

impl Node {
    /// Call it once the change is made, or the call is refused. A line that cannot be written leaves a `gap` line.
    pub(crate) fn note(&self, line: Operator) {
        let mut early = lock(&self.early_lines);
        early.push(line);
        if self.own.chain.get().is_some() {
            early.drain(..).for_each(|line| _ = self.write_operator_line(line));
        }
    }

    fn write_operator_line(&self, line: Operator) -> bool {
        let Some(enforcer) = self.own.chain.get().map(|chain| &chain.controller.enforcer) else { return false };
        let scanner = enforcer.generation().scanner();
        let fit = |text: &str| scanner.masked(&text[..text.floor_char_boundary(MAX_TEXT)]).into_owned();
        let line = Operator { target: fit(&line.target), detail: line.detail.as_deref().map(fit), ..line };
        enforcer.log.append(&Event::Operator(line)).is_ok()
    }

    /// Records what was done before this node had a chain, and what commands have left in the database.
    pub(crate) fn record_waiting_lines(&self) -> Stored<()> {
        lock(&self.early_lines).retain(|line| !self.write_operator_line(line.clone()));
        self.store.pool.take_unrecorded(|line| self.write_operator_line(line))
    }

    /// For what a command has changed in the state folder's halts.
    pub(crate) fn note_changed_halts(&self, before: &Halts, after: &Halts) {
        if before == after {
            return;
        }
        let user = Caller::local_user();
        for (one, other, [of_runs, of_bundle]) in
            [(after, before, ["halt", "revoke"]), (before, after, ["resume", "restore"])]
        {
            let all = (one.all && !other.all).then(|| "all".to_owned());
            let runs = all
                .into_iter()
                .chain(&one.runs - &other.runs)
                .chain(one.labels.difference(&other.labels).map(in_words));
            runs.for_each(|target| self.note(user.did(of_runs, &target)));
            one.revoked.difference(&other.revoked).for_each(|bundle| self.note(user.did(of_bundle, bundle)));
        }
    }
}
