//! Keeps the run's accounts: the record, the totals, the refusals, and the status that the run sees.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use policy::{List, Mistake};
use record::{Event, Totals, Writer};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Generation, Refusal, lock};

/// Distinct refusals kept for the summary. The record has them all.
const MOST_KEPT: usize = 256;
const MOST_REFUSALS_IN_STATUS: usize = 20;
const MOST_RULES_IN_STATUS: usize = 1000;

type Publish = Box<dyn Fn(&[u8]) -> io::Result<()> + Send + Sync>;

pub struct Ledger {
    pub run: String,
    writer: Mutex<Writer>,
    accounts: Mutex<Accounts>,
    publish: Publish,
}

struct Accounts {
    summary: Summary,
    status: Value,
}

#[derive(Clone, Default)]
pub struct Summary {
    pub totals: Totals,
    /// The latest last.
    pub refusals: Vec<Counted>,
    /// How often each detector found a secret on its way to each host, and let it go on.
    pub findings: BTreeMap<(String, String, &'static str), u64>,
    /// Why a line could not be recorded, if that ever happened.
    pub record_failure: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Counted {
    #[serde(flatten)]
    pub refusal: Refusal,
    /// False for what a dry run let through.
    pub enforced: bool,
    pub count: u64,
    why: &'static str,
    hint: Option<String>,
}

impl Ledger {
    /// `publish` is given the status, as JSON, whenever it changes.
    pub fn new(
        run: String,
        writer: Writer,
        state: &str,
        publish: impl Fn(&[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let accounts =
            Accounts { summary: Summary::default(), status: json!({ "run": run, "state": state, "refusals": [] }) };
        Self { run, writer: Mutex::new(writer), accounts: Mutex::new(accounts), publish: Box::new(publish) }
    }

    /// Returns the line's `seq`.
    pub fn append(&self, event: &Event<'_>) -> io::Result<u64> {
        let appended = lock(&self.writer).append(event);
        let summary = &mut lock(&self.accounts).summary;
        match (event, &appended) {
            (_, Err(error)) => summary.record_failure = Some(error.to_string()),
            (Event::Connect { decided, .. }, _) if decided.reason.is_none() || !decided.enforced => {
                summary.totals.connections += 1
            }
            (Event::Request { decided, .. }, _) if decided.reason.is_none() || !decided.enforced => {
                summary.totals.requests += 1
            }
            (Event::Close { sent, received, .. }, _) => {
                summary.totals.sent += sent;
                summary.totals.received += received;
            }
            _ => {}
        }
        appended
    }

    /// Appends a line on which no passage depends. A failure shows in the summary.
    pub fn note(&self, event: &Event<'_>) {
        let _ = self.append(event);
    }

    /// Appends a line without which the run cannot go on.
    pub fn require(&self, event: &Event<'_>) -> Result<(), Mistake> {
        let unavailable =
            |error| Mistake::new(format!("cannot write the record: {error}"), "make room in doorward's state folder");
        self.append(event).map(drop).map_err(unavailable)
    }

    pub fn summary(&self) -> Summary {
        lock(&self.accounts).summary.clone()
    }

    /// Records a generation, and publishes it.
    pub(crate) fn announce(&self, generation: &Generation, reason: &str) -> Result<(), Mistake> {
        let policy = &generation.policy;
        self.require(&Event::Policy {
            policy: generation.digest(),
            generation: generation.number,
            reason,
            document: &json!(policy.document().normal()),
            write_hosts: &policy.write_hosts(generation.is_set()),
        })?;
        let rules = |lists: &[List]| {
            let entries = policy.rules().iter().filter(|entry| lists.contains(&entry.list));
            Vec::from_iter(entries.take(MOST_RULES_IN_STATUS).map(|entry| entry.rule.to_string()))
        };
        self.change_status(
            &mut lock(&self.accounts),
            [
                ("policy", json!(generation.digest())),
                ("generation", json!(generation.number)),
                ("allow", json!(rules(&[List::Allow, List::AllowPrivate]))),
                ("ask", json!(rules(&[List::Ask]))),
                ("deny", json!(rules(&[List::Deny]))),
                ("unlisted", json!(policy.unlisted())),
            ],
        );
        Ok(())
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal, enforced: bool) {
        let mut accounts = lock(&self.accounts);
        let Summary { totals, refusals, .. } = &mut accounts.summary;
        totals.refusals += u64::from(enforced);
        let earlier = refusals.iter().rposition(|counted| counted.refusal == *refusal && counted.enforced == enforced);
        let count = 1 + earlier.map_or(0, |place| refusals.remove(place).count);
        if refusals.len() == MOST_KEPT {
            refusals.remove(0);
        }
        let (why, hint) = (refusal.reason.meaning(), refusal.hint(Some(&self.run)));
        refusals.push(Counted { refusal: refusal.clone(), enforced, count, why, hint });
        let latest = json!(refusals[refusals.len().saturating_sub(MOST_REFUSALS_IN_STATUS)..]);
        self.change_status(&mut accounts, [("refusals", latest)]);
    }

    pub(crate) fn count_finding(&self, detector: &str, host: String, action: &'static str) {
        let findings = &mut lock(&self.accounts).summary.findings;
        let key = (detector.to_owned(), host, action);
        if findings.len() < MOST_KEPT || findings.contains_key(&key) {
            *findings.entry(key).or_default() += 1;
        }
    }

    fn change_status(&self, accounts: &mut Accounts, changes: impl IntoIterator<Item = (&'static str, Value)>) {
        for (key, value) in changes {
            accounts.status[key] = value;
        }
        // The status is a courtesy to the agent: the next change writes it whole again.
        let _ = (self.publish)(format!("{:#}\n", accounts.status).as_bytes());
    }
}
