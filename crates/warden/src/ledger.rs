//! Keeps the run's accounts: the record, the totals, the refusals, and the status that the run sees.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use policy::{Document, List, Mistake, Mode, WriteHost};
use record::{Event, Totals, Writer};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Generation, Refusal, lock};

/// Distinct refusals, findings or notices kept for the summary. The record has them all.
const MOST_KEPT: usize = 256;
const MOST_REFUSALS_IN_STATUS: usize = 20;
const MOST_RULES_IN_STATUS: usize = 1000;

type Publish = Box<dyn Fn(&[u8]) -> io::Result<()> + Send + Sync>;
pub type Watcher = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

/// Who hears of a change.
enum Audience {
    /// The run itself, of each new status.
    Run(Publish),
    /// The daemon, of each line.
    Daemon(Watcher),
}

pub struct Ledger {
    /// The id by which commands know the run. For a child run it is the outermost parent's.
    pub run: String,
    book: Book,
    accounts: Mutex<Accounts>,
    audience: Audience,
    /// What the first policy said about the record and telemetry, which stays in force.
    recording: OnceLock<Document>,
}

enum Book {
    /// `None` once the run has ended.
    Own(Box<Mutex<Option<Writer>>>),
    /// A child run writes in its parent's record, under its own id.
    Parents(Arc<Ledger>, String),
}

struct Accounts {
    summary: Summary,
    status: Value,
    standing: Standing,
    dry_run: bool,
}

#[derive(Clone, Default)]
pub struct Summary {
    pub(crate) totals: Totals,
    /// The latest last.
    pub refusals: Vec<Counted>,
    /// How often each detector found a secret on its way to each host, and let it go on.
    pub findings: BTreeMap<(String, String, &'static str), u64>,
    /// What else the person should hear, such as an edit that was held back.
    pub notices: Vec<String>,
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
    /// `status` holds what never changes. `publish` is given all of it, as JSON, at each change.
    pub fn new(
        writer: Writer,
        status: Value,
        standing: Standing,
        publish: impl Fn(&[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::with(
            writer.run().to_owned(),
            Book::Own(Box::new(Some(writer).into())),
            status,
            standing,
            Audience::Run(Box::new(publish)),
        )
    }

    pub(crate) fn served(writer: Writer, status: Value, watcher: Watcher) -> Arc<Self> {
        let run = writer.run().to_owned();
        Self::with(run, Book::Own(Box::new(Some(writer).into())), status, Standing::Enforced, Audience::Daemon(watcher))
    }

    pub fn for_child(
        self: &Arc<Self>,
        child: &str,
        status: Value,
        publish: impl Fn(&[u8]) -> io::Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::with(
            self.run.clone(),
            Book::Parents(self.clone(), child.to_owned()),
            status,
            lock(&self.accounts).standing,
            Audience::Run(Box::new(publish)),
        )
    }

    fn with(run: String, book: Book, mut status: Value, standing: Standing, audience: Audience) -> Arc<Self> {
        status["refusals"] = json!([]);
        Arc::new(Self {
            run,
            book,
            accounts: Accounts { summary: Summary::default(), status, standing, dry_run: false }.into(),
            audience,
            recording: OnceLock::new(),
        })
    }

    /// The id of the child run that it is for.
    pub(crate) fn child(&self) -> Option<&str> {
        if let Book::Parents(_, own) = &self.book { Some(own) } else { None }
    }

    /// Returns the line's `seq`.
    pub fn append(&self, event: &Event<'_>) -> io::Result<u64> {
        self.append_for(None, event)
    }

    fn append_for(&self, child: Option<&str>, event: &Event<'_>) -> io::Result<u64> {
        let appended = match &self.book {
            Book::Parents(parent, own) => parent.append_for(child.or(Some(own)), event),
            Book::Own(_) => self
                .with_writer(|writer| writer.append(child, event))
                .ok_or_else(|| io::Error::other("the run has ended"))?,
        };
        if let (Audience::Daemon(watcher), Ok(_)) = (&self.audience, &appended) {
            watcher(event);
        }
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

    /// `None` once the run has ended, and for a child run.
    pub(crate) fn with_writer<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> Option<T> {
        let Book::Own(writer) = &self.book else { return None };
        lock(writer).as_mut().map(work)
    }

    /// No line is taken after this.
    pub(crate) fn take_writer(&self) -> Option<Writer> {
        let Book::Own(writer) = &self.book else { return None };
        lock(writer).take()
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

    pub fn status(&self) -> Value {
        lock(&self.accounts).status.clone()
    }

    /// Records a generation, and publishes it.
    pub(crate) fn announce(&self, generation: &Generation, reason: &str) -> Result<(), Mistake> {
        let (policy, works) = (&generation.policy, generation.broken.is_none());
        // A run without walls is lent no credential.
        let lends = lock(&self.accounts).standing != Standing::Unenforced;
        let write_hosts = policy.write_hosts(generation.is_set()).into_iter().filter(|_| works);
        let write_hosts = write_hosts.map(|host| WriteHost { credential: host.credential.filter(|_| lends), ..host });
        self.require(&Event::Policy {
            policy: generation.digest(),
            generation: generation.number,
            reason,
            document: &if works { json!(policy.normal()) } else { json!({ "invalid": true }) },
            write_hosts: &write_hosts.collect(),
        })?;
        if self.is_unheard(policy.document()) {
            self.notify(
                "`[record]` and `[telemetry]` are fixed when the outermost run starts, so their change does not apply",
            );
        }
        let rules = |lists: &[List]| {
            let entries = policy.rules().iter().filter(|entry| works && lists.contains(&entry.list));
            Vec::from_iter(
                entries
                    .filter(|entry| policy.leaves_room_for(entry))
                    .take(MOST_RULES_IN_STATUS)
                    .map(|entry| entry.rule.to_string()),
            )
        };
        let mut accounts = lock(&self.accounts);
        accounts.dry_run = policy.mode() == Mode::DryRun;
        self.change_status(
            &mut accounts,
            [
                ("policy", json!(generation.digest())),
                ("generation", json!(generation.number)),
                ("allow", json!(rules(&[List::Allow, List::AllowPrivate]))),
                ("ask", json!(rules(&[List::Ask]))),
                ("deny", json!(rules(&[List::Deny]))),
                ("unlisted", json!(policy.unlisted())),
                ("bundles", json!(policy.document().uses)),
                ("revoked", json!(std::collections::BTreeSet::from_iter(policy.revoked_bundles()))),
                ("ceilings", json!(Vec::from_iter(policy.ceilings().iter().map(|ceiling| &ceiling.name)))),
            ],
        );
        Ok(())
    }

    /// Whether `document` asks something of the record or telemetry that is not in force.
    fn is_unheard(&self, document: &Document) -> bool {
        let asked =
            Document { record: document.record.clone(), telemetry: document.telemetry.clone(), ..Document::default() };
        match &self.book {
            Book::Own(_) => *self.recording.get_or_init(|| asked.clone()) != asked,
            // A child's ceiling may take a destination out of its policy. Only asking for more is in vain.
            Book::Parents(parent, _) => {
                let mut both = parent.in_force().clone();
                both.add(&asked);
                both != *parent.in_force()
            }
        }
    }

    fn in_force(&self) -> &Document {
        match &self.book {
            Book::Own(_) => self.recording.get_or_init(Document::default),
            Book::Parents(parent, _) => parent.in_force(),
        }
    }

    pub(crate) fn set_status(&self, key: &'static str, value: Value) {
        self.change_status(&mut lock(&self.accounts), [(key, value)]);
    }

    /// Keeps something for the summary, without recording it.
    pub(crate) fn remember(&self, text: &str) {
        let notices = &mut lock(&self.accounts).summary.notices;
        if notices.len() < MOST_KEPT && !notices.iter().any(|earlier| earlier == text) {
            notices.push(text.to_owned());
        }
    }

    pub fn notify(&self, text: &str) {
        self.note(&Event::Notice { text });
        self.remember(text);
        self.set_status("notice", json!(text));
    }

    /// What the policy's files ask for and is not in force.
    pub(crate) fn problem(&self) -> Option<String> {
        lock(&self.accounts).status["problem"].as_str().map(str::to_owned)
    }

    pub(crate) fn set_problem(&self, problem: Option<String>) {
        if self.problem() != problem {
            if let Some(text) = &problem {
                self.note(&Event::Notice { text });
                self.remember(text);
            }
            self.set_status("problem", json!(problem));
        }
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal, enforced: bool) {
        if let Book::Parents(parent, _) = &self.book {
            parent.count_refusal(refusal, enforced);
        }
        let mut accounts = lock(&self.accounts);
        let Summary { totals, refusals, .. } = &mut accounts.summary;
        totals.refusals += u64::from(enforced);
        let earlier = refusals.iter().rposition(|counted| counted.refusal == *refusal && counted.enforced == enforced);
        let count = 1 + earlier.map_or(0, |place| refusals.remove(place).count);
        if refusals.len() == MOST_KEPT {
            refusals.remove(0);
        }
        let (why, hint) = (refusal.reason.meaning(), refusal.hint(&format!(" --run {}", self.run)));
        refusals.push(Counted { refusal: refusal.clone(), enforced, count, why, hint });
        let latest = json!(refusals[refusals.len().saturating_sub(MOST_REFUSALS_IN_STATUS)..]);
        self.change_status(&mut accounts, [("refusals", latest)]);
    }

    pub(crate) fn count_finding(&self, detector: &str, host: String, action: &'static str) {
        if let Book::Parents(parent, _) = &self.book {
            return parent.count_finding(detector, host, action);
        }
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
        let halted = accounts.status.get("halted_by").is_some_and(Value::is_string);
        accounts.status["state"] = if halted { "halted" } else { accounts.standing.state(accounts.dry_run) }.into();
        if let Audience::Run(publish) = &self.audience {
            // The status is a courtesy to the agent: the next change writes it whole again.
            let _ = publish(format!("{:#}\n", accounts.status).as_bytes());
        }
    }
}

/// How well a run is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Enforced,
    Degraded,
    Unenforced,
}

impl Standing {
    /// The word for a run that is not halted.
    pub fn state(self, dry_run: bool) -> &'static str {
        match self {
            Self::Unenforced => "unenforced",
            Self::Degraded => "degraded",
            Self::Enforced if dry_run => "dry-run",
            Self::Enforced => "enforced",
        }
    }
}
