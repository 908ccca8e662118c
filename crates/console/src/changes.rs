//! What a run changed in its project, file by file, with undo and apply.

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query};
use control::remote::Changed;
use record::units::counted;
use serde::Deserialize;
use workspace::{ChangeKind, ChangeState, ChangedFile, ChangedRef, ChangesError, RunChanges, Selection};

use crate::actions::respond;
use crate::card::Card;
use crate::display;
use crate::frame::Frame;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::state::Visit;

const FILES_ON_A_PAGE: usize = 40;
const MAX_LINES_OF_A_FILE: usize = 500;
const MAX_LINE: usize = 2000;

#[derive(Template)]
#[template(path = "changes.html")]
struct ChangesPage {
    frame: Frame,
    card: Card,
    tab: &'static str,
    shown: Result<Shown, ChangesError>,
    page: usize,
}

struct Shown {
    held: Vec<FileChange>,
    files: Vec<FileChange>,
    /// Of all pages, and how many of those are held.
    total: usize,
    total_held: usize,
    refs: Vec<ChangedRef>,
    has_snapshot: bool,
    is_unapplied: bool,
}

struct FileChange {
    /// Its path in hex, since that need not be text.
    key: String,
    path: String,
    class: &'static str,
    change: &'static str,
    /// `None` while the run is live.
    state: Option<ChangeState>,
    added: usize,
    removed: usize,
    /// Each with its class.
    lines: Vec<(&'static str, String)>,
    is_cut: bool,
}

fn key_of(file: &ChangedFile) -> String {
    hex::encode(file.path.as_os_str().as_encoded_bytes())
}

impl FileChange {
    fn remark(&self) -> Option<&'static str> {
        match self.state? {
            ChangeState::Applied | ChangeState::Waiting => None,
            ChangeState::Unapplied => Some("not in the project"),
            ChangeState::ChangedSince => Some("changed since"),
            ChangeState::Discarded => Some("discarded"),
        }
    }

    fn can_undo(&self) -> bool {
        !matches!(self.state, Some(ChangeState::Unapplied | ChangeState::Discarded))
    }

    fn can_apply(&self) -> bool {
        self.state != Some(ChangeState::Applied)
    }

    fn new(changes: &RunChanges, file: &ChangedFile, is_live: bool) -> std::io::Result<Self> {
        let (patch, mut is_in_hunks) = (changes.patch_of(file)?, false);
        let classed = patch.lines().filter_map(|line| {
            is_in_hunks = line.starts_with("@@") || is_in_hunks && !line.starts_with("diff --git");
            let is_header = ["diff --git", "--- ", "+++ ", "new file mode 100644", "deleted file mode"]
                .iter()
                .any(|it| line.starts_with(it));
            match line.chars().next() {
                _ if !is_in_hunks => (!is_header).then_some(("note", line)),
                Some('+') => Some(("added", line)),
                Some('-') => Some(("removed", line)),
                Some(' ') => Some(("", line)),
                _ => Some(("note", line)),
            }
        });
        let all = Vec::from_iter(classed);
        let [added, removed] =
            ["added", "removed"].map(|wanted| all.iter().filter(|(class, _)| *class == wanted).count());
        let (class, change) = match file.change {
            ChangeKind::Added => ("allowed", "added"),
            ChangeKind::Modified => ("event", "modified"),
            ChangeKind::Deleted => ("refused", "deleted"),
        };
        Ok(Self {
            key: key_of(file),
            path: record::inert(&file.path.to_string_lossy()),
            class,
            change,
            state: (!is_live).then(|| changes.state_of(file)).transpose()?,
            added,
            removed,
            lines: all
                .iter()
                .take(MAX_LINES_OF_A_FILE)
                .map(|(class, line)| (*class, display::cut(line, MAX_LINE)))
                .collect(),
            is_cut: all.len() > MAX_LINES_OF_A_FILE || all.iter().any(|(_, line)| line.len() > MAX_LINE),
        })
    }
}

fn open(visit: &Visit, run: &str) -> Result<RunChanges, ChangesError> {
    // A run that was killed may have left held changes in its project.
    workspace::close_abandoned_runs(&visit.console.places);
    RunChanges::find(&visit.console.places, Some(run))
}

/// Whether the run's held changes have all been applied or discarded.
pub(crate) fn are_settled(visit: &Visit, card: &Card) -> bool {
    let waiting = || RunChanges::find(&visit.console.places, Some(card.id())).ok()?.waiting().ok();
    visit.rights.edits_files && !card.is_live() && waiting().is_some_and(|waiting| waiting.is_empty())
}

fn show(visit: &Visit, card: &Card, page: usize) -> Result<Shown, ChangesError> {
    let mut changes = open(visit, card.id())?;
    let mut diff = changes.diff(&[])?;
    diff.files.sort_by_key(|file| !file.held);
    let some = || diff.files.iter().skip(page * FILES_ON_A_PAGE).take(FILES_ON_A_PAGE);
    let those = |held| {
        some()
            .filter(|file| file.held == held)
            .map(|file| FileChange::new(&changes, file, card.is_live()))
            .collect::<Result<_, _>>()
    };
    Ok(Shown {
        held: those(true)?,
        files: those(false)?,
        total: diff.files.len(),
        total_held: diff.files.iter().filter(|file| file.held).count(),
        has_snapshot: changes.has_snapshot(),
        is_unapplied: changes.is_unapplied(),
        refs: diff.refs,
    })
}

#[derive(Deserialize)]
pub(crate) struct Paging {
    #[serde(default)]
    pub page: u16,
}

pub(crate) async fn page(visit: Visit, Path(wanted): Path<String>, Query(Paging { page }): Query<Paging>) -> Answer {
    blocking(move || {
        visit.may_edit_files()?;
        let ((frame, card), page) = (visit.heading(&wanted, false)?, page.into());
        let shown = show(&visit, &card, page);
        Ok(html(&ChangesPage { frame, card, tab: "/changes", shown, page }))
    })
    .await
}

#[derive(Deserialize)]
pub(crate) struct RestoreForm {
    way: Way,
    /// Without it, undo takes back everything, and apply takes all that is not held.
    file: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Way {
    Undo,
    Apply,
}

pub(crate) async fn restore(
    visit: Visit,
    Path(wanted): Path<String>,
    Form(RestoreForm { way, file }): Form<RestoreForm>,
) -> Answer {
    blocking(move || {
        visit.may_edit_files()?;
        let run = visit.source.view(&wanted)?.listed.id.clone();
        let mut changes = open(&visit, &run).map_err(ErrorPage::refused)?;
        let (diff, mut selection) = (changes.diff(&[]).map_err(ErrorPage::internal)?, Selection::default());
        if let Some(key) = file {
            let file = diff.files.iter().find(|file| key_of(file) == key);
            selection
                .paths
                .push(changes.whole_path(file.ok_or_else(|| ErrorPage::refused("the run has no such change"))?));
        }
        let report = if way == Way::Undo { changes.undo(&selection) } else { changes.apply(&selection, false) };
        let (report, command) = (report.map_err(ErrorPage::refused)?, if way == Way::Undo { "undo" } else { "apply" });
        let mut notes = Vec::from_iter(
            report.notes.into_iter().chain(report.left.iter().map(|left| format!("left alone: {left}"))),
        );
        if report.has_conflicts {
            let paths = selection.paths.iter().map(|path| path.to_string_lossy());
            let only =
                String::from_iter(paths.map(|path| format!(" -- {}", shlex::try_quote(&path).unwrap_or_default())));
            notes.push(format!("`doorward {command} --force {run}{only}` overwrites that, and keeps a copy of it"));
        }
        let counts = [(report.files, "file"), (report.refs, "ref")].into_iter().filter(|(count, _)| *count > 0);
        let done = Vec::from_iter(counts.map(|(count, unit)| counted(count as u64, unit))).join(" and ");
        let result = match (way, done.is_empty()) {
            (_, true) if notes.is_empty() => "nothing to do: the project has that version already".into(),
            (_, true) => "no file of the project was changed".into(),
            (Way::Undo, false) => format!("put back {done}"),
            (Way::Apply, false) => format!("applied {done}"),
        };
        respond(Changed { result, notes })
    })
    .await
}
