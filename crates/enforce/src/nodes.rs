//! What a run's limits need when several nodes serve it, or one that restarts. Each node tells the others what the run
//! has done there, and holds a share of its `limits.upload`. The daemon carries both through its database.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use policy::{Origin, Verdict};
use record::{Event, Spent};
use sandbox::lock;
use serde::{Deserialize, Serialize};

use crate::enforcer::Enforcer;
use crate::exchange::Exchange;
use crate::pass::Pass;
use crate::status::CountedRefusal;
use crate::upload_share::{OtherShares, Share, UploadShare};

/// How long a write with a credential waits for news of untrusted content on other nodes.
const NEWS_TIMEOUT: Duration = Duration::from_millis(250);

/// What a run has done on one node.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    pub untrusted_from: Option<String>,
    /// Those that count towards a burst.
    pub refused_at: Vec<SystemTime>,
    pub refusals: Vec<CountedRefusal>,
    #[serde(skip)]
    pub spent: Spent,
}

impl Enforcer {
    /// From now on it sends only what its share covers. `run` is the id of the whole run.
    pub fn share_limits(&self, exchange: Arc<Exchange>, run: &str) {
        self.usage.share.get_or_init(|| Share::new(exchange, run));
    }

    pub(crate) fn tell_other_nodes(&self, is_urgent: bool) {
        self.usage.share.get().inspect(|share| share.exchange.ask(&share.run, is_urgent));
    }

    pub fn node_report(&self) -> NodeReport {
        let (status, scanner) = (self.log.status(), self.generation().scanner());
        NodeReport {
            untrusted_from: self.untrusted_source().map(|source| scanner.masked(source).into()),
            refused_at: lock(&self.shared.recent_refusals).own.iter().copied().collect(),
            refusals: status.refusals,
            spent: status.spent,
        }
    }

    /// `reports` are those of all other nodes, and of this one's earlier starts.
    pub fn hear(&self, reports: &[NodeReport]) {
        if let Some(source) = reports.iter().find_map(|report| report.untrusted_from.clone())
            && self.shared.untrusted_from.set(source.clone()).is_ok()
        {
            let text = format!("in another of its chains, the run received untrusted content from {source}");
            self.log.note(&Event::Notice { text });
        }
        lock(&self.shared.recent_refusals).elsewhere = reports.iter().flat_map(|it| it.refused_at.clone()).collect();
        self.look_for_burst();
    }

    /// What this node should hold. It gives up the rest at once, and gets more only by [`Self::take_share`].
    pub fn plan_share(&self, others: OtherShares, is_ending: bool) -> UploadShare {
        self.usage.share.get().map(|share| share.plan(&self.usage.upload, others, is_ending)).unwrap_or_default()
    }

    /// Call it once the database has `planned`.
    pub fn take_share(&self, planned: UploadShare) {
        self.usage.share.get().inspect(|share| share.raise(&self.usage.upload, planned));
    }

    /// A run could otherwise read on one node and write through another before that has heard of it.
    pub(crate) async fn await_news_of_untrusted(&self, pass: &Pass, method: &http::Method) {
        let Some(share) = self.usage.share.get().filter(|share| share.exchange.has_other_nodes) else { return };
        let generation = self.generation();
        if !method.is_safe()
            && pass.origin == Origin::Untrusted
            && generation.policy.after_untrusted() != Verdict::Allow
            && self.untrusted_source().is_none()
            && generation.policy.lends_to(pass.host(), pass.port(), generation.is_set())
        {
            let (asked, mut done) = (Instant::now(), share.exchange.done.subscribe());
            share.exchange.ask(&share.run, true);
            // A node that has lost its database closes its doors soon.
            let _ = tokio::time::timeout(NEWS_TIMEOUT, done.wait_for(|began| *began >= asked)).await;
        }
    }
}
