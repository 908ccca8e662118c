//! What a policy's new text would do: its errors, what it widens and narrows, and what it would have
//! changed for recent runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use config::{Additions, Catalogue, LoadError, RegistryLookup, Revision, Sources, Trust};
use policy::{Change, Difference, Document, Floor, Policy, Problems, Verdict};
use record::History;

use crate::display;
use crate::policy_file::{PolicyFile, Role};
use crate::source::RunView;
use crate::state::Visit;

const MAX_RUNS: usize = 10;
const MAX_BYTES_OF_A_RUN: u64 = 4 << 20;
const MAX_SHOWN: usize = 50;
const FIXED_AT_START: [&str; 9] = [
    "files",
    "env",
    "record",
    "telemetry",
    "limits.memory",
    "limits.processes",
    "limits.cpus",
    "kill.listen",
    "network.synthetic_range",
];
/// What messages call the text.
const NAME: &str = "policy";

#[derive(Default)]
pub(crate) struct Review {
    /// `None` if it cannot be saved.
    pub document: Option<Document>,
    pub remarks: Vec<Remark>,
    /// "Wider" and "Narrower", each with its first changes and how many there are.
    pub sides: Vec<(&'static str, Vec<Change>, usize)>,
    /// There was nothing valid to compare it with, so all of it counts as new.
    pub is_first: bool,
    /// Whether some of its changes reach live runs, and whether some are fixed when a run starts.
    pub applies_now: bool,
    pub applies_later: bool,
    pub replay: Replay,
}

pub(crate) struct Remark {
    pub is_error: bool,
    /// From 1, or 0 if it is about no one line.
    pub line: usize,
    pub what: String,
    pub hint: String,
}

#[derive(Default)]
pub(crate) struct Replay {
    pub runs: usize,
    pub decisions: u64,
    pub changed: u64,
    /// How often each target that was decided one way would be decided another.
    pub changes: BTreeMap<(String, Verdict, Verdict), u64>,
    /// What could not be looked at.
    pub gaps: Vec<String>,
}

/// Why a run is left out of a replay.
#[derive(Debug, thiserror::Error)]
enum ReplayError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Policy(#[from] LoadError),
}

impl Review {
    pub(crate) fn of(visit: &Visit, views: &[RunView], policy_file: &PolicyFile, saved: &Revision, text: &str) -> Self {
        let places = &policy_file.places;
        let (new, remarks) = load(policy_file, text);
        let Some(new) = new else { return Self { remarks, ..Self::default() } };
        // Saving accepts all of an untrusted file, so all that differs from the accepted one is shown.
        let old = match saved.text {
            _ if policy_file.needs_trust(saved) => Trust::new(places).accepted(&policy_file.file),
            Some(_) => saved.document(),
            None => Some(Document::default()),
        };
        let compared = old.as_ref().and_then(|old| config::difference_among_layers(old, &new, places).ok());
        let is_first = compared.is_none();
        let old = old.filter(|_| !is_first).unwrap_or_default();
        let Difference { wider, narrower } =
            match compared.map_or_else(|| config::difference_among_layers(&old, &new, places), Ok) {
                Ok(difference) => difference,
                Err(error) => return Self { remarks: Remark::all_in(&error), ..Self::default() },
            };
        let is_fixed = |change: &Change| FIXED_AT_START.iter().any(|section| change.section.starts_with(section));
        let [applies_now, applies_later] =
            [false, true].map(|fixed| wider.iter().chain(&narrower).any(|it| is_fixed(it) == fixed));
        let side = |(title, changes): (_, Vec<Change>)| {
            let shown = changes.iter().take(MAX_SHOWN).map(|Change { section, example, detail }| Change {
                section,
                example: display::short(example),
                detail: display::short(detail),
            });
            (!changes.is_empty()).then(|| (title, shown.collect(), changes.len()))
        };
        let sides = [("Wider", wider), ("Narrower", narrower)].into_iter().filter_map(side).collect();
        let replay = if old == new { Replay::default() } else { Replay::of(visit, views, policy_file, [&old, &new]) };
        Self { document: Some(new), remarks, sides, is_first, applies_now, applies_later, replay }
    }
}

/// As `policy validate` does.
fn load(policy_file: &PolicyFile, text: &str) -> (Option<Document>, Vec<Remark>) {
    let mut known = Catalogue::new(&policy_file.places, RegistryLookup::None).names();
    known.extend(config::shared_bundles(&policy_file.places).into_keys());
    known.extend(policy::bundles_defined(text.as_bytes()));
    match policy::load_among(NAME, text.as_bytes(), Some(known)) {
        Err(problems) => (None, Remark::all_among(&problems, true)),
        Ok(loaded) => match config::validate(NAME, &loaded.document, &policy_file.places, proxy::joined_ports) {
            Err(error) => (None, Remark::all_in(&error)),
            Ok(()) => (Some(loaded.document), Remark::all_among(&loaded.warnings, false)),
        },
    }
}

impl Remark {
    fn all_among(problems: &Problems, is_error: bool) -> Vec<Self> {
        let remark = |(line, error): &(usize, policy::UserError)| Self {
            is_error,
            line: *line,
            what: record::inert(&error.what),
            hint: record::inert(&error.hint),
        };
        problems.by_line().iter().map(remark).collect()
    }

    fn all_in(error: &LoadError) -> Vec<Self> {
        let texts = if let LoadError::Invalid(texts) = error { texts.clone() } else { vec![error.to_string()] };
        let remark = |text: &String| {
            let (what, hint) = display::split_at_hint(text);
            Self { is_error: true, line: 0, what: record::inert(what), hint: record::inert(hint) }
        };
        texts.iter().take(MAX_SHOWN).map(remark).collect()
    }
}

impl Replay {
    fn of(visit: &Visit, views: &[RunView], policy_file: &PolicyFile, versions: [&Document; 2]) -> Self {
        let goes_by_it = |view: &&RunView| match policy_file.role {
            Role::User => true,
            Role::Kept => view.named.is_none() && visit.places_of(view).kept_policy() == policy_file.file,
            Role::Found | Role::Named => visit.policy_file_of(view).file == policy_file.file,
        };
        let mut replay = Self::default();
        for view in views.iter().filter(goes_by_it).take(MAX_RUNS) {
            let floor = enforce::this_machines_floor().map_err(ReplayError::Io);
            if let Err(why) = floor.and_then(|floor| replay.add(visit, view, policy_file, versions, &floor)) {
                replay.gaps.push(display::short(&format!("{} is left out: {why}", view.listed.title())));
            }
        }
        replay
    }

    fn add(
        &mut self,
        visit: &Visit,
        view: &RunView,
        policy_file: &PolicyFile,
        [old, new]: [&Document; 2],
        floor: &Floor,
    ) -> Result<(), ReplayError> {
        let mut history = History::default();
        view.listed.chains.iter().try_for_each(|chain| history.add(&chain.record(), MAX_BYTES_OF_A_RUN))?;
        let sources = Sources { named: view.named.clone(), labels: history.labels.clone(), ..Sources::default() };
        let compile = |document| with_version(&sources, &visit.places_of(view), policy_file, document);
        let (old, new) = (compile(old)?, compile(new)?);
        let mut unseen = 0;
        for ((need, was, _), &count) in &history.needs {
            let case = need.case();
            let (before, after) = (case.judge(&old, floor), case.judge(&new, floor));
            self.decisions = self.decisions.saturating_add(count);
            // The run's flags and grants are not known, so only what this edit decides anew counts.
            let is_new =
                (before.verdict, before.reason, before.enforced) != (after.verdict, after.reason, after.enforced);
            let would = if after.passes() { Verdict::Allow } else { after.verdict };
            if is_new && History::would_change(*was, &after) {
                self.changed = self.changed.saturating_add(count);
                let change = (display::short(&need.to_string()), *was, would);
                if self.changes.len() < MAX_SHOWN || self.changes.contains_key(&change) {
                    let times = self.changes.entry(change).or_default();
                    *times = times.saturating_add(count);
                }
            }
            unseen += usize::from(after.inspect && !before.inspect && need.request.is_none() && after.passes());
        }
        let title = view.listed.title();
        self.gaps.extend(history.is_partial.then(|| format!("Of {title}, only the record's first 4 MiB were read.")));
        self.gaps.extend(
            (unseen > 0).then(|| format!("{title} has hosts that would be inspected. Their requests were not seen.")),
        );
        self.runs += 1;
        Ok(())
    }
}

/// A run's layers and the machine's ceiling, with `document` in the place of the file that is edited.
fn with_version(
    sources: &Sources,
    places: &config::Places,
    policy_file: &PolicyFile,
    document: &Document,
) -> Result<Policy, LoadError> {
    let mut files = sources.files(places);
    for file in &mut files {
        match file.role {
            _ if file.path == policy_file.file => file.read = Some((None, Arc::new(document.clone()))),
            config::Role::Found => {
                file.read = Trust::new(places).accepted(&file.path).map(|accepted| (None, Arc::new(accepted)))
            }
            // Reading a pipe would wait for ever.
            _ if file.path.is_file() => file.refresh(&mut Vec::new())?,
            _ => {}
        }
    }
    let effective = sources.compile(places, files, &Additions::default(), RegistryLookup::Local);
    Ok(effective?.policy)
}
