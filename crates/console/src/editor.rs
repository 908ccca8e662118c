//! The rule editor. It edits a file's text, so comments stay, and only files that runs go by.

use std::collections::BTreeSet;
use std::path::PathBuf;

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use config::{Places, Revision, SaveError};
use control::{Request, remote};
use serde::Deserialize;

use crate::fleet::Member;
use crate::frame::Frame;
use crate::review::Review;
use crate::{Answer, Console, Problem, Shared, blocking, html, words};

const MAX_RUNS_LOOKED_AT: usize = 100;
/// Encoded as a form, it must fit into a request's body.
const MAX_TEXT: usize = 512 << 10;
const FIRST_TEXT: &str = "version = 1\n\n[network]\nallow = [\n    # \"example.com\",\n]\n";

/// A file that can be edited.
pub(crate) struct Subject {
    pub file: PathBuf,
    pub role: Role,
    /// As a run that goes by it has them.
    pub places: Places,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// A `doorward.toml`, which counts only once it is trusted.
    Found,
    /// The rules that are kept for a project in the settings folder.
    Kept,
    /// A run's `--policy`.
    Named,
    User,
}

impl Subject {
    fn of_project(places: Places) -> Self {
        match places.found_policy() {
            Some(file) => Self { file, role: Role::Found, places },
            None => Self { file: places.kept_policy(), role: Role::Kept, places },
        }
    }

    fn title(&self, console: &Console) -> String {
        match self.role {
            Role::Found | Role::Named => console.shown(&self.file),
            Role::Kept => format!("The project {}", console.shown(&self.places.project)),
            Role::User => "All your runs".into(),
        }
    }

    pub(crate) fn needs_trust(&self, revision: &Revision) -> bool {
        self.role == Role::Found && !revision.is_trusted(&self.places)
    }
}

impl Console {
    pub(crate) fn subject_of(&self, member: &Member) -> Subject {
        match member.named.clone() {
            Some(file) => Subject { file, role: Role::Named, places: member.places(self) },
            None => Subject::of_project(member.places(self)),
        }
    }

    /// This project's policy first.
    fn subjects(&self, members: &[Member]) -> Vec<Subject> {
        let user = Subject { file: self.places.user_policy(), role: Role::User, places: self.places.clone() };
        if self.is_of_daemon {
            return vec![user];
        }
        let recent = members.iter().enumerate().filter(|(age, member)| member.is_live || *age < MAX_RUNS_LOOKED_AT);
        let theirs =
            recent.filter(|(_, member)| member.start.folder.is_dir()).map(|(_, member)| self.subject_of(member));
        let mut subjects = Vec::from_iter([Subject::of_project(self.places.clone()), user].into_iter().chain(theirs));
        let mut seen = BTreeSet::new();
        subjects.retain(|subject| seen.insert(subject.file.clone()));
        // A project may have both: rules that were kept before it had a file of its own.
        let beside = subjects.iter().filter(|subject| subject.role == Role::Found);
        let kept = beside.map(|Subject { places, .. }| Subject {
            file: places.kept_policy(),
            role: Role::Kept,
            places: places.clone(),
        });
        let kept = Vec::from_iter(kept.filter(|kept| kept.file.exists() && seen.insert(kept.file.clone())));
        subjects.into_iter().chain(kept).collect()
    }
}

fn choose<'a>(subjects: &'a [Subject], file: Option<&PathBuf>) -> Result<(&'a Subject, Revision), Problem> {
    let subject = subjects.iter().find(|subject| file.is_none_or(|file| *file == subject.file)).ok_or_else(|| {
        let hint = "The editor opens this project's policy, your own, and those of recent runs.";
        Problem::new(StatusCode::NOT_FOUND, "That is not a policy that a run goes by", hint)
    })?;
    let revision = Revision::read(&subject.file).map_err(Problem::refused)?;
    if revision.text.as_ref().is_some_and(|text| text.len() > MAX_TEXT) {
        return Err(Problem::refused("the policy is larger than 512 KiB\n    hint: use an editor of your own"));
    }
    Ok((subject, revision))
}

#[derive(Template)]
#[template(path = "editor.html")]
struct Editor {
    frame: Frame,
    /// Each one's path and title.
    choices: Vec<(String, String)>,
    file: String,
    /// Where it really is, since a run can leave a link in a file's place.
    place: String,
    text: String,
    outcome: Outcome,
}

/// What the editor is told about a text.
#[derive(Template)]
#[template(path = "review.html")]
struct Outcome {
    review: Review,
    /// The revision that the text would replace.
    mark: String,
    needs_trust: bool,
    /// The file's text, if it is no longer the one that the editor began with.
    theirs: Option<String>,
    /// What the live runs said to it, once it is saved.
    saved: Option<Vec<String>>,
}

impl Outcome {
    fn new(review: Review, subject: &Subject, revision: &Revision) -> Self {
        let (mark, needs_trust) = (revision.mark.clone(), subject.needs_trust(revision));
        Self { review, mark, needs_trust, theirs: None, saved: None }
    }
}

#[derive(Deserialize)]
pub(crate) struct Choice {
    file: Option<PathBuf>,
}

pub(crate) async fn open(State(console): Shared, Query(choice): Query<Choice>) -> Answer {
    blocking(move || {
        let members = console.members()?;
        let subjects = console.subjects(&members);
        let (subject, revision) = choose(&subjects, choice.file.as_ref())?;
        let text = revision.text.clone().unwrap_or_else(|| FIRST_TEXT.into());
        let path = |subject: &Subject| subject.file.display().to_string();
        Ok(html(&Editor {
            frame: console.frame("rules")?,
            choices: subjects.iter().map(|subject| (path(subject), subject.title(&console))).collect(),
            file: path(subject),
            place: console.shown(&subject.file.canonicalize().unwrap_or_else(|_| subject.file.clone())),
            outcome: Outcome::new(Review::of(&console, &members, subject, &revision, &text), subject, &revision),
            text,
        }))
    })
    .await
}

#[derive(Template)]
#[template(ext = "html", source = r#"{% extends "frame.html" %}{% block name %}Rules{% endblock %}"#)]
struct Surroundings {
    frame: Frame,
}

/// All that is live on the editor's page, which would cost a review to draw whole.
pub(crate) async fn frame(State(console): Shared) -> Answer {
    blocking(move || Ok(html(&Surroundings { frame: console.frame("rules")? }))).await
}

#[derive(Deserialize)]
pub(crate) struct Draft {
    file: PathBuf,
    /// The revision that the editor began with.
    mark: String,
    text: String,
    #[serde(default)]
    save: bool,
}

pub(crate) async fn submit(State(console): Shared, Form(draft): Form<Draft>) -> Answer {
    blocking(move || {
        draft.save.then(|| console.may_edit_files()).transpose()?;
        let (members, text) = (console.members()?, draft.text.replace("\r\n", "\n"));
        let subjects = console.subjects(&members);
        let (subject, revision) = choose(&subjects, Some(&draft.file))?;
        let outcome = Outcome::new(Review::of(&console, &members, subject, &revision, &text), subject, &revision);
        let (status, outcome) = match &outcome.review.document {
            _ if revision.mark != draft.mark => {
                let theirs = Some(words::lines(revision.text.as_deref().unwrap_or("(it was deleted)")));
                (StatusCode::CONFLICT, Outcome { theirs, ..outcome })
            }
            _ if !draft.save => (StatusCode::OK, outcome),
            None => (StatusCode::UNPROCESSABLE_ENTITY, outcome),
            Some(document) => {
                let saved = revision.replace(&subject.places, &text, document, outcome.needs_trust);
                let saved = saved.map_err(|error| match error {
                    SaveError::Changed => Problem::refused(format!("{error}\n    hint: save again to see how")),
                    SaveError::Failed(problem) => Problem::internal(problem),
                })?;
                let notes = Some(put_in_force(&console.places));
                (StatusCode::OK, Outcome { saved: notes, ..Outcome::new(outcome.review, subject, &saved) })
            }
        };
        Ok((status, html(&outcome)).into_response())
    })
    .await
}

/// Returns what any live run holds back, or could not take up.
fn put_in_force(places: &Places) -> Vec<String> {
    let mut notes = Vec::new();
    remote::ask_all_runs(places, &Request::Refresh, &mut notes);
    notes.iter().map(|note| words::lines(note)).collect()
}
