//! What the buttons do to runs. Each answers with a few lines of text once its change is in force.

use std::time::Duration;

use axum::Form;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use control::Request;
use control::remote::{self, Changed, Reply, Selection};
use policy::{List, Rule};
use serde::Deserialize;

use crate::display;
use crate::response::{Answer, ErrorPage, blocking, download};
use crate::source::Action;
use crate::state::Visit;

pub(crate) fn respond(Changed { result, notes }: Changed) -> Answer {
    Ok(display::lines(&[vec![result], notes].concat().join("\n")).into_response())
}

async fn act(visit: Visit, action: Action) -> Answer {
    blocking(move || respond(visit.source.act(action)?)).await
}

fn duration(text: &str, others: &str) -> Result<Duration, ErrorPage> {
    let no_choice = |_| ErrorPage::no_choice(text, &format!("Choose from {others}, or a time such as 15m."));
    policy::Period::parse(text).map(|period| period.0).map_err(no_choice)
}

#[derive(Deserialize)]
pub(crate) struct ReplyForm {
    reply: String,
}

pub(crate) async fn answer(visit: Visit, Path(id): Path<String>, Form(form): Form<ReplyForm>) -> Answer {
    let reply = match form.reply.as_str() {
        "once" => Reply::Once,
        "always" => Reply::Always,
        "no" => Reply::No,
        lasts => Reply::For(duration(lasts, "once, always, no")?),
    };
    act(visit, Action::Answer { id, reply }).await
}

#[derive(Deserialize)]
pub(crate) struct HaltForm {
    halted: bool,
    /// A run's id, `all` for the halt of all runs, or `every` to lift every halt.
    run: String,
}

pub(crate) async fn halt(visit: Visit, Form(HaltForm { halted, run }): Form<HaltForm>) -> Answer {
    let selection = match run.as_str() {
        "all" => Selection::AllOnly,
        "every" => Selection::All,
        _ => Selection::Run(run),
    };
    act(visit, Action::Halt { halted, selection }).await
}

pub(crate) async fn kill(visit: Visit, Path(run): Path<String>) -> Answer {
    act(visit, Action::Kill { run }).await
}

#[derive(Deserialize)]
pub(crate) struct AllowForm {
    rule: String,
    #[serde(default)]
    private: bool,
    /// `run`, `always`, or a time.
    lasts: String,
}

pub(crate) async fn allow(visit: Visit, Path(run): Path<String>, Form(form): Form<AllowForm>) -> Answer {
    let (list, mut warnings) = (if form.private { List::AllowPrivate } else { List::Allow }, Vec::new());
    let rule =
        Rule::parse(&form.rule, list, &mut warnings).map_err(|why| ErrorPage::of(StatusCode::BAD_REQUEST, why))?;
    blocking(move || {
        let grant = |lasts| Action::Change {
            run: run.clone(),
            request: Request::Grant { list, rule: rule.to_string(), lasts },
        };
        let mut changed = match form.lasts.as_str() {
            "always" => allow_always(&visit, &run, list, &rule),
            "run" => visit.source.act(grant(None)),
            lasts => visit.source.act(grant(Some(duration(lasts, "run, always")?))),
        }?;
        changed.notes.extend(warnings.iter().map(ToString::to_string));
        respond(changed)
    })
    .await
}

fn allow_always(visit: &Visit, run: &str, list: List, rule: &Rule) -> Result<Changed, ErrorPage> {
    visit.may_edit_files()?;
    let view = visit.source.view(run)?;
    if view.listed.is_live && view.status.is_none() {
        return Err(ErrorPage::refused(
            "the run does not answer, so its policy's file is not known\n    hint: try again",
        ));
    }
    if !view.listed.folder.is_dir() {
        return Err(ErrorPage::refused(
            "the run's folder is gone, so it has no policy to edit\n    hint: use the rule editor",
        ));
    }
    remote::add_rule(&visit.places_of(&view), view.named.as_deref(), list, rule).map_err(ErrorPage::refused)
}

#[derive(Deserialize)]
pub(crate) struct WithdrawForm {
    list: List,
    rule: String,
    approval: Option<String>,
}

pub(crate) async fn withdraw(visit: Visit, Path(run): Path<String>, Form(form): Form<WithdrawForm>) -> Answer {
    let request =
        form.approval.map_or(Request::Withdraw { list: form.list, rule: form.rule }, |id| Request::EndApproval { id });
    act(visit, Action::Change { run, request }).await
}

pub(crate) async fn download_evidence(visit: Visit, Path(run): Path<String>) -> Answer {
    blocking(move || {
        let id = visit.source.view(&run)?.listed.id.clone();
        download(visit.source.evidence(&id)?, "application/zip", &format!("doorward-{id}.zip"))
            .map_err(ErrorPage::internal)
    })
    .await
}
