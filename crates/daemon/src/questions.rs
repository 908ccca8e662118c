//! Approvals across nodes. A question waits on the node that has its connection, and any node takes its answer.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use enforce::Reply;
use sandbox::lock;

use crate::caller::Caller;
use crate::entry::{RunEntry, with_chains};
use crate::failure::Failure;
use crate::node::Node;
use crate::tables::{Decision, Phase, SharedQuestion, Stored};
use crate::timing::TICK;

/// How long an answer may take to reach the node that asked.
const TIMEOUT: Duration = Duration::from_secs(3);

fn asked_in(entries: &[Arc<RunEntry>]) -> Vec<SharedQuestion> {
    let each = with_chains(entries).map(|(entry, chain)| (entry, chain.questions()));
    let asked = |entry: &RunEntry, pending| SharedQuestion {
        part_of: entry.row().id.clone(),
        name: entry.row().name.clone(),
        pending,
    };
    each.flat_map(|(entry, all)| all.into_iter().map(move |pending| asked(entry, pending))).collect()
}

impl Node {
    /// Those of the caller's runs on all nodes, the oldest first.
    pub(crate) fn questions_for(&self, caller: &Caller) -> Vec<SharedQuestion> {
        let mut all = [asked_in(&self.entries()), lock(&self.elsewhere).clone()].concat();
        let is_shown = |run: &str| self.entry_of(run).is_some_and(|entry| self.shows(caller, &entry.row()));
        all.retain(|asked| caller.has_all_runs() || is_shown(&asked.part_of));
        all.sort_by(|one, other| one.pending.order(&other.pending));
        all
    }

    fn answer_here(&self, id: &str, Decision { reply, by, via }: &Decision) -> bool {
        let questions =
            Vec::from_iter(with_chains(&self.entries()).flat_map(|(_, chain)| chain.controller.enforcer.questions()));
        questions.iter().any(|question| question.has_id(id) && question.answer(*reply, by, via))
    }

    pub(crate) fn exchange_questions(&self, entries: &[Arc<RunEntry>]) -> Stored<()> {
        if self.store.is_shared() {
            let (answers, elsewhere) = self.store.exchange_questions(&self.name, &asked_in(entries))?;
            *lock(&self.elsewhere) = elsewhere;
            answers.iter().for_each(|(id, given)| _ = self.answer_here(id, given));
        }
        self.share_approvals(entries).map(drop)
    }

    /// Stores the approvals for a time, so that they hold on every node and after a restart. Returns the
    /// revision that has them.
    fn share_approvals(&self, entries: &[Arc<RunEntry>]) -> Stored<u64> {
        let mut revision = 0;
        for entry in entries.iter().filter(|entry| !entry.is_own) {
            let mut new = entry.chain.get().map(|chain| chain.controller.enforcer.approved()).unwrap_or_default();
            new.retain(|approved| entry.row().spec.approved.iter().all(|known| known.id != approved.id));
            if !new.is_empty() && entry.row().phase == Phase::Live {
                self.alter(std::slice::from_ref(entry), |row| {
                    let is_kept = |known: &enforce::Approved| {
                        known.until > SystemTime::now() && new.iter().all(|new| new.id != known.id)
                    };
                    row.spec.approved.retain(is_kept);
                    row.spec.approved.extend(new.iter().cloned());
                })?;
                revision = entry.row().revision;
            }
        }
        Ok(revision)
    }

    /// Returns what was done, in words. `on_behalf` is whom the caller says that it speaks for.
    pub(crate) fn answer_as(
        &self,
        caller: &Caller,
        id: &str,
        reply: Reply,
        on_behalf: Option<String>,
    ) -> Result<String, Failure> {
        let find = || self.questions_for(caller).into_iter().find(|asked| asked.pending.id == id);
        // Another node may have listed it before this one has heard of it.
        let asked =
            find().or_else(|| self.store.is_shared().then(|| std::thread::sleep(3 * TICK)).and_then(|()| find()));
        let SharedQuestion { name, pending, .. } =
            asked.ok_or_else(|| Failure::absent("that question is no longer open"))?;
        // That token is no one's own, so it has no better name to give.
        let by = on_behalf.clone().filter(|_| caller.name == secrets::API_TOKEN).unwrap_or(caller.name.clone());
        self.answer(id, &Decision { reply, by, via: caller.via.into() })?;
        let done = pending.outcome(reply);
        let on_behalf = on_behalf.map(|person| format!(", on behalf of {person}")).unwrap_or_default();
        self.note(record::Operator { detail: Some(format!("{id}{on_behalf}: {done}")), ..caller.did("answer", &name) });
        Ok(done)
    }

    /// Returns once the node that asked has the answer.
    fn answer(&self, id: &str, given: &Decision) -> Result<(), Failure> {
        if given.reply == Reply::Always {
            return Err(Failure::conflict(
                "a client of the daemon has no file to allow it in\n    hint: approve it for a time, or push the rule",
            ));
        }
        if self.answer_here(id, given) {
            return Ok(self
                .share_approvals(&self.entries())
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
