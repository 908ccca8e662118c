//! What the buttons do. One that changes a run answers with a few lines of text once the change is in force.

use std::fs::File;
use std::time::Duration;

use axum::Form;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use control::remote::{self, Changed, RemoteError, Reply, Selection};
use policy::{List, Rule};
use record::Key;
use serde::Deserialize;

use crate::display;
use crate::response::{Answer, ErrorPage, blocking, download};
use crate::state::Shared;

/// How the record names who acted.
const VIA: &str = "console";

fn respond(changed: Result<Changed, RemoteError>) -> Answer {
    let Changed { result, notes } = changed.map_err(ErrorPage::refused)?;
    Ok(display::lines(&[vec![result], notes].concat().join("\n")).into_response())
}

fn without_notes(result: String) -> Changed {
    Changed { result, notes: Vec::new() }
}

fn duration(text: &str, others: &str) -> Result<Duration, ErrorPage> {
    policy::Period::parse(text).map(|period| period.0).map_err(|_| {
        let hint = format!("Choose from {others}, or a time such as 15m.");
        ErrorPage::new(StatusCode::BAD_REQUEST, &format!("`{}` is not a choice", display::short(text)), &hint)
    })
}

#[derive(Deserialize)]
pub(crate) struct ReplyForm {
    reply: String,
}

pub(crate) async fn answer(State(console): Shared, Path(id): Path<String>, Form(form): Form<ReplyForm>) -> Answer {
    let reply = match form.reply.as_str() {
        "once" => Reply::Once,
        "always" => Reply::Always,
        "no" => Reply::No,
        lasts => Reply::For(duration(lasts, "once, always, no")?),
    };
    blocking(move || respond(remote::answer(&console.places, &id, reply, VIA).map(without_notes))).await
}

#[derive(Deserialize)]
pub(crate) struct HaltForm {
    halted: bool,
    /// A run's id, `all` for the halt of all runs, or `every` to lift every halt.
    run: String,
}

pub(crate) async fn halt(State(console): Shared, Form(form): Form<HaltForm>) -> Answer {
    let selection = match form.run.as_str() {
        "all" => Selection::AllOnly,
        "every" => Selection::All,
        _ => Selection::Run(form.run),
    };
    blocking(move || respond(remote::set_halt(&console.places, form.halted, &selection))).await
}

pub(crate) async fn kill(State(console): Shared, Path(id): Path<String>) -> Answer {
    blocking(move || {
        let killed = remote::kill(&console.places.state, &console.run(&id)?.id, VIA);
        respond(killed.map(|()| without_notes(format!("killed run {id}"))))
    })
    .await
}

#[derive(Deserialize)]
pub(crate) struct AllowForm {
    rule: String,
    #[serde(default)]
    private: bool,
    /// `run`, `always`, or a time.
    lasts: String,
}

pub(crate) async fn allow(State(console): Shared, Path(id): Path<String>, Form(form): Form<AllowForm>) -> Answer {
    let (list, mut warnings) = (if form.private { List::AllowPrivate } else { List::Allow }, Vec::new());
    let rule =
        Rule::parse(&form.rule, list, &mut warnings).map_err(|why| ErrorPage::of(StatusCode::BAD_REQUEST, why))?;
    blocking(move || {
        let view = console.view(&id)?;
        (form.lasts == "always").then(|| console.may_edit_files()).transpose()?;
        let changed = match form.lasts.as_str() {
            "always" if view.is_live && view.status.is_none() => {
                Err(policy::UserError::new("the run does not answer, so its policy's file is not known", "try again")
                    .into())
            }
            "always" if !view.start.folder.is_dir() => Err(policy::UserError::new(
                "the run's folder is gone, so it has no policy to edit",
                "use the rule editor",
            )
            .into()),
            "always" => remote::add_rule(&view.places(&console.places), view.named.as_deref(), list, &rule),
            "run" => remote::grant(&console.places, &id, list, &rule, None),
            lasts => remote::grant(&console.places, &id, list, &rule, Some(duration(lasts, "run, always")?)),
        };
        respond(changed.map(|mut changed| {
            changed.notes.extend(warnings.iter().map(ToString::to_string));
            changed
        }))
    })
    .await
}

pub(crate) async fn download_evidence(State(console): Shared, Path(id): Path<String>) -> Answer {
    blocking(move || {
        let (run, state) = (console.run(&id)?, &console.places.state);
        let key = Key::find_or_make(state).map_err(ErrorPage::internal)?;
        // It is removed once the file is open, so nothing is left behind.
        let folder = tempfile::TempDir::with_prefix_in(".evidence", state).map_err(ErrorPage::internal)?;
        let path = folder.path().join("evidence.zip");
        record::archive::seal(&console.runs, &run, &key, &path, None)
            .map_err(|error| ErrorPage::refused(format!("run {id} is not sealed into evidence: {error}")))?;
        let send = |file| download(file, "application/zip", &format!("doorward-{id}.zip"));
        File::open(path).and_then(send).map_err(ErrorPage::internal)
    })
    .await
}

pub(crate) async fn measure_again(State(console): Shared) -> Answer {
    console.measurements.start(|_| true).map_err(ErrorPage::internal)?;
    Ok("Measuring again.".into_response())
}
