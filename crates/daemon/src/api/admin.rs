//! The tokens of the routes, and the rotation of the fleet's keys.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use control::Moment;
use serde::Deserialize;
use serde_json::json;

use super::handler::{Answer, Called, NodeState, duration, ok, overlap, parse, with_store};
use crate::tables::{Labels, Role};
use crate::tokens::{self, NewToken};

/// Longer than most runs last.
const DEFAULT_OVERLAP: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenBody {
    name: String,
    role: Role,
    #[serde(default)]
    labels: Labels,
    expires: Option<String>,
}

pub(super) async fn list_tokens(State(node): NodeState) -> Answer {
    with_store(node, false, move || Ok(ok(node.store.pool.tokens()?))).await
}

pub(super) async fn create_token(State(node): NodeState, caller: Called, body: Body) -> Answer {
    const SHAPE: &str = r#"{"name": "NAME", "role": "viewer"}, with any "labels" and "expires": "30d""#;
    let TokenBody { name, role, labels, expires } = parse(body, SHAPE).await?;
    let new = NewToken { name, role, labels, lasts: expires.map(|text| duration("expires", &text)).transpose()? };
    with_store(node, false, move || {
        let (token, secret) = tokens::create(&node.store.pool, &caller, new)?;
        // If that fails, the line waits for the next round, and the token must not be lost over it.
        let (_, mut answer) = (node.record_waiting_lines(), json!(token));
        answer["token"] = secret.into();
        Ok(ok(answer))
    })
    .await
}

pub(super) async fn revoke_token(State(node): NodeState, caller: Called, Path(name): Path<String>) -> Answer {
    with_store(node, true, move || {
        tokens::revoke(&node.store.pool, &caller, &name)?;
        Ok(node.record_waiting_lines().map(|()| ok(json!({ "name": name })))?)
    })
    .await
}

pub(super) async fn rotate_authority(State(node): NodeState, caller: Called, body: Body) -> Answer {
    let overlap = overlap(body).await?.unwrap_or(DEFAULT_OVERLAP);
    with_store(node, false, move || {
        let (signs_from, lagging) = node.rotate_authority(&caller, overlap)?;
        Ok(ok(
            json!({ "trust_bundle": node.keys().certificates, "signs_from": signs_from.shown(), "lagging": lagging }),
        ))
    })
    .await
}

pub(super) async fn rotate_signing_key(State(node): NodeState, caller: Called) -> Answer {
    with_store(node, false, move || {
        let (lagging, keys) = (node.rotate_signing_key(&caller)?, node.keys());
        Ok(ok(json!({ "key": keys.current().public(), "keys": keys.public(), "lagging": lagging })))
    })
    .await
}
