//! The rule editor. It edits a file's text, so comments stay, and only files that runs go by.

use std::path::PathBuf;

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use config::{Places, Revision, SaveError};
use control::{Request, remote};
use serde::Deserialize;

use crate::display;
use crate::frame::Frame;
use crate::policy_file::PolicyFile;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::review::Review;
use crate::state::Shared;

/// Encoded as a form, it must fit into a request's body.
const MAX_TEXT: usize = 512 << 10;
const FIRST_TEXT: &str = "version = 1\n\n[network]\nallow = [\n    # \"example.com\",\n]\n";

fn choose<'a>(policy_files: &'a [PolicyFile], file: Option<&PathBuf>) -> Result<(&'a PolicyFile, Revision), ErrorPage> {
    let policy_file =
        policy_files.iter().find(|policy_file| file.is_none_or(|file| *file == policy_file.file)).ok_or_else(|| {
            let hint = "The editor opens this project's policy, your own, and those of recent runs.";
            ErrorPage::new(StatusCode::NOT_FOUND, "That is not a policy that a run goes by", hint)
        })?;
    let revision = Revision::read(&policy_file.file).map_err(ErrorPage::refused)?;
    if revision.text.as_ref().is_some_and(|text| text.len() > MAX_TEXT) {
        return Err(ErrorPage::refused("the policy is larger than 512 KiB\n    hint: use an editor of your own"));
    }
    Ok((policy_file, revision))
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
    fn new(review: Review, policy_file: &PolicyFile, revision: &Revision) -> Self {
        let (mark, needs_trust) = (revision.mark.clone(), policy_file.needs_trust(revision));
        Self { review, mark, needs_trust, theirs: None, saved: None }
    }
}

#[derive(Deserialize)]
pub(crate) struct Choice {
    file: Option<PathBuf>,
}

pub(crate) async fn open(State(console): Shared, Query(choice): Query<Choice>) -> Answer {
    blocking(move || {
        let views = console.views()?;
        let policy_files = console.policy_files(&views);
        let (policy_file, revision) = choose(&policy_files, choice.file.as_ref())?;
        let text = revision.text.clone().unwrap_or_else(|| FIRST_TEXT.into());
        let path = |policy_file: &PolicyFile| policy_file.file.display().to_string();
        Ok(html(&Editor {
            frame: console.frame("rules")?,
            choices: policy_files.iter().map(|policy_file| (path(policy_file), policy_file.title(&console))).collect(),
            file: path(policy_file),
            place: console.shown(&policy_file.file.canonicalize().unwrap_or_else(|_| policy_file.file.clone())),
            outcome: Outcome::new(Review::of(&console, &views, policy_file, &revision, &text), policy_file, &revision),
            text,
        }))
    })
    .await
}

#[derive(Template)]
#[template(ext = "html", source = r#"{% extends "frame.html" %}{% block name %}Rules{% endblock %}"#)]
struct FrameOnly {
    frame: Frame,
}

/// All that is live on the editor's page, which would cost a review to draw whole.
pub(crate) async fn frame(State(console): Shared) -> Answer {
    blocking(move || Ok(html(&FrameOnly { frame: console.frame("rules")? }))).await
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
        let (views, text) = (console.views()?, draft.text.replace("\r\n", "\n"));
        let policy_files = console.policy_files(&views);
        let (policy_file, revision) = choose(&policy_files, Some(&draft.file))?;
        let outcome = Outcome::new(Review::of(&console, &views, policy_file, &revision, &text), policy_file, &revision);
        let (status, outcome) = match &outcome.review.document {
            _ if revision.mark != draft.mark => {
                let theirs = Some(display::lines(revision.text.as_deref().unwrap_or("(it was deleted)")));
                (StatusCode::CONFLICT, Outcome { theirs, ..outcome })
            }
            _ if !draft.save => (StatusCode::OK, outcome),
            None => (StatusCode::UNPROCESSABLE_ENTITY, outcome),
            Some(document) => {
                let saved = revision.replace(&policy_file.places, &text, document, outcome.needs_trust);
                let saved = saved.map_err(|error| match error {
                    SaveError::Changed => ErrorPage::refused(format!("{error}\n    hint: save again to see how")),
                    SaveError::Failed(error) => ErrorPage::internal(error),
                })?;
                let notes = Some(put_in_force(&console.places));
                (StatusCode::OK, Outcome { saved: notes, ..Outcome::new(outcome.review, policy_file, &saved) })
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
    notes.iter().map(|note| display::lines(note)).collect()
}
