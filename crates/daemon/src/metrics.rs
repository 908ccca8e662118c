//! Prometheus metrics. Every label's value is one of a few fixed words, never a host or a run's name.

use std::sync::{Arc, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use record::{Event, Flows};

pub(crate) type By<const N: usize, M = Counter> = Family<[(&'static str, &'static str); N], M>;

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub decisions: By<3>,
    pub bytes: By<1>,
    pub pushes: By<1>,
    pub calls: By<2>,
    pub model_calls: By<1>,
    pub model_tokens: By<1>,
    pub model_cost: Counter<f64>,
}

impl Metrics {
    /// For one chain.
    pub(crate) fn watcher(&self) -> enforce::Watcher {
        let Self { decisions, bytes, model_calls, model_tokens, model_cost, .. } = self.clone();
        let [sent, received] = ["sent", "received"].map(|way| bytes.get_or_create_owned(&[("direction", way)]));
        let flows = Mutex::new(Flows::default());
        Arc::new(move |event| {
            let (kind, decided) = match event {
                Event::Connect { decided, .. } => ("connect", decided),
                Event::Request { decided, .. } => ("request", decided),
                Event::Traffic { of, .. } | Event::Close { of, .. } => {
                    let mut flows = sandbox::lock(&flows);
                    matches!(event, Event::Traffic { .. }).then(|| flows.open(*of, ()));
                    flows.add(event).map(|flow| (sent.inc_by(flow.sent), received.inc_by(flow.received)));
                    return;
                }
                Event::Model(call) => {
                    let outcome = match call.error_status {
                        Some(_) => "failed",
                        None if call.cost_usd.is_none() => "unpriced",
                        None if call.estimated => "estimated",
                        None => "counted",
                    };
                    model_calls.get_or_create(&[("outcome", outcome)]).inc();
                    model_tokens.get_or_create(&[("direction", "input")]).inc_by(call.input_tokens);
                    model_tokens.get_or_create(&[("direction", "output")]).inc_by(call.output_tokens);
                    model_cost.inc_by(call.cost_usd.unwrap_or_default());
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
