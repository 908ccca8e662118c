//! Halts, resumes and kills the runs that a caller selects.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use config::{HaltChange, Halts};
use record::RunState;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::no_such_run;
use crate::caller::{Caller, in_words};
use crate::entry::{ANONYMOUS, RunEntry};
use crate::failure::Failure;
use crate::log;
use crate::node::Node;
use crate::tables::{Labels, Phase};

/// The doors are closed before that. Only the seals may come later.
const SEAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Selector {
    /// To resume it lifts every halt, or with `false` only the halt of all runs.
    All(bool),
    Run(String),
    Labels(Labels),
}

#[derive(Serialize)]
pub(crate) struct Selected {
    /// The names of the runs that it fits now.
    pub runs: BTreeSet<String>,
    pub notes: Vec<String>,
    pub lagging: Vec<String>,
}

impl Selected {
    fn new(entries: &[Arc<RunEntry>], notes: impl IntoIterator<Item = String>, lagging: Vec<String>) -> Self {
        Self {
            runs: entries.iter().map(|entry| entry.row().name.clone()).collect(),
            notes: Vec::from_iter(notes),
            lagging,
        }
    }
}

impl Selector {
    /// As the database has them now, which may be ahead of this node.
    fn chosen(&self, node: &Node, caller: &Caller) -> Result<Vec<Arc<RunEntry>>, Failure> {
        node.adopt_stored()?;
        Ok(self.known(node, caller))
    }

    /// As this node has them.
    fn known(&self, node: &Node, caller: &Caller) -> Vec<Arc<RunEntry>> {
        // A name goes before an id.
        let is_a_name = matches!(self, Self::Run(wanted) if node.entry_named(wanted).is_some());
        let is_chosen = |entry: &RunEntry| {
            let row = entry.row();
            let fits = match self {
                Self::All(_) => true,
                Self::Run(wanted) => row.name == *wanted || !is_a_name && row.id == *wanted,
                Self::Labels(wanted) => Halts::selects(wanted, &node.settings().labels(&row.spec.labels)),
            };
            fits && row.phase != Phase::Deleted && node.shows(caller, &row)
        };
        node.entries_where(is_chosen)
    }

    fn target(&self, node: &Node) -> String {
        match self {
            Self::All(_) => "all".into(),
            Self::Run(wanted) => node.entry_of(wanted).map_or(wanted.clone(), |entry| entry.row().name.clone()),
            Self::Labels(labels) => in_words(labels),
        }
    }

    /// The halt that it stands for. That of a token with labels can never bind a run without them.
    fn halts(&self, node: &Node, caller: &Caller) -> Result<Halts, Failure> {
        let (mut halts, own) = (Halts::default(), &caller.labels);
        match self {
            Self::All(_) if caller.has_all_runs() => halts.all = true,
            Self::All(_) => _ = halts.labels.insert(own.clone()),
            Self::Run(name) if caller.has_all_runs() => _ = halts.runs.insert(name.clone()),
            // By its id, since the name may pass to another's run.
            Self::Run(name) => {
                _ = halts
                    .runs
                    .insert(self.chosen(node, caller)?.pop().ok_or_else(|| no_such_run(name))?.row().id.clone())
            }
            Self::Labels(labels) if labels.iter().any(|(key, value)| own.get(key).is_some_and(|own| own != value)) => {
                return Err(caller.beyond_labels("select among those"));
            }
            Self::Labels(labels) => _ = halts.labels.insert(labels.clone().into_iter().chain(own.clone()).collect()),
        }
        Ok(halts)
    }
}

impl Node {
    pub(crate) fn halt(&self, caller: &Caller, selector: &Selector) -> Result<Selected, Failure> {
        let halts = selector.halts(self, caller)?;
        let note = || self.note(caller.did("halt", &selector.target(self)));
        let revision = match caller.has_all_runs() {
            // It holds on this node even if it cannot be stored.
            true => (self.add_halts(halts), note()).0?,
            false => self.add_scoped_halts(&caller.labels, &halts).inspect(|_| note())?,
        };
        log::info("halt", json!(selector));
        let chosen = selector.chosen(self, caller)?;
        let note = chosen.is_empty().then(|| "no run fits now; the halt binds those that are pushed later".into());
        Ok(Selected::new(&chosen, note, self.await_nodes(revision)?))
    }

    pub(crate) fn resume(&self, caller: &Caller, selector: &Selector) -> Result<Selected, Failure> {
        let (chosen, mut lifted) = (selector.chosen(self, caller)?, selector.halts(self, caller)?);
        if let Selector::Run(_) = selector {
            lifted
                .runs
                .extend(chosen.iter().map(|entry| entry.row()).flat_map(|row| [row.name.clone(), row.id.clone()]));
        }
        let change = if let Selector::All(true) = selector { HaltChange::Clear } else { HaltChange::Remove(lifted) };
        let of_all = caller.has_all_runs().then(|| self.share_halts(|halts| change.apply(halts))).transpose()?;
        let revision = of_all.max(self.lift_scoped_halts(&caller.labels, &change)?);
        let states = Vec::from_iter(chosen.iter().map(|entry| (entry.row().name.clone(), self.state_of(entry))));
        if let Some((name, _)) = states.iter().find(|(_, state)| revision.is_none() && *state == RunState::Halted) {
            let why = format!("has set no such halt, and {name} is held by another");
            return Err(caller
                .forbidden(&why, "a halt is lifted with its own selector, by a token as wide as the one that set it"));
        }
        self.note(caller.did("resume", &selector.target(self)));
        log::info("resume", json!(selector));
        let closed =
            states.iter().filter(|(_, state)| [RunState::Halted, RunState::Killed, RunState::Expired].contains(state));
        let notes = closed.map(|(name, state)| format!("{name} is still {state}"));
        Ok(Selected::new(&chosen, notes, self.await_nodes(revision.unwrap_or_default())?))
    }

    pub(crate) fn kill_selected(&self, caller: &Caller, selector: &Selector, cause: &str) -> Result<Selected, Failure> {
        // Without the database, it still holds for the runs that this node knows.
        let (adopted, chosen) = (self.adopt_stored(), selector.known(self, caller));
        if chosen.is_empty() {
            adopted?;
        }
        if let (Selector::Run(name), []) = (selector, &chosen[..]) {
            return Err(no_such_run(name));
        }
        let (own, stored): (Vec<_>, Vec<_>) = chosen.iter().cloned().partition(|entry| entry.is_own);
        // Clients without credentials have no run that could be deleted, so a kill halts them.
        let halted = own.first().map(|_| self.add_halts(Halts { runs: [ANONYMOUS.into()].into(), ..Halts::default() }));
        // It holds on this node even if it cannot be stored.
        let mut lagging = (self.kill(&stored, cause), self.note(caller.did("kill", &selector.target(self)))).0?;
        let halted = halted.transpose()?;
        if let Some(revision) = halted.filter(|_| lagging.is_empty()) {
            lagging = self.await_nodes(revision)?;
        }
        log::warn("kill", json!(selector));
        let deadline = Instant::now() + SEAL_TIMEOUT;
        for entry in stored.iter().take_while(|_| Instant::now() < deadline) {
            self.await_seal(&entry.row().id, deadline.saturating_duration_since(Instant::now()))?;
        }
        let note = halted
            .map(|_| r#"clients without credentials are halted, until `/v1/resume` gets {"run": "anonymous"}"#.into());
        Ok(Selected::new(&chosen, note, lagging))
    }
}
