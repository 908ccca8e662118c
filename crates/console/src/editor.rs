//! The rule editor. It edits a file's text, so comments stay, and only files that runs go by.

use std::path::PathBuf;

use askama::Template;
use axum::Form;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use config::{Places, Revision, SaveError};
use control::{Request, remote};
use serde::Deserialize;
use similar::{ChangeTag, TextDiff};

use crate::display;
use crate::frame::Frame;
use crate::policy_file::{PolicyFile, Role};
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::review::Review;
use crate::source::RunView;
use crate::state::Visit;

/// Encoded as a form, it must fit into a request's body.
const MAX_TEXT: usize = 512 << 10;
const FIRST_TEXT: &str = "version = 1\n\n[network]\nallow = [\n    # \"example.com\",\n]\n";

fn choose(visit: &Visit, views: &[RunView], file: Option<&PathBuf>) -> Result<(PolicyFile, Revision), ErrorPage> {
    visit.may_see_settings()?;
    let (offered, others) = visit.policy_files(views);
    let policy_file =
        offered.into_iter().chain(others).find(|it| file.is_none_or(|file| *file == it.file)).ok_or_else(|| {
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
    /// How the file differs from the text, if it is no longer the one that the editor began with. Each line has its class.
    theirs: Option<Vec<(&'static str, String)>>,
    is_gone: bool,
    /// What the live runs said to it, once it is saved.
    saved: Option<Vec<String>>,
}

impl Outcome {
    fn new(review: Review, policy_file: &PolicyFile, revision: &Revision) -> Self {
        let (mark, needs_trust) = (revision.mark.clone(), policy_file.needs_trust(revision));
        Self { review, mark, needs_trust, theirs: None, is_gone: revision.text.is_none(), saved: None }
    }
}

#[derive(Deserialize)]
pub(crate) struct Choice {
    file: Option<PathBuf>,
}

/// Each file's path and title.
fn choices(visit: &Visit, views: &[RunView]) -> Vec<(String, String)> {
    visit.policy_files(views).0.iter().map(|it| (it.file.display().to_string(), it.title(visit))).collect()
}

pub(crate) async fn open(visit: Visit, Query(choice): Query<Choice>) -> Answer {
    blocking(move || {
        let views = visit.recent_views()?;
        let (policy_file, revision) = choose(&visit, &views, choice.file.as_ref())?;
        let text = revision.text.clone().unwrap_or_else(|| FIRST_TEXT.into());
        Ok(html(&Editor {
            frame: visit.frame("rules")?,
            choices: choices(&visit, &views),
            file: policy_file.file.display().to_string(),
            place: visit.shown(&policy_file.file.canonicalize().unwrap_or_else(|_| policy_file.file.clone())),
            outcome: Outcome::new(Review::of(&visit, &views, &policy_file, &revision, &text), &policy_file, &revision),
            text,
        }))
    })
    .await
}

#[derive(Template)]
#[template(path = "editor_frame.html")]
struct FrameOnly {
    frame: Frame,
    choices: Vec<(String, String)>,
    file: String,
}

/// All that is live on the editor's page, which would cost a review to draw whole.
pub(crate) async fn frame(visit: Visit, Query(Choice { file }): Query<Choice>) -> Answer {
    blocking(move || {
        visit.may_see_settings()?;
        let (choices, file) = (choices(&visit, &visit.recent_views()?), file.unwrap_or_default().display().to_string());
        Ok(html(&FrameOnly { frame: visit.frame("rules")?, choices, file }))
    })
    .await
}

fn differences(own: &str, theirs: &str) -> Vec<(&'static str, String)> {
    let line = |change: similar::Change<&str>| {
        let (class, sign) = match change.tag() {
            ChangeTag::Equal => ("", ' '),
            ChangeTag::Delete => ("removed", '-'),
            ChangeTag::Insert => ("added", '+'),
        };
        (class, format!("{sign}{}", display::lines(change.value())))
    };
    let [own, theirs] = [own, theirs].map(|text| Vec::from_iter(text.lines()));
    TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_slices(&own, &theirs)
        .iter_all_changes()
        .map(line)
        .collect()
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

pub(crate) async fn submit(visit: Visit, Form(draft): Form<Draft>) -> Answer {
    blocking(move || {
        draft.save.then(|| visit.may_edit_files()).transpose()?;
        let (views, text) = (visit.recent_views()?, draft.text.replace("\r\n", "\n"));
        let (policy_file, revision) = &choose(&visit, &views, Some(&draft.file))?;
        let outcome = Outcome::new(Review::of(&visit, &views, policy_file, revision, &text), policy_file, revision);
        let (status, outcome) = match &outcome.review.document {
            _ if revision.mark != draft.mark => {
                let theirs = Some(revision.text.as_ref().map(|theirs| differences(&text, theirs)).unwrap_or_default());
                (StatusCode::CONFLICT, Outcome { theirs, ..outcome })
            }
            _ if !draft.save => (StatusCode::OK, outcome),
            None => (StatusCode::UNPROCESSABLE_ENTITY, outcome),
            Some(document) => {
                // A new file holds only what this person has written.
                let trusts = outcome.needs_trust || policy_file.role == Role::Found;
                let saved = revision.replace(&policy_file.places, &text, document, trusts);
                let saved = saved.map_err(|error| match error {
                    SaveError::Changed => ErrorPage::refused(format!("{error}\n    hint: save again to see how")),
                    SaveError::Failed(error) => ErrorPage::internal(error),
                })?;
                let notes = Some(put_in_force(&visit.console.places));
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
