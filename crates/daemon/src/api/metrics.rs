//! The page that Prometheus reads.

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::entry::with_chains;
use crate::metrics::{By, Metrics};
use crate::node::Node;

impl Node {
    /// In the OpenMetrics format.
    pub(crate) fn metrics_text(&self) -> String {
        let (mut registry, Metrics { decisions, bytes, pushes, calls }) =
            (Registry::with_prefix("doorward"), self.metrics.clone());
        registry.register("decisions", "Connections and requests that were judged", decisions);
        registry.register("bytes", "Bytes of the connections that have closed", bytes);
        registry.register("pushes", "Pushes, by what came of them", pushes);
        registry.register("api_calls", "Calls to the routes", calls);

        let (entries, runs) = (self.entries(), By::<1, Gauge>::default());
        for state in crate::status::STATES {
            runs.get_or_create(&[("state", state.word())]).set(0);
        }
        for entry in entries.iter().filter(|entry| !entry.is_own) {
            runs.get_or_create(&[("state", self.state_of(entry).word())]).inc();
        }
        registry.register("runs", "Runs, by their state", runs);
        let chains = || with_chains(&entries).map(|(_, chain)| &chain.controller.enforcer);
        for (name, help, value) in [
            (
                "connections",
                "Connections that are open",
                chains().map(|enforcer| u64::from(enforcer.open_connections())).sum(),
            ),
            ("seats", "How many clients the descriptors leave room for", self.max_clients() as u64),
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
