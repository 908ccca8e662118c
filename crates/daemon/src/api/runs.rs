//! A run's push, status and end.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use super::handler::{Answer, NodeState, no_such_run, ok, receive, with_store};
use crate::entry::ANONYMOUS;
use crate::failure::Failure;
use crate::tables::Phase;
use crate::timing::NODE_TIMEOUT;

/// Long enough to be sure that a node which does not seal its chain is dead.
const SEAL_TIMEOUT: Duration = NODE_TIMEOUT.saturating_mul(2);

pub(super) async fn push(State(node): NodeState, Path(name): Path<String>, body: Body) -> Answer {
    let body = receive(body).await;
    with_store(node, false, move || {
        let pushed = node.push(&name, body.as_deref().map_err(Failure::clone));
        node.metrics
            .pushes
            .get_or_create(&[("reason", pushed.as_ref().map_or("refused", |pushed| pushed.reason))])
            .inc();
        pushed.map(ok)
    })
    .await
}

pub(super) async fn status(State(node): NodeState, Path(name): Path<String>) -> Answer {
    with_store(node, false, move || {
        let stored = || node.store.named(&name).map(|row| row.map(|row| node.adopt(row)));
        let entry = if name == ANONYMOUS { node.own.clone() } else { stored()?.ok_or_else(|| no_such_run(&name))? };
        Ok(ok(node.status_of(&entry)?))
    })
    .await
}

pub(super) async fn delete(State(node): NodeState, Path(name): Path<String>) -> Answer {
    with_store(node, false, move || {
        let row = node.store.named(&name)?.ok_or_else(|| no_such_run(&name))?;
        let id = row.id.clone();
        let lagging = node.end(&[node.adopt(row)], Phase::Deleted, "it was deleted")?;
        let seal = node.await_seal(&id, SEAL_TIMEOUT)?;
        let status = if seal.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        Ok((status, ok(json!({ "run": id, "name": name, "seal": seal, "lagging": lagging }))).into_response())
    })
    .await
}
