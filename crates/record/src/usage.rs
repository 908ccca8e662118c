//! What runs have spent on models and how many bytes they have moved, in sums by some key.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Event, Flows, LineKeys, ParsedLine, Spent};

type Labels = Arc<BTreeMap<String, String>>;

#[derive(Clone, PartialEq)]
pub enum Grouping {
    Model,
    Host,
    Run,
    Day,
    Label(String),
}

#[derive(Debug, thiserror::Error)]
#[error("write model, host, run, day or label:KEY, such as label:team")]
pub struct UnknownGrouping;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Sums {
    #[serde(flatten)]
    pub spent: Spent,
    /// In bytes.
    pub sent: u64,
    pub received: u64,
}

/// A call to a model, some bytes, or the sum of several that are alike.
#[derive(Clone, Default)]
pub struct Use {
    /// In RFC 3339, or the start of that.
    pub time: String,
    /// Its id, or the name of a daemon's run.
    pub run: String,
    pub host: String,
    /// Bytes belong to no model.
    pub model: Option<String>,
    pub labels: Labels,
    pub sums: Sums,
}

/// Finds the uses in one record. It can be stored, and go on later.
#[derive(Default, Serialize, Deserialize)]
pub struct UseReader {
    pub run: String,
    /// The daemon that wrote the record, if one did.
    pub node: Option<String>,
    /// By child run, and under no text the run's own.
    labels: BTreeMap<String, Labels>,
    /// With the host of each connection.
    flows: Flows<String>,
}

#[derive(Serialize)]
pub struct Group {
    pub key: String,
    #[serde(flatten)]
    pub sums: Sums,
}

/// As `usage --json` prints it.
#[derive(Serialize)]
pub struct Usage {
    #[serde(flatten)]
    pub total: Sums,
    /// Days in their order, and anything else with the dearest first.
    pub groups: Vec<Group>,
    pub prices_as_of: &'static str,
}

/// Adds uses up.
pub struct Totals {
    by: Grouping,
    total: Sums,
    groups: BTreeMap<String, Sums>,
}

impl FromStr for Grouping {
    type Err = UnknownGrouping;

    fn from_str(text: &str) -> Result<Self, UnknownGrouping> {
        Ok(match (text.trim(), text.trim().strip_prefix("label:")) {
            ("model", _) => Self::Model,
            ("host", _) => Self::Host,
            ("run", _) => Self::Run,
            ("day", _) => Self::Day,
            (_, Some(key)) if !key.is_empty() => Self::Label(key.into()),
            _ => return Err(UnknownGrouping),
        })
    }
}

impl Sums {
    pub fn join(&mut self, more: &Self) {
        self.spent.join(&more.spent);
        (self.sent, self.received) = (self.sent.saturating_add(more.sent), self.received.saturating_add(more.received));
    }
}

impl UseReader {
    /// The run's own, as of the last line.
    pub fn labels(&self) -> Labels {
        self.labels.get("").cloned().unwrap_or_default()
    }

    /// Give it every line, in order.
    pub fn read(&mut self, bytes: &[u8]) -> Option<Use> {
        const KINDS: [&str; 7] = ["connect", "model", "traffic", "close", "run.start", "labels", "child.start"];
        let line = KINDS.contains(&&*LineKeys::of(bytes).kind).then(|| ParsedLine::of(bytes))??;
        let (child, mut sums) = (line.child.unwrap_or_default(), Sums::default());
        let (host, model) = match (self.flows.add(&line.event), line.event) {
            (Some(flow), _) => {
                (sums.sent, sums.received) = (flow.sent, flow.received);
                (flow.owner.unwrap_or_default(), None)
            }
            (_, Event::Model(call)) => {
                sums.spent.add(&call);
                (call.host, Some(call.model))
            }
            (_, event) => {
                self.note(line.seq, line.run, child, event);
                return None;
            }
        };
        let labels = self.labels.get(&child).cloned().unwrap_or_default();
        Some(Use { time: line.time, run: self.run.clone(), host, model, labels, sums })
    }

    fn note(&mut self, seq: u64, id: String, child: String, event: Event) {
        match event {
            Event::RunStart(start) => {
                (self.run, self.node) = (start.name.filter(|_| start.node.is_some()).unwrap_or(id), start.node);
                self.labels.insert(child, start.labels.into());
            }
            Event::Labels { labels } | Event::ChildStart { labels, .. } => _ = self.labels.insert(child, labels.into()),
            Event::Connect { ref decided, .. } if event.opens_connection() => {
                self.flows.open(seq, decided.host.clone())
            }
            _ => {}
        }
    }
}

impl Totals {
    pub fn new(by: Grouping) -> Self {
        Self { by, total: Sums::default(), groups: BTreeMap::new() }
    }

    pub fn add(&mut self, used: &Use) {
        let key = match &self.by {
            Grouping::Model => used.model.clone(),
            Grouping::Host => Some(used.host.clone()),
            Grouping::Run => Some(used.run.clone()),
            Grouping::Day => Some(used.time.chars().take(10).collect()),
            Grouping::Label(key) => Some(used.labels.get(key).cloned().unwrap_or_default()),
        };
        self.total.join(&used.sums);
        key.into_iter().for_each(|key| self.groups.entry(key).or_default().join(&used.sums));
    }

    pub fn finish(self, prices_as_of: &'static str) -> Usage {
        let mut groups = Vec::from_iter(self.groups.into_iter().map(|(key, sums)| Group { key, sums }));
        if self.by != Grouping::Day {
            groups.sort_by(|Group { sums: one, .. }, Group { sums: other, .. }| {
                other.spent.cost_usd.total_cmp(&one.spent.cost_usd).then(other.sent.cmp(&one.sent))
            });
        }
        Usage { total: self.total, groups, prices_as_of }
    }
}
