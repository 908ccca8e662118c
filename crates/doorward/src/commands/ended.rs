//! What `ps --all` and `status` show of a run that has ended. It comes from the record.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use enforce::{CountedRefusal, Refusal, Status};
use policy::Reason;
use record::{Event, FirstLine, Reader, Run, Runs};
use serde_json::{Value, json};

pub(super) struct EndedRun {
    pub own: Status,
    /// Its time and the exit status. `None` if its supervisor died.
    pub end: Option<(String, i32)>,
}

impl EndedRun {
    /// By its record's first and last lines alone.
    fn brief(run: &Run, FirstLine { time, start, .. }: FirstLine) -> Self {
        let project = start.project.clone().or_else(|| start.folder.clone());
        let id = start.part_of.as_ref().unwrap_or(&run.id);
        let own = Status { started: time, project, part_of: None, ..Status::at_start(id, &start) };
        Self { own, end: run.end().map(|(time, end)| (time, end.status)) }
    }

    /// The oldest first. A daemon's run is its newest chain.
    pub(super) fn all(runs: &Runs) -> anyhow::Result<Vec<Self>> {
        let (mut seen, mut ended) = (HashSet::new(), Vec::new());
        for run in runs.oldest_first(runs.all()?).iter().rev() {
            let Some(first) = run.first_line() else { continue };
            if seen.insert(first.start.part_of.clone().unwrap_or_else(|| run.id.clone())) && !run.is_live() {
                ended.push(Self::brief(run, first));
            }
        }
        ended.reverse();
        Ok(ended)
    }

    /// With its last policy, its latest refusals and what it spent.
    pub(super) fn read(run: &Run) -> anyhow::Result<Self> {
        let unreadable = || format!("cannot read {}", run.record().display());
        let mut ended = Self::brief(run, run.first_line().with_context(unreadable)?);
        let (mut reader, mut refusals) = (Reader::open(&run.record()).with_context(unreadable)?, HashMap::new());
        while let Some(line) = reader.next_line().with_context(unreadable)? {
            let Some(line) = line.parse() else { continue };
            if let Some((Some(reason), enforced)) = line.event.ruling().map(|it| (it.reason, it.enforced)) {
                let (latest, count) = refusals.entry((line.event.target(), reason, enforced)).or_insert((0, 0u64));
                (*latest, *count) = (line.seq, count.saturating_add(line.count));
            }
            let own = &mut ended.own;
            match line.event {
                Event::Model(call) => own.spent.add(&call),
                _ if line.child.is_some() => {}
                Event::Policy { policy, generation, .. } => (own.policy, own.generation) = (policy, generation),
                Event::Grants { bundles, revoked, .. } => (own.bundles, own.revoked) = (bundles, revoked),
                Event::Notice { text } => own.notice = Some(text),
                _ => {}
            }
        }
        let mut refusals = Vec::from_iter(refusals);
        refusals.sort_by_key(|(_, (latest, _))| *latest);
        let counted = |((target, reason, enforced), (_, count)): ((String, Reason, bool), (u64, u64))| {
            let refusal = Refusal::new(target, reason, None);
            CountedRefusal { refusal, enforced, count, why: reason.meaning().into(), hint: None }
        };
        ended.own.refusals =
            refusals.drain(refusals.len().saturating_sub(Status::MAX_REFUSALS)..).map(counted).collect();
        Ok(ended)
    }

    pub(super) fn to_json(&self) -> Value {
        let (mut fields, (time, status)) = (json!(self.own), self.end.clone().unzip());
        (fields["state"], fields["ended"], fields["status"]) = (json!("ended"), json!(time), json!(status));
        fields
    }
}
