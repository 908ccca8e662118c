//! A run's push, status and end, and the questions that wait for a person on any node.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use enforce::Reply;
use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{Answer, Called, NodeState, ok, overlap, parse, receive, with_store};
use crate::access::no_such_run;
use crate::failure::Failure;
use crate::tables::{Phase, SharedQuestion};
use crate::timing::NODE_TIMEOUT;

/// Long enough to be sure that a node which does not seal its chain is dead.
const SEAL_TIMEOUT: Duration = NODE_TIMEOUT.saturating_mul(2);

pub(super) async fn push(State(node): NodeState, caller: Called, Path(name): Path<String>, body: Body) -> Answer {
    let body = receive(body).await;
    with_store(node, false, move || {
        let pushed = node.push(&caller, &name, body.as_deref().map_err(Failure::clone));
        let reason = pushed.as_ref().map_or("refused", |pushed| pushed.reason);
        node.metrics.pushes.get_or_create(&[("reason", reason)]).inc();
        pushed.map(ok)
    })
    .await
}

pub(super) async fn status(State(node): NodeState, caller: Called, Path(name): Path<String>) -> Answer {
    with_store(node, false, move || Ok(ok(node.status_of(&*node.run_named(&caller, &name)?)?))).await
}

pub(super) async fn rotate_token(
    State(node): NodeState,
    caller: Called,
    Path(name): Path<String>,
    body: Body,
) -> Answer {
    let overlap = overlap(body).await?;
    with_store(node, false, move || Ok(ok(node.rotate_token(&caller, &name, overlap)?))).await
}

pub(super) async fn delete(State(node): NodeState, caller: Called, Path(name): Path<String>) -> Answer {
    with_store(node, false, move || {
        let entry =
            Some(node.run_named(&caller, &name)?).filter(|entry| !entry.is_own).ok_or_else(|| no_such_run(&name))?;
        node.check_may_delete(&caller, &entry.row())?;
        let id = entry.row().id.clone();
        let lagging = node.end(&[entry], Phase::Deleted, "it was deleted")?;
        node.note(caller.did("delete", &name));
        let seal = node.await_seal(&id, SEAL_TIMEOUT)?;
        let status = if seal.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok((status, ok(json!({ "run": id, "name": name, "seal": seal, "lagging": lagging }))).into_response())
    })
    .await
}

const SHAPE: &str =
    r#"{"answer": "approve"} or {"answer": "reject"}, with any "by", and for an approval any "for": "10m""#;

/// As an approval webhook answers.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AnswerBody {
    answer: String,
    #[serde(rename = "for")]
    lasts: Option<String>,
    by: Option<String>,
}

fn shown(SharedQuestion { part_of, name, pending }: SharedQuestion) -> Value {
    let mut shown = json!(pending);
    (shown["chain"], shown["run"], shown["name"]) = (pending.run.into(), part_of.into(), name.into());
    shown
}

pub(super) async fn questions(State(node): NodeState, caller: Called) -> Answer {
    Ok(ok(Vec::from_iter(node.questions_for(&caller).into_iter().map(shown))))
}

pub(super) async fn questions_of_run(State(node): NodeState, caller: Called, Path(name): Path<String>) -> Answer {
    with_store(node, false, move || {
        node.run_named(&caller, &name)?;
        Ok(ok(Vec::from_iter(node.questions_for(&caller).into_iter().filter(|asked| asked.name == name).map(shown))))
    })
    .await
}

pub(super) async fn answer(State(node): NodeState, caller: Called, Path(id): Path<String>, body: Body) -> Answer {
    let AnswerBody { answer, lasts, by } = parse(body, SHAPE).await?;
    let reply = Reply::parse(&answer, lasts.as_deref())
        .map_err(|why| Failure::bad(format!("that is no answer: {why}\n    hint: send {SHAPE}")))?;
    let by = by.map(|by| by.chars().take(200).collect());
    let answered = move || node.answer_as(&caller, &id, reply, by).map(|_| ok(json!({ "id": id, "answer": answer })));
    with_store(node, false, answered).await
}
