//! Prometheus metrics. Every label's value is one of a few fixed words, never a host or a run's name.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use record::Event;

pub(crate) type By<const N: usize, M = Counter> = Family<[(&'static str, &'static str); N], M>;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub decisions: By<3>,
    pub bytes: By<1>,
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
