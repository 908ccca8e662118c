//! What a run reports: the lines of its record, its status, and the summary for the person at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use export::{DeliveryListener, DeliveryStatus};
use policy::{Document, Mode, OnFound, UserError, WriteHost};
use record::{Event, Recorded, RunState, SharedWriter};
use sandbox::lock;
use serde_json::json;

use crate::generation::Generation;
use crate::refusal::{HintScope, Refusal};
use crate::status::{CountedRefusal, Rules, Status};

/// Distinct refusals, findings or notices kept for the summary. The record has them all.
const MAX_KEPT: usize = 256;

pub type Watcher = Arc<dyn Fn(&Event) + Send + Sync>;

/// Who is told of a change.
pub enum LogSubscriber {
    /// The run itself, of each new status.
    Status(Box<dyn Fn(&Status) + Send + Sync>),
    /// The daemon, of each line.
    Lines(Watcher),
}

pub struct RunLog {
    /// The id by which commands know the run. For a child run it is the outermost parent's.
    pub run: String,
    destination: Destination,
    /// What its rung gives.
    confinement: RunState,
    reported: Mutex<Reported>,
    subscriber: LogSubscriber,
    /// What the first policy said about the record and telemetry, which stays in force.
    recording: OnceLock<Document>,
}

enum Destination {
    Own(Arc<SharedWriter>),
    /// A child run writes in its parent's record, under its own id.
    Parents(Arc<RunLog>, String),
}

struct Reported {
    summary: Summary,
    status: Status,
    mode: Mode,
    /// The hosts to which a secret was on its way. No hint offers them.
    drew_secrets: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Summary {
    /// The latest last.
    pub refusals: Vec<CountedRefusal>,
    /// How often each detector found a secret on its way to each host, and let it go on.
    pub findings: BTreeMap<(String, String, &'static str), u64>,
    /// What else the person should know, such as an edit that was held back.
    pub notices: Vec<String>,
    pub spent: record::Spent,
    /// Those that were let through.
    pub pushes: u64,
    /// Why a line could not be recorded, if that ever happened.
    pub record_failure: Option<String>,
}

impl RunLog {
    pub fn new(
        writer: Arc<SharedWriter>,
        status: Status,
        confinement: RunState,
        subscriber: LogSubscriber,
    ) -> Arc<Self> {
        Self::with(status.run.clone(), Destination::Own(writer), status, confinement, subscriber)
    }

    pub fn for_child(self: &Arc<Self>, status: Status, subscriber: LogSubscriber) -> Arc<Self> {
        let destination = Destination::Parents(self.clone(), status.run.clone());
        Self::with(self.run.clone(), destination, status, self.confinement, subscriber)
    }

    fn with(
        run: String,
        destination: Destination,
        status: Status,
        confinement: RunState,
        subscriber: LogSubscriber,
    ) -> Arc<Self> {
        let (summary, drew_secrets) = Default::default();
        let reported = Reported { summary, status, mode: Mode::Enforce, drew_secrets }.into();
        Arc::new(Self { run, destination, confinement, reported, subscriber, recording: OnceLock::new() })
    }

    /// The id of the child run that it is for.
    pub(crate) fn child(&self) -> Option<&str> {
        if let Destination::Parents(_, own) = &self.destination { Some(own) } else { None }
    }

    pub fn append(&self, event: &Event) -> io::Result<Recorded> {
        self.append_for(None, event)
    }

    fn append_for(&self, child: Option<&str>, event: &Event) -> io::Result<Recorded> {
        let appended = match &self.destination {
            Destination::Parents(parent, own) => parent.append_for(child.or(Some(own)), event),
            Destination::Own(writer) => writer
                .with(|writer| writer.append(child, event))
                .ok_or_else(|| io::Error::other("the run has ended"))?
                .inspect(|line| tracing::trace!(run = self.run, seq = line.seq(), kind = %json!(event)["kind"]))
                .inspect_err(|error| tracing::error!(run = self.run, error = %error.kind(), "cannot write the record")),
        };
        if let (LogSubscriber::Lines(watcher), Ok(_)) = (&self.subscriber, &appended) {
            watcher(event);
        }
        if let Err(error) = &appended {
            lock(&self.reported).summary.record_failure = Some(error.to_string());
        }
        appended
    }

    /// Appends a line on which no action depends. A failure shows in the summary.
    pub fn note(&self, event: &Event) {
        let _ = self.append(event);
    }

    /// The same, and returns its `seq` if it was written.
    pub(crate) fn append_unawaited(&self, event: &Event) -> Option<u64> {
        self.append(event).ok().map(|line| line.seq())
    }

    /// Counts a program that gets no line of its own.
    pub(crate) fn fold(&self, child: Option<&str>, program: String, under: Option<u64>) {
        match &self.destination {
            Destination::Parents(parent, own) => parent.fold(child.or(Some(own)), program, under),
            Destination::Own(writer) => _ = writer.with(|writer| writer.fold(child, program, under)),
        }
    }

    pub(crate) fn count_push(&self) {
        match &self.destination {
            Destination::Parents(parent, _) => parent.count_push(),
            Destination::Own(_) => lock(&self.reported).summary.pushes += 1,
        }
    }

    /// Appends a line without which the run cannot go on.
    pub fn require(&self, event: &Event) -> Result<(), UserError> {
        let unavailable =
            |error| UserError::new(format!("cannot write the record: {error}"), "make room in doorward's state folder");
        self.append(event).map(drop).map_err(unavailable)
    }

    pub fn summary(&self) -> Summary {
        let reported = lock(&self.reported);
        Summary { spent: reported.status.spent, ..reported.summary.clone() }
    }

    pub fn status(&self) -> Status {
        lock(&self.reported).status.clone()
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        lock(&self.reported).status.labels.clone()
    }

    /// Records a generation, and shows it in the status.
    pub(crate) fn record_policy(&self, generation: &Generation, reason: &str) -> Result<(), UserError> {
        let (policy, works) = (&generation.policy, generation.broken.is_none());
        // A run without walls is lent no credential.
        let lends = self.confinement != RunState::Unenforced;
        let write_hosts = policy.write_hosts(generation.is_set()).into_iter().filter(|_| works);
        let write_hosts = write_hosts.map(|host| WriteHost { credential: host.credential.filter(|_| lends), ..host });
        self.require(&Event::Policy {
            policy: generation.digest().to_string(),
            generation: generation.number,
            reason: reason.into(),
            document: if works { json!(policy.normal()) } else { json!({ "invalid": true }) },
            write_hosts: write_hosts.collect(),
        })?;
        if self.cannot_apply(policy.document()) {
            self.notify(
                "`[record]` and `[telemetry]` are fixed when the outermost run starts, so their change does not apply",
            );
        }
        let rules = if works { Rules::of(policy) } else { Rules::default() };
        lock(&self.reported).mode = policy.mode();
        self.change_status(|status| {
            (status.policy, status.generation) = (generation.digest().to_string(), generation.number);
            (status.rules, status.unlisted, status.policy_invalid) = (rules, Some(policy.unlisted()), !works);
            status.budget = policy.spend_limit();
            status.bundles.clone_from(&policy.document().uses);
            status.revoked = policy.revoked_bundles().map(str::to_owned).collect();
            status.ceilings = policy.ceilings().iter().map(|ceiling| ceiling.name.to_string()).collect();
        });
        Ok(())
    }

    /// Whether `document` asks something of the record or telemetry that is not in force.
    fn cannot_apply(&self, document: &Document) -> bool {
        let asked =
            Document { record: document.record.clone(), telemetry: document.telemetry.clone(), ..Document::default() };
        match &self.destination {
            Destination::Own(_) => *self.recording.get_or_init(|| asked.clone()) != asked,
            // A child's ceiling may take a destination out of its policy. Only asking for more cannot apply.
            Destination::Parents(parent, _) => {
                let mut both = parent.recording_in_force().clone();
                both.add(&asked);
                both != *parent.recording_in_force()
            }
        }
    }

    fn recording_in_force(&self) -> &Document {
        match &self.destination {
            Destination::Own(_) => self.recording.get_or_init(Document::default),
            Destination::Parents(parent, _) => parent.recording_in_force(),
        }
    }

    /// Keeps something for the summary, without recording it.
    pub fn remember(&self, text: &str) {
        let notices = &mut lock(&self.reported).summary.notices;
        if notices.len() < MAX_KEPT && !notices.iter().any(|earlier| earlier == text) {
            notices.push(text.to_owned());
        }
    }

    pub fn notify(&self, text: &str) {
        self.note(&Event::Notice { text: text.into() });
        self.remember(text);
        self.change_status(|status| status.notice = Some(text.into()));
    }

    /// What the policy's files ask for and is not in force.
    pub fn problem(&self) -> Option<String> {
        lock(&self.reported).status.problem.clone()
    }

    pub fn set_problem(&self, problem: Option<String>) {
        let before = self.problem();
        if before != problem {
            if let (Some(before), None) = (&before, &problem) {
                let notices = &mut lock(&self.reported).summary.notices;
                let past = format!("for a while, and no longer: {}", before.lines().next().unwrap_or_default());
                notices.retain(|notice| *notice != past);
                notices.iter_mut().filter(|notice| *notice == before).for_each(|notice| notice.clone_from(&past));
            }
            if let Some(text) = &problem {
                self.note(&Event::Notice { text: text.clone() });
                self.remember(text);
            }
            self.change_status(|status| status.problem = problem);
        }
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal, enforced: bool) {
        if let Destination::Parents(parent, _) = &self.destination {
            parent.count_refusal(refusal, enforced);
        }
        tracing::debug!(run = self.run, reason = %refusal.reason, enforced, "refused");
        let mut reported = lock(&self.reported);
        let refusals = &mut reported.summary.refusals;
        let earlier =
            refusals.iter().rposition(|counted| counted.refusal.is_like(refusal) && counted.enforced == enforced);
        let (earlier, mut refusal) = (earlier.map(|place| refusals.remove(place)), refusal.clone());
        let count = 1 + earlier.as_ref().map_or(0, |it| it.count);
        // Several programs' refusals are not laid to the last one.
        let has_several = earlier.is_some_and(|it| it.refusal.program() != refusal.program());
        refusal.destination.iter_mut().filter(|_| has_several).for_each(|to| to.caller = Default::default());
        if refusals.len() == MAX_KEPT {
            refusals.remove(0);
        }
        let (why, hint) = (refusal.reason.meaning().into(), refusal.hint(HintScope::Run(&self.run)));
        refusals.push(CountedRefusal { refusal, enforced, count, why, hint });
        self.publish_refusals(&mut reported);
    }

    fn publish_refusals(&self, reported: &mut Reported) {
        let refusals = &reported.summary.refusals;
        reported.status.refusals = refusals[refusals.len().saturating_sub(Status::MAX_REFUSALS)..].to_vec();
        self.publish(reported);
    }

    /// Once too many have, every host counts as one: a run could otherwise crowd the one that matters out.
    pub(crate) fn drew_secret(&self, host: &str) -> bool {
        if let Destination::Parents(parent, _) = &self.destination {
            return parent.drew_secret(host);
        }
        let hosts = &lock(&self.reported).drew_secrets;
        hosts.len() >= MAX_KEPT || hosts.contains(host)
    }

    /// Takes back the hints that offer `host`.
    pub(crate) fn note_secret_to(&self, host: &str) {
        if let Destination::Parents(parent, _) = &self.destination {
            parent.note_secret_to(host);
        }
        let mut reported = lock(&self.reported);
        if reported.drew_secrets.contains(host) {
            return;
        }
        let has_room = reported.drew_secrets.len() < MAX_KEPT;
        reported.drew_secrets.extend(has_room.then(|| host.to_owned()));
        for counted in &mut reported.summary.refusals {
            if let Some(to) = counted.refusal.destination.as_mut().filter(|to| to.host == host) {
                to.drew_secret = true;
                counted.hint = counted.refusal.hint(HintScope::Run(&self.run));
            }
        }
        self.publish_refusals(&mut reported);
    }

    pub(crate) fn count_finding(&self, detector: &str, host: String, action: &'static str) {
        if let Destination::Parents(parent, _) = &self.destination {
            return parent.count_finding(detector, host, action);
        }
        let findings = &mut lock(&self.reported).summary.findings;
        let key = (detector.to_owned(), host, action);
        if findings.len() < MAX_KEPT || findings.contains_key(&key) {
            *findings.entry(key).or_default() += 1;
        }
    }

    pub fn change_status(&self, change: impl FnOnce(&mut Status)) {
        let mut reported = lock(&self.reported);
        change(&mut reported.status);
        self.publish(&mut reported);
    }

    fn publish(&self, Reported { status, mode, .. }: &mut Reported) {
        status.state = if status.halted_by.is_some() { RunState::Halted } else { self.confinement.in_mode(*mode) };
        if let LogSubscriber::Status(publish) = &self.subscriber {
            publish(status);
        }
    }
}

impl DeliveryListener for RunLog {
    fn notify(&self, text: &str) {
        Self::notify(self, text);
    }

    fn show_deliveries(&self, deliveries: Vec<DeliveryStatus>) {
        self.change_status(|status| status.deliveries = deliveries);
    }
}

/// What the record says was done about a secret.
pub(crate) fn action_of(on_found: OnFound) -> &'static str {
    match on_found {
        OnFound::Report => "reported",
        OnFound::Redact => "redacted",
        OnFound::Deny => "refused",
    }
}
