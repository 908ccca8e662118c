//! The questions that wait for a person, on any node.

use axum::body::Body;
use axum::extract::{Path, State};
use enforce::Reply;
use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{Answer, NodeState, no_such_run, ok, parse, with_store};
use crate::entry::ANONYMOUS;
use crate::failure::Failure;
use crate::tables::{Decision, SharedQuestion};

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

pub(super) async fn all(State(node): NodeState) -> Answer {
    Ok(ok(Vec::from_iter(node.questions().into_iter().map(shown))))
}

pub(super) async fn of_run(State(node): NodeState, Path(name): Path<String>) -> Answer {
    with_store(node, false, move || {
        if name != ANONYMOUS && node.store.named(&name)?.is_none() {
            return Err(no_such_run(&name));
        }
        Ok(ok(Vec::from_iter(node.questions().into_iter().filter(|asked| asked.name == name).map(shown))))
    })
    .await
}

pub(super) async fn answer(State(node): NodeState, Path(id): Path<String>, body: Body) -> Answer {
    let AnswerBody { answer, lasts, by } = parse(body, SHAPE).await?;
    let reply = Reply::parse(&answer, lasts.as_deref())
        .map_err(|why| Failure::bad(format!("that is no answer: {why}\n    hint: send {SHAPE}")))?;
    let given = Decision {
        reply,
        by: by.map_or("the token's holder".into(), |by| by.chars().take(200).collect()),
        via: "routes".into(),
    };
    with_store(node, false, move || node.answer(&id, &given).map(|()| ok(json!({ "id": id, "answer": answer })))).await
}
