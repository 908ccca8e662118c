//! Prometheus metrics. Every label's value is one of a few fixed words, never a host or a run's name.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use record::Event;

use crate::node::{Node, with_chains};

type By<const N: usize, M = Counter> = Family<[(&'static str, &'static str); N], M>;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    decisions: By<3>,
    bytes: By<1>,
    pub pushes: By<1>,
    pub calls: By<2>,
}

impl Metrics {
    pub(crate) fn watcher(&self) -> enforce::Watcher {
        let Self { decisions, bytes, .. } = self.clone();
        let [sent, received] = ["sent", "received"].map(|way| bytes.get_or_create_owned(&[("direction", way)]));
        Arc::new(move |event| {
            let (kind, decided) = match event {
                Event::Connect { decided, .. } => ("connect", decided),
                Event::Request { decided, .. } => ("request", decided),
                Event::Close { sent: out, received: back, .. } => {
                    sent.inc_by(*out);
                    received.inc_by(*back);
                    return;
                }
                _ => return,
            };
            let verdict = match (decided.enforced, decided.reason) {
                (false, _) => "dry-run",
                (true, Some(_)) => "deny",
                (true, None) => "allow",
            };
            let reason = decided.reason.map_or("none", |reason| reason.word());
            decisions.get_or_create(&[("kind", kind), ("verdict", verdict), ("reason", reason)]).inc();
        })
    }
}

impl Node {
    /// In the OpenMetrics format.
    pub(crate) fn metrics_text(&self) -> String {
        let (mut registry, Metrics { decisions, bytes, pushes, calls }) =
            (Registry::with_prefix("doorward"), self.metrics.clone());
        registry.register("decisions", "Connections and requests that were judged", decisions);
        registry.register("bytes", "Bytes of the connections that have closed", bytes);
        registry.register("pushes", "Pushes, by what came of them", pushes);
        registry.register("api_calls", "Calls to the routes", calls);

        let (slots, runs) = (self.slots(), By::<1, Gauge>::default());
        for state in crate::status::STATES {
            runs.get_or_create(&[("state", state.word())]).set(0);
        }
        for slot in slots.iter().filter(|slot| !slot.is_own) {
            runs.get_or_create(&[("state", self.state_of(slot).word())]).inc();
        }
        registry.register("runs", "Runs, by their state", runs);
        let chains = || with_chains(&slots).map(|(_, chain)| &chain.controller.enforcer);
        for (name, help, value) in [
            (
                "connections",
                "Connections that are open",
                chains().map(|enforcer| u64::from(enforcer.open_connections())).sum(),
            ),
            ("seats", "How many clients the descriptors leave room for", self.seats() as u64),
            (
                "approvals",
                "Questions that wait on this node",
                chains().map(|enforcer| enforcer.questions().len() as u64).sum(),
            ),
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
