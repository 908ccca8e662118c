//! What concerns many runs at once: halts, the kill switch, revocations, and the page that Prometheus reads.

use axum::body::Body;
use axum::extract::State;
use config::{Catalogue, Halts, RegistryLookup};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::json;

use super::handler::{Answer, Called, NodeState, ok, parse, with_store};
use crate::entry::with_chains;
use crate::failure::Failure;
use crate::log;
use crate::metrics::{By, Metrics};
use crate::names::check_labels;
use crate::node::Node;
use crate::selection::Selector;

async fn selector(body: Body) -> Result<Selector, Failure> {
    const SELECTORS: &str = r#"{"all": true}, {"run": "NAME"} or {"labels": {"KEY": "VALUE"}}"#;
    match serde_json::from_value(parse(body, SELECTORS).await?) {
        Ok(Selector::All(true)) => Ok(Selector::All(true)),
        Ok(Selector::Run(name)) if !name.is_empty() => Ok(Selector::Run(name)),
        Ok(Selector::Labels(labels)) if !labels.is_empty() => check_labels(&labels).map(|()| Selector::Labels(labels)),
        _ => Err(Failure::bad(format!("the body does not say which runs\n    hint: send one of {SELECTORS}"))),
    }
}

pub(super) async fn health(State(node): NodeState) -> Answer {
    node.unready().map_or_else(|| Ok(ok(json!({ "ready": true }))), |why| Err(Failure::unavailable(why)))
}

pub(super) async fn halt(State(node): NodeState, caller: Called, body: Body) -> Answer {
    let selector = selector(body).await?;
    with_store(node, true, move || node.halt(&caller, &selector).map(ok)).await
}

pub(super) async fn resume(State(node): NodeState, caller: Called, body: Body) -> Answer {
    let selector = selector(body).await?;
    with_store(node, true, move || node.resume(&caller, &selector).map(ok)).await
}

pub(super) async fn kill(State(node): NodeState, caller: Called, body: Body) -> Answer {
    let selector = selector(body).await?;
    with_store(node, true, move || node.kill_selected(&caller, &selector, "`POST /v1/kill`").map(ok)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    bundle: String,
}

pub(super) async fn revoke(State(node): NodeState, caller: Called, body: Body) -> Answer {
    set_revoked(node, caller, body, true).await
}

pub(super) async fn restore(State(node): NodeState, caller: Called, body: Body) -> Answer {
    set_revoked(node, caller, body, false).await
}

async fn set_revoked(node: &'static Node, caller: Called, body: Body, revoked: bool) -> Answer {
    let bundle = parse::<Named>(body, r#"{"bundle": "NAME"}"#).await?.bundle.trim().to_lowercase();
    with_store(node, true, move || {
        let action = if revoked { "revoke" } else { "restore" };
        // A revocation holds on this node even if it cannot be stored.
        let revision = match revoked {
            true => node.add_halts(Halts { revoked: [bundle.clone()].into(), ..Halts::default() }),
            false => Ok(node.share_halts(|halts| _ = halts.revoked.remove(&bundle))?),
        };
        node.note(caller.did(action, &bundle));
        let revision = revision?;
        node.reconcile(&node.entries(), true);
        log::info(action, json!({ "bundle": bundle }));
        let is_known = node.settings().defines(&bundle)
            || Catalogue::new(&node.places, RegistryLookup::None).names().contains(&bundle);
        let notes = Vec::from_iter((!is_known).then_some("this node knows no bundle of that name; check its spelling"));
        Ok(ok(json!({ "bundle": bundle, "notes": notes, "lagging": node.await_nodes(revision)? })))
    })
    .await
}

impl Node {
    /// In the OpenMetrics format.
    pub(crate) fn metrics_text(&self) -> String {
        let (mut registry, Metrics { decisions, bytes, pushes, calls, model_calls, model_tokens, model_cost }) =
            (Registry::with_prefix("doorward"), self.metrics.clone());
        registry.register("decisions", "Connections and requests that were judged", decisions);
        registry.register("bytes", "Bytes to and from hosts", bytes);
        registry.register("pushes", "Pushes, by what came of them", pushes);
        registry.register("api_calls", "Calls to the routes", calls);
        registry.register("model_calls", "Calls to models that have ended", model_calls);
        registry.register("model_tokens", "Their tokens", model_tokens);
        registry.register("model_cost_usd", "What they cost, in dollars", model_cost);

        let (entries, runs) = (self.entries(), By::<1, Gauge>::default());
        for state in crate::status::STATES {
            runs.get_or_create(&[("state", state.word())]).set(0);
        }
        for entry in entries.iter().filter(|entry| !entry.is_own) {
            runs.get_or_create(&[("state", self.state_of(entry).word())]).inc();
        }
        registry.register("runs", "Runs, by their state", runs);
        let chains = || with_chains(&entries).map(|(_, chain)| &chain.controller.enforcer);
        let connections = chains().map(|enforcer| u64::from(enforcer.open_connections())).sum();
        let questions = chains().map(|enforcer| enforcer.questions().len() as u64).sum();
        for (name, help, value) in [
            ("connections", "Connections that are open", connections),
            ("seats", "How many clients the descriptors leave room for", self.max_clients() as u64),
            ("approvals", "Questions that wait on this node", questions),
            ("unshipped_lines", "Lines that the shared database does not have yet", self.unshipped()),
            ("ready", "1 unless the node drains or has lost its database", self.unready().is_none().into()),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(value as i64);
            registry.register(name, help, gauge);
        }
        let mut text = String::new();
        // Writing to a string does not fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
