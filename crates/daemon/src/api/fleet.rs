//! What concerns many runs at once: halts, the kill switch, revocations, and the page that Prometheus reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use config::{Catalogue, HaltChange, Halts, RegistryLookup};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::json;

use super::handler::{Answer, NodeState, no_such_run, ok, parse, with_store};
use crate::entry::{ANONYMOUS, RunEntry, with_chains};
use crate::failure::Failure;
use crate::log;
use crate::metrics::{By, Metrics};
use crate::node::Node;
use crate::tables::Phase;

const SELECTORS: &str = r#"{"all": true}, {"run": "NAME"} or {"labels": {"KEY": "VALUE"}}"#;
/// The doors are closed before that. Only the seals may come later.
const SEAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    All(bool),
    Run(String),
    Labels(BTreeMap<String, String>),
}

impl Selector {
    async fn read(body: Body) -> Result<Self, Failure> {
        let fields: serde_json::Map<String, serde_json::Value> = parse(body, SELECTORS).await?;
        match serde_json::from_value(fields.into()) {
            Ok(Self::All(true)) => Ok(Self::All(true)),
            Ok(Self::Run(name)) if !name.is_empty() => Ok(Self::Run(name)),
            Ok(Self::Labels(labels)) if !labels.is_empty() => Ok(Self::Labels(labels)),
            _ => Err(Failure::bad(format!("the body does not say which runs\n    hint: send one of {SELECTORS}"))),
        }
    }

    /// As the database has them now, which may be ahead of this node.
    fn chosen(&self, node: &Node) -> Result<Vec<Arc<RunEntry>>, Failure> {
        node.adopt_stored()?;
        // A name goes before an id.
        let is_a_name = matches!(self, Self::Run(wanted) if node.entry_named(wanted).is_some());
        let is_chosen = |entry: &Arc<RunEntry>| {
            let row = entry.row();
            row.phase != Phase::Deleted
                && match self {
                    Self::All(_) => true,
                    Self::Run(wanted) => row.name == *wanted || !is_a_name && row.id == *wanted,
                    Self::Labels(wanted) => Halts::selects(wanted, &node.settings().labels(&row.spec.labels)),
                }
        };
        Ok(node.entries().into_iter().filter(is_chosen).collect())
    }
}

fn done(entries: &[Arc<RunEntry>], notes: Vec<String>, lagging: Vec<String>) -> Answer {
    let names = std::collections::BTreeSet::from_iter(entries.iter().map(|entry| entry.row().name.clone()));
    Ok(ok(json!({ "runs": names, "notes": notes, "lagging": lagging })))
}

pub(super) async fn health(State(node): NodeState) -> Answer {
    node.unready().map_or_else(|| Ok(ok(json!({ "ready": true }))), |why| Err(Failure::unavailable(why)))
}

pub(super) async fn halt(State(node): NodeState, body: Body) -> Answer {
    let selector = Selector::read(body).await?;
    with_store(node, true, move || {
        let mut halts = Halts::default();
        match &selector {
            Selector::All(_) => halts.all = true,
            Selector::Run(name) => drop(halts.runs.insert(name.clone())),
            Selector::Labels(labels) => drop(halts.labels.insert(labels.clone())),
        }
        let revision = node.add_halts(halts)?;
        log::info("halt", json!(selector));
        let chosen = selector.chosen(node)?;
        let note = chosen.is_empty().then(|| "no run fits now; the halt binds those that are pushed later".into());
        done(&chosen, note.into_iter().collect(), node.await_nodes(revision)?)
    })
    .await
}

pub(super) async fn resume(State(node): NodeState, body: Body) -> Answer {
    let selector = Selector::read(body).await?;
    with_store(node, true, move || {
        let chosen = selector.chosen(node)?;
        let revision = node.share_halts(|halts| match &selector {
            Selector::All(_) => HaltChange::Clear.apply(halts),
            Selector::Run(wanted) => {
                let is_its = |name: &String| {
                    chosen.iter().map(|entry| entry.row()).any(|row| [&row.name, &row.id].contains(&name))
                };
                halts.runs.retain(|name| name != wanted && !is_its(name));
            }
            Selector::Labels(labels) => drop(halts.labels.remove(labels)),
        })?;
        log::info("resume", json!(selector));
        let states = chosen.iter().map(|entry| (entry.row().name.clone(), node.state_of(entry).word()));
        let closed = states.filter(|(_, state)| ["halted", "killed", "expired"].contains(state));
        let notes = closed.map(|(name, state)| format!("{name} is still {state}")).collect();
        done(&chosen, notes, node.await_nodes(revision)?)
    })
    .await
}

pub(super) async fn kill(State(node): NodeState, body: Body) -> Answer {
    let selector = Selector::read(body).await?;
    with_store(node, true, move || {
        let chosen = selector.chosen(node)?;
        if let (Selector::Run(name), []) = (&selector, &chosen[..]) {
            return Err(no_such_run(name));
        }
        let (own, stored): (Vec<_>, Vec<_>) = chosen.iter().cloned().partition(|entry| entry.is_own);
        // Clients without credentials have no run that could be deleted, so a kill halts them.
        let halted = own.first().map(|_| node.add_halts(Halts { runs: [ANONYMOUS.into()].into(), ..Halts::default() }));
        let mut lagging = node.kill(&stored, "`POST /v1/kill`")?;
        let halted = halted.transpose()?;
        if let Some(revision) = halted.filter(|_| lagging.is_empty()) {
            lagging = node.await_nodes(revision)?;
        }
        log::warn("kill", json!(selector));
        let deadline = Instant::now() + SEAL_TIMEOUT;
        for entry in stored.iter().take_while(|_| Instant::now() < deadline) {
            node.await_seal(&entry.row().id, deadline.saturating_duration_since(Instant::now()))?;
        }
        let note = halted
            .map(|_| r#"clients without credentials are halted, until `/v1/resume` gets {"run": "anonymous"}"#.into());
        done(&chosen, note.into_iter().collect(), lagging)
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    bundle: String,
}

pub(super) async fn revoke(State(node): NodeState, body: Body) -> Answer {
    set_revoked(node, body, true).await
}

pub(super) async fn restore(State(node): NodeState, body: Body) -> Answer {
    set_revoked(node, body, false).await
}

async fn set_revoked(node: &'static Node, body: Body, revoked: bool) -> Answer {
    let bundle = parse::<Named>(body, r#"{"bundle": "NAME"}"#).await?.bundle.trim().to_lowercase();
    with_store(node, true, move || {
        let revision = match revoked {
            true => node.add_halts(Halts { revoked: [bundle.clone()].into(), ..Halts::default() })?,
            false => node.share_halts(|halts| _ = halts.revoked.remove(&bundle))?,
        };
        node.reconcile(&node.entries(), true);
        log::info(if revoked { "revoke" } else { "restore" }, json!({ "bundle": bundle }));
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
        registry.register("bytes", "Bytes of the connections that have closed", bytes);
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
