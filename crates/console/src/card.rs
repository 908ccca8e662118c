//! A run at a glance.

use record::RunState;

use crate::chart::Chart;
use crate::display;
use crate::source::RunView;
use crate::state::Visit;
use crate::tally::{Ending, Sums};
use crate::verification::Finding;

const MAX_LABELS: usize = 32;

pub(crate) struct Card {
    pub view: RunView,
    pub title: String,
    pub class: &'static str,
    pub state: String,
    pub folder: String,
    pub labels: Vec<String>,
    pub lasted: String,
    pub open: usize,
    pub sums: Sums,
    /// `None` while it is being verified.
    pub finding: Option<Finding>,
}

fn standing(view: &RunView, sums: &Sums) -> (&'static str, String) {
    let (listed, stopped) = (&view.listed, i32::from(record::STOPPED));
    let state = view.own().map(|own| {
        if own.policy_invalid && own.state != RunState::Halted { RunState::PolicyInvalid } else { own.state }
    });
    let (class, word) = match (state.or(listed.ended_as), &listed.end, sums.ending) {
        (Some(state @ RunState::Enforced), ..) => ("allowed", state.word()),
        (Some(state @ (RunState::DryRun | RunState::Degraded | RunState::Expired)), ..) => ("held", state.word()),
        (Some(RunState::Deleted), ..) => ("event", "finished"),
        (Some(state), ..) => ("refused", state.word()),
        _ if listed.is_live => ("held", "not answering"),
        (None, None, _) => ("held", "cut off"),
        (None, Some(end), _) if end.goes_on => ("event", "left this node"),
        (None, Some(end), _) if end.status == 0 => ("event", "finished"),
        (None, Some(end), Some(Ending::Killed)) if end.status == stopped => ("refused", "killed"),
        (None, Some(end), Some(Ending::Stopped)) if end.status == stopped => ("event", "stopped"),
        (None, Some(end), Some(Ending::Expired)) if end.status == stopped => ("held", "expired"),
        _ if sums.progress.is_some() => ("event", "ended"),
        (None, Some(end), _) => return ("event", format!("exit {}", end.status)),
    };
    (class, word.into())
}

impl Card {
    pub(crate) fn new(visit: &Visit, view: RunView, sums: Sums, finding: Option<Finding>) -> Self {
        let ((class, state), listed) = (standing(&view, &sums), &view.listed);
        // A daemon knows them best. A run knows those that were pushed since its start.
        let labels = view.own().filter(|_| visit.rights.who.is_none()).map_or(&listed.labels, |own| &own.labels);
        let is_telling = |(key, _): &(&String, &String)| {
            visit.rights.who.is_some() || !policy::MACHINE_LABELS.contains(&key.as_str())
        };
        let last = if listed.is_live { Some(display::now()) } else { sums.last_second };
        Self {
            title: listed.title(),
            class,
            state,
            folder: visit.shown(&listed.folder),
            labels: labels
                .iter()
                .filter(is_telling)
                .take(MAX_LABELS)
                .map(|(key, value)| display::short(&format!("{key}={value}")))
                .collect(),
            lasted: last.map(|last| display::span(last.saturating_sub(listed.second()))).unwrap_or_default(),
            open: view.open.map_or(sums.open, |open| open as usize) * usize::from(listed.is_live),
            sums,
            finding,
            view,
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.view.listed.id
    }

    pub(crate) fn is_live(&self) -> bool {
        self.view.listed.is_live
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.finding.as_ref().is_some_and(Finding::is_broken)
    }

    /// Whether a list may show what its record says.
    pub(crate) fn is_vouched_for(&self) -> bool {
        !self.view.listed.chains.is_empty() && self.finding.as_ref().is_some_and(|finding| !finding.is_broken())
    }

    pub(crate) fn chart(&self) -> Chart {
        let (first, last) = (self.view.listed.second(), self.sums.last_second.filter(|_| !self.is_live()));
        self.sums.timeline.whole(first, last.unwrap_or_else(display::now))
    }
}
