//! Approvals across nodes. A question waits on the node that has its connection, and any node takes its answer.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use enforce::Reply;

use crate::Failure;
use crate::node::{Node, Slot, with_chains};
use crate::tables::{Asked, Given, Life, Stored};
use sandbox::lock;

/// How long an answer may take to reach the node that asked.
const TIMEOUT: Duration = Duration::from_secs(3);

fn asked_in(slots: &[Arc<Slot>]) -> Vec<Asked> {
    let each = with_chains(slots).map(|(slot, chain)| (slot, chain.questions()));
    let asked = |slot: &Slot, pending| Asked { part_of: slot.row().id.clone(), name: slot.row().name.clone(), pending };
    each.flat_map(|(slot, all)| all.into_iter().map(move |pending| asked(slot, pending))).collect()
}

impl Node {
    /// Those of all nodes, the oldest first.
    pub(crate) fn questions(&self) -> Vec<Asked> {
        let mut all = [asked_in(&self.slots()), lock(&self.elsewhere).clone()].concat();
        all.sort_by(|one, other| (&one.pending.asked, &one.pending.id).cmp(&(&other.pending.asked, &other.pending.id)));
        all
    }

    fn answer_here(&self, id: &str, Given { reply, by, via }: &Given) -> bool {
        let questions =
            Vec::from_iter(with_chains(&self.slots()).flat_map(|(_, chain)| chain.controller.enforcer.questions()));
        questions.iter().any(|question| question.has_id(id) && question.answer(*reply, by, via))
    }

    pub(crate) fn trade_questions(&self, slots: &[Arc<Slot>]) -> Stored<()> {
        if self.store.is_shared() {
            let (answers, elsewhere) = self.store.trade_questions(&self.name, &asked_in(slots))?;
            *lock(&self.elsewhere) = elsewhere;
            answers.iter().for_each(|(id, given)| _ = self.answer_here(id, given));
        }
        self.share_approvals(slots).map(drop)
    }

    /// Stores the approvals for a time, so that they hold on every node and after a restart. Returns the
    /// revision that has them.
    fn share_approvals(&self, slots: &[Arc<Slot>]) -> Stored<u64> {
        let mut revision = 0;
        for slot in slots.iter().filter(|slot| !slot.is_own && slot.row().life == Life::Live) {
            let mut new = slot.chain.get().map(|chain| chain.controller.enforcer.approved()).unwrap_or_default();
            new.retain(|approved| slot.row().terms.approved.iter().all(|known| known.id != approved.id));
            if !new.is_empty() {
                self.alter(std::slice::from_ref(slot), |row| {
                    let is_kept = |known: &enforce::Approved| {
                        known.until > SystemTime::now() && new.iter().all(|new| new.id != known.id)
                    };
                    row.terms.approved.retain(is_kept);
                    row.terms.approved.extend(new.iter().cloned());
                })?;
                revision = slot.row().revision;
            }
        }
        Ok(revision)
    }

    /// Returns once the node that asked has the answer.
    pub(crate) fn answer(&self, id: &str, given: &Given) -> Result<(), Failure> {
        if given.reply == Reply::Always {
            return Err(Failure::conflict(
                "a client of the daemon has no file to allow it in\n    hint: approve it for a time, or push the rule",
            ));
        }
        if self.answer_here(id, given) {
            return Ok(self
                .share_approvals(&self.slots())
                .and_then(|revision| self.await_nodes(revision))
                .map(drop)?);
        }
        if !self.store.is_shared() || !self.store.leave_answer(id, given)? {
            return Err(Failure::absent("that question is no longer open"));
        }
        lock(&self.elsewhere).retain(|asked| asked.pending.id != id);
        let began = Instant::now();
        while self.store.has_question(id)? {
            if began.elapsed() > TIMEOUT {
                return Err(Failure::unavailable("the node that asked has not taken the answer yet"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}
