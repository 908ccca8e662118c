//! A client of the daemon: a warden and one chain of a record, with no command and no thread of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use policy::{Mistake, Reason, Step};
use record::{ChainHead, Event, Key, Totals};
use serde_json::{Value, json};
use settings::Reach;

use crate::{Approved, Generation, Ledger, Pending, Proxies, Recorder, Reply, Warden, Watcher, lock};

pub struct Served {
    pub warden: Arc<Warden>,
    pub recorder: Recorder,
}

/// What a chain begins with.
pub struct Opening<'a> {
    pub id: &'a str,
    pub name: &'a str,
    /// The run's id, if its record can have further chains.
    pub part_of: Option<&'a str>,
    pub node: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub key: Arc<Key>,
    pub proxies: Proxies,
    pub watcher: Watcher,
}

impl Served {
    pub fn begin(opening: Opening<'_>, first: Generation, reach: &Reach) -> Result<Self, Mistake> {
        let Opening { id, name, part_of, node, labels, key, proxies, watcher } = opening;
        let labels = &first.scanner().masked_labels(labels);
        let start = Event::ChainStart {
            format: record::FORMAT,
            doorward: env!("CARGO_PKG_VERSION"),
            name,
            part_of,
            node,
            command: &["doorward", "serve"],
            rung: "external",
            state: crate::Standing::Enforced.state(first.policy.mode() == policy::Mode::DryRun),
            planned: json!({}),
            achieved: json!({}),
            labels,
        };
        let status = json!({
            "run": id, "name": name, "started": record::now(), "command": ["doorward", "serve"], "labels": labels,
            "rung": "external",
        });
        let recorder = Recorder::begin_as(reach, &first.policy, (id.into(), key), &start, |writer| {
            Ledger::served(writer, status, watcher)
        })?;
        Ok(Self { warden: Warden::new(recorder.ledger().clone(), first, proxies, reach)?, recorder })
    }

    pub fn put_in_force(&self, next: Generation) -> Result<(), Mistake> {
        let was_broken = self.warden.generation().broken.is_some();
        self.warden.put_in_force(next, if was_broken { "retry-after-failure" } else { "policy-changed" })?;
        self.warden.ledger.set_problem(None);
        Ok(())
    }

    /// Closes the door until another policy is put in force.
    pub fn break_policy(&self, why: &str) {
        self.warden.close(&self.warden.generation().scanner().masked(why));
    }

    pub fn relabel(&self, labels: &BTreeMap<String, String>) {
        let labels = &self.warden.generation().scanner().masked_labels(labels);
        self.warden.ledger.note(&Event::Labels { labels });
        self.warden.ledger.set_status("labels", json!(labels));
    }

    pub fn set_halt(&self, cause: Option<String>) {
        self.warden.set_halt(cause);
    }

    pub fn set_outage(&self, cause: Option<String>) {
        let notice = cause.clone().unwrap_or_else(|| "this node has its database again".into());
        if self.warden.set_outage(cause) {
            self.warden.ledger.note(&Event::Notice { text: &notice });
        }
    }

    /// Closes the door for good, and refuses what waits for a person.
    pub fn shut(&self, reason: Reason, cause: &str) {
        self.warden.close_for_good(reason, cause);
        self.warden.stop_asking();
    }

    /// Set once the door is closed for good, which an armed trigger does too.
    pub fn shut_by(&self) -> Option<(Reason, String)> {
        self.warden.closed_for_good()
    }

    /// The rest of the kill switch's ladder, for a door that is shut.
    pub fn note_kill(&self, cause: &str) {
        self.warden.shared.triggers.has_dropped_credentials.store(true, Relaxed);
        let had_credentials = self.warden.generation().vault.empty_out();
        for step in Step::LADDER {
            let detail = match step {
                Step::Freeze | Step::Kill => Some("the daemon does not run its clients"),
                Step::DropCredentials if !had_credentials => Some("the run has none"),
                _ => None,
            };
            let outcome = if detail.is_some() { "skipped" } else { "done" };
            self.warden.ledger.note(&Event::Kill { cause, step: &step.to_string(), outcome, detail });
        }
    }

    pub fn open_connections(&self) -> u32 {
        lock(&self.warden.open).total
    }

    /// A run that waits for a person is not idle.
    pub fn active_at(&self) -> Option<Instant> {
        if self.warden.questions().is_empty() { self.warden.active_at() } else { Some(Instant::now()) }
    }

    /// No file is the run's own, so none can be answered with "always".
    pub fn questions(&self) -> Vec<Pending> {
        self.warden.questions().iter().map(|question| Pending { always: None, ..question.pending() }).collect()
    }

    /// Returns false if no such question is open here.
    pub fn answer(&self, id: &str, reply: Reply, by: &str, via: &str) -> bool {
        self.warden.questions().iter().any(|question| question.has_id(id) && question.answer(reply, by, via))
    }

    pub fn approved(&self) -> Vec<Approved> {
        self.warden.approved()
    }

    pub fn adopt(&self, approved: &Approved) {
        self.warden.adopt(approved);
    }

    pub fn status(&self) -> Value {
        let mut status = self.warden.ledger.status();
        status["approvals"] = json!(self.questions());
        status
    }

    /// Seals the chain. Returns what the operator must be told.
    pub fn end(&self, status: i32, cause: &str, goes_on: bool, chains: &[ChainHead]) -> Vec<String> {
        let last =
            |totals: Totals| Event::ChainEnd { status, cause: cause.into(), goes_on, chains: chains.into(), totals };
        self.recorder.end_with(last)
    }
}
