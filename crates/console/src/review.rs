//! What a policy's new text would do: its mistakes, what it widens and narrows, and what it would have
//! changed for recent runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use config::{Additions, Catalogue, LoadError, RegistryLookup, Revision, Sources, Trust};
use policy::{Change, Difference, Document, Floor, Policy, Problems, Verdict};
use record::History;

use crate::editor::{Role, Subject};
use crate::fleet::Member;
use crate::{Console, words};

const MAX_RUNS: usize = 10;
const MAX_BYTES_OF_A_RUN: u64 = 4 << 20;
const MAX_SHOWN: usize = 50;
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

impl Review {
    pub(crate) fn of(console: &Console, members: &[Member], subject: &Subject, saved: &Revision, text: &str) -> Self {
        let places = &subject.places;
        let (new, remarks) = load(subject, text);
        let Some(new) = new else { return Self { remarks, ..Self::default() } };
        // Saving accepts all of an untrusted file, so all that differs from the accepted one is shown.
        let old = match saved.text {
            _ if subject.needs_trust(saved) => Trust::new(places).accepted(&subject.file),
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
        let side = |(title, changes): (_, Vec<Change>)| {
            let shown = changes.iter().take(MAX_SHOWN).map(|Change { section, example, detail }| Change {
                section,
                example: words::short(example),
                detail: words::short(detail),
            });
            (!changes.is_empty()).then(|| (title, shown.collect(), changes.len()))
        };
        let sides = [("Wider", wider), ("Narrower", narrower)].into_iter().filter_map(side).collect();
        let replay = if old == new { Replay::default() } else { Replay::of(console, members, subject, [&old, &new]) };
        Self { document: Some(new), remarks, sides, is_first, replay }
    }
}

/// As `policy validate` does.
fn load(subject: &Subject, text: &str) -> (Option<Document>, Vec<Remark>) {
    let mut known = Catalogue::new(&subject.places, RegistryLookup::None).names();
    known.extend(config::shared_bundles(&subject.places).into_keys());
    known.extend(policy::bundles_defined(text.as_bytes()));
    match policy::load_among(NAME, text.as_bytes(), Some(known)) {
        Err(problems) => (None, Remark::all_among(&problems, true)),
        Ok(loaded) => match config::validate(NAME, &loaded.document, &subject.places, proxy::joined_ports) {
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
            what: words::short(&error.what),
            hint: words::short(&error.hint),
        };
        problems.by_line().iter().map(remark).collect()
    }

    fn all_in(error: &LoadError) -> Vec<Self> {
        let texts = if let LoadError::Invalid(texts) = error { texts.clone() } else { vec![error.to_string()] };
        let remark = |text: &String| {
            let (what, hint) = words::split_at_hint(text);
            Self { is_error: true, line: 0, what: words::short(what), hint: words::short(hint) }
        };
        texts.iter().take(MAX_SHOWN).map(remark).collect()
    }
}

impl Replay {
    fn of(console: &Console, members: &[Member], subject: &Subject, versions: [&Document; 2]) -> Self {
        let goes_by_it = |member: &&Member| match subject.role {
            Role::User => true,
            Role::Kept => member.named.is_none() && member.places(console).kept_policy() == subject.file,
            Role::Found | Role::Named => console.subject_of(member).file == subject.file,
        };
        let mut replay = Self::default();
        for member in members.iter().filter(goes_by_it).take(MAX_RUNS) {
            let floor = enforce::this_machines_floor().map_err(|error| error.to_string());
            if let Err(why) = floor.and_then(|floor| replay.add(console, member, subject, versions, &floor)) {
                replay.gaps.push(words::short(&format!("{} is left out: {why}", member.start.title)));
            }
        }
        replay
    }

    fn add(
        &mut self,
        console: &Console,
        member: &Member,
        subject: &Subject,
        [old, new]: [&Document; 2],
        floor: &Floor,
    ) -> Result<(), String> {
        let mut history = History::default();
        history.add(&member.run.record(), MAX_BYTES_OF_A_RUN).map_err(|error| error.to_string())?;
        let sources = Sources { named: member.named.clone(), labels: history.labels.clone(), ..Sources::default() };
        let compile = |document| with_version(&sources, &member.places(console), subject, document);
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
                let change = (words::short(&need.to_string()), *was, would);
                if self.changes.len() < MAX_SHOWN || self.changes.contains_key(&change) {
                    let times = self.changes.entry(change).or_default();
                    *times = times.saturating_add(count);
                }
            }
            unseen += usize::from(after.inspect && !before.inspect && need.request.is_none() && after.passes());
        }
        let title = &member.start.title;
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
    subject: &Subject,
    document: &Document,
) -> Result<Policy, String> {
    let mut files = sources.files(places);
    for file in &mut files {
        match file.role {
            _ if file.path == subject.file => file.read = Some((None, Arc::new(document.clone()))),
            config::Role::Found => {
                file.read = Trust::new(places).accepted(&file.path).map(|accepted| (None, Arc::new(accepted)))
            }
            // Reading a pipe would wait for ever.
            _ if file.path.is_file() => file.refresh(&mut Vec::new()).map_err(|error| error.to_string())?,
            _ => {}
        }
    }
    let effective = sources.compile(places, files, &Additions::default(), RegistryLookup::Local);
    effective.map(|effective| effective.policy).map_err(|error| error.to_string())
}
