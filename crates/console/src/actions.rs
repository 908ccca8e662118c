//! What the buttons do. Each answers with a few lines of text once the change is in force.

use std::time::Duration;

use axum::Form;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use control::remote::Reply;
use control::remote::{self, Changed, RemoteError, Selection};
use policy::{List, Rule};
use serde::Deserialize;

use crate::{Answer, Problem, Shared, blocking, words};

/// How the record names who acted.
const VIA: &str = "console";

fn told(changed: Result<Changed, RemoteError>) -> Answer {
    let Changed { result, notes } = changed.map_err(Problem::refused)?;
    Ok(words::lines(&[vec![result], notes].concat().join("\n")).into_response())
}

fn only(result: String) -> Changed {
    Changed { result, notes: Vec::new() }
}

fn duration(text: &str, others: &str) -> Result<Duration, Problem> {
    policy::Period::parse(text).map(|period| period.0).map_err(|_| {
        let hint = format!("Choose from {others}, or a time such as 15m.");
        Problem::new(StatusCode::BAD_REQUEST, &format!("`{}` is not a choice", words::short(text)), &hint)
    })
}

#[derive(Deserialize)]
pub(crate) struct Replying {
    reply: String,
}

pub(crate) async fn answer(State(console): Shared, Path(id): Path<String>, Form(form): Form<Replying>) -> Answer {
    let reply = match form.reply.as_str() {
        "once" => Reply::Once,
        "always" => Reply::Always,
        "no" => Reply::No,
        lasts => Reply::For(duration(lasts, "once, always, no")?),
    };
    blocking(move || told(remote::answer(&console.places, &id, reply, VIA).map(only))).await
}

#[derive(Deserialize)]
pub(crate) struct Halting {
    halted: bool,
    /// A run's id, `all` for the halt of all runs, or `every` to lift every halt.
    run: String,
}

pub(crate) async fn halt(State(console): Shared, Form(form): Form<Halting>) -> Answer {
    let selection = match form.run.as_str() {
        "all" => Selection::AllOnly,
        "every" => Selection::All,
        _ => Selection::Run(form.run),
    };
    blocking(move || told(remote::set_halt(&console.places, form.halted, &selection))).await
}

pub(crate) async fn kill(State(console): Shared, Path(id): Path<String>) -> Answer {
    blocking(move || {
        let killed = remote::kill(&console.places.state, &console.run(&id)?.id, VIA);
        told(killed.map(|()| only(format!("killed run {id}"))))
    })
    .await
}

#[derive(Deserialize)]
pub(crate) struct Allowing {
    rule: String,
    #[serde(default)]
    private: bool,
    /// `run`, `always`, or a time.
    lasts: String,
}

pub(crate) async fn allow(State(console): Shared, Path(id): Path<String>, Form(form): Form<Allowing>) -> Answer {
    let (list, mut warnings) = (if form.private { List::AllowPrivate } else { List::Allow }, Vec::new());
    let rule = Rule::parse(&form.rule, list, &mut warnings).map_err(|why| Problem::of(StatusCode::BAD_REQUEST, why))?;
    blocking(move || {
        let member = console.member(&id)?;
        (form.lasts == "always").then(|| console.may_edit_files()).transpose()?;
        let changed = match form.lasts.as_str() {
            "always" if member.is_live && member.status.is_none() => {
                Err(policy::UserError::new("the run does not answer, so its policy's file is not known", "try again")
                    .into())
            }
            "always" if !member.start.folder.is_dir() => Err(policy::UserError::new(
                "the run's folder is gone, so it has no policy to edit",
                "use the rule editor",
            )
            .into()),
            "always" => remote::add_rule(&member.places(&console), member.named.as_deref(), list, &rule),
            "run" => remote::grant(&console.places, &id, list, &rule, None),
            lasts => remote::grant(&console.places, &id, list, &rule, Some(duration(lasts, "run, always")?)),
        };
        told(changed.map(|mut changed| {
            changed.notes.extend(warnings.iter().map(ToString::to_string));
            changed
        }))
    })
    .await
}
