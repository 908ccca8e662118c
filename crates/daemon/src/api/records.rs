//! What the records say: one run's whole, all runs' lines, and their sums.

use axum::extract::{Path, RawQuery, State};
use console::download;
use record::units::parse_time;
use record::usage::Grouping;
use serde_json::json;

use super::handler::{Answer, Called, NodeState, blocking, ok, with_store};
use crate::failure::Failure;
use crate::tables::{Labels, UsageFilter};

/// Each may read and write a whole record.
static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
const DEFAULT_LIMIT: u64 = 1000;
const MAX_LIMIT: u64 = 10_000;

pub(super) async fn record(State(node): NodeState, caller: Called, Path(name): Path<String>) -> Answer {
    let turn = TURNS.acquire().await;
    blocking(move || {
        let (_turn, (id, file)) = (turn, node.record(&caller, &name)?);
        Ok(download(file, "application/jsonl", &format!("doorward-{id}.jsonl"))?)
    })
    .await
}

pub(super) async fn evidence(State(node): NodeState, caller: Called, Path(name): Path<String>) -> Answer {
    let turn = TURNS.acquire().await;
    blocking(move || {
        let (_turn, (id, file)) = (turn, node.evidence(&caller, &name)?);
        Ok(download(file, "application/zip", &format!("doorward-{id}.zip"))?)
    })
    .await
}

/// Gives `take` each parameter. It returns false for a name that it does not know.
fn read_query(
    RawQuery(query): RawQuery,
    known: &str,
    mut take: impl FnMut(&str, &str) -> Result<bool, Box<dyn std::error::Error>>,
) -> Result<(), Failure> {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).try_for_each(|(name, value)| {
        match take(&name, &value) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Failure::bad(format!("there is no parameter `{name:.40}`\n    hint: it takes {known}"))),
            Err(why) => Err(Failure::bad(format!("`{name}` does not read: {why}"))),
        }
    })
}

pub(super) async fn events(State(node): NodeState, caller: Called, query: RawQuery) -> Answer {
    let (mut after, mut limit) = (0, DEFAULT_LIMIT);
    read_query(query, "`after` and `limit`", |name, value| {
        match name {
            "after" if value.is_empty() => {}
            "after" => after = value.parse().map_err(|_| "give the `next` of an earlier answer")?,
            "limit" => {
                limit = value
                    .parse()
                    .ok()
                    .filter(|it| (1..=MAX_LIMIT).contains(it))
                    .ok_or("write a number from 1 to 10000")?
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    with_store(node, false, move || {
        let (events, next) = node.events(&caller, after, limit)?;
        Ok(ok(json!({ "events": events, "next": next.to_string() })))
    })
    .await
}

pub(super) async fn usage(State(node): NodeState, caller: Called, query: RawQuery) -> Answer {
    let (mut by, mut filter, mut labels) = (Grouping::Model, UsageFilter::default(), Labels::new());
    read_query(query, "`by`, `since`, `until`, `run`, `host` and `label`", |name, value| {
        match name {
            "by" => by = value.parse()?,
            "since" => filter.since = Some(parse_time(value)?),
            "until" => filter.until = Some(parse_time(value)?),
            "run" => filter.name = Some(value.into()),
            "host" => filter.host = Some(policy::Host::parse(value)?.to_string()),
            "label" => labels.extend([value
                .split_once('=')
                .map(|(key, value)| (key.into(), value.into()))
                .ok_or("write KEY=VALUE")?]),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    with_store(node, false, move || {
        let (usage, uncounted) = node.usage(&caller, by, &filter, &labels)?;
        let mut answer = json!(usage);
        answer["uncounted_lines"] = uncounted.into();
        Ok(ok(answer))
    })
    .await
}
