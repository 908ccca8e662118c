//! Open questions, and how they are settled.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use policy::{Reason, Verdict};
use record::{Approval, ApprovalEvent, Event};
use sandbox::lock;
use tokio::sync::watch;

use crate::approvals::subject::{ApprovalSubject, Consent, Pending, PolicyEdit, Reply, Unapproved};
use crate::run_log::RunLog;
use crate::usage::Usage;

const MAX_QUESTIONS: usize = 64;
const MAX_WAITING: usize = 256;

type Outcome = Result<Consent, Unapproved>;

/// One run's open questions, and the approvals that it was given for a time.
pub(crate) struct Approvals {
    log: Arc<RunLog>,
    usage: Arc<Usage>,
    /// Each with what was asked.
    pub(crate) standing: Mutex<Vec<(Consent, String)>>,
    /// A run shares it with its child runs.
    inbox: Arc<Mutex<Inbox>>,
}

#[derive(Default)]
struct Inbox {
    open: Vec<Arc<Question>>,
    is_closed: bool,
}

pub struct Question {
    id: Arc<str>,
    asker: Arc<Approvals>,
    pub(crate) subject: ApprovalSubject,
    asked: SystemTime,
    pub(crate) deadline: Instant,
    /// It has one receiver for each that waits.
    outcome: watch::Sender<Option<Outcome>>,
}

/// Withdraws a question once nothing waits for it.
pub(crate) struct Waiting(pub Arc<Question>, pub Option<watch::Receiver<Option<Outcome>>>);

impl Approvals {
    pub(crate) fn new(log: Arc<RunLog>, usage: Arc<Usage>, parent: Option<&Self>) -> Arc<Self> {
        let inbox = parent.map(|parent| parent.inbox.clone()).unwrap_or_default();
        Arc::new(Self { log, usage, standing: Mutex::default(), inbox })
    }

    /// Whether an approval that was given still holds, or another has taken its place.
    pub(crate) fn still_consents(&self, consent: &Consent) -> bool {
        consent.until.is_none() || self.standing_consent(&consent.scope).is_some()
    }

    pub(crate) fn standing_consent(&self, scope: &str) -> Option<Consent> {
        let mut standing = lock(&self.standing);
        standing.retain(|(consent, _)| consent.until.is_none_or(|until| Instant::now() < until));
        standing.iter().map(|(consent, _)| consent).rfind(|consent| &*consent.scope == scope).cloned()
    }

    /// Joins a question like this one, or opens one. Also returns whether it is new.
    pub(crate) fn ask(
        self: &Arc<Self>,
        subject: ApprovalSubject,
        timeout: Duration,
    ) -> Result<(Waiting, bool), Unapproved> {
        let mut inbox = lock(&self.inbox);
        let is_alike = |other: &&Arc<Question>| {
            Arc::ptr_eq(&other.asker, self)
                && subject.fingerprint.is_some()
                && (&other.subject.scope, &other.subject.fingerprint) == (&subject.scope, &subject.fingerprint)
        };
        let too_many = |what| Err(Unapproved::new(Reason::LimitReached, what));
        match inbox.open.iter().find(is_alike) {
            _ if inbox.is_closed => return Err(Unapproved::new(Reason::ApprovalTimeout, "the run has ended")),
            Some(alike) if alike.outcome.receiver_count() >= MAX_WAITING => {
                return too_many("256 wait for that answer already");
            }
            Some(alike) => return Ok((Waiting(alike.clone(), Some(alike.outcome.subscribe())), false)),
            None if inbox.open.len() >= MAX_QUESTIONS => return too_many("64 questions wait for an answer already"),
            None => {}
        }
        let unrecorded = |error: std::io::Error| Unapproved::new(Reason::RecordUnavailable, error.to_string());
        let id: Arc<str> = record::new_id().map_err(unrecorded)?[..8].into();
        let (about, detail) = (subject.about.target.clone(), Some(subject.why.clone()));
        let asked = Approval { id: id.to_string(), about, verdict: Some(Verdict::Ask), detail, ..Approval::default() };
        self.log.append(&Event::Approval(asked.into())).map_err(unrecorded)?;
        let (deadline, (outcome, receiver)) = (Instant::now() + timeout, watch::channel(None));
        let question =
            Arc::new(Question { id, asker: self.clone(), subject, asked: SystemTime::now(), deadline, outcome });
        inbox.open.push(question.clone());
        self.publish_questions(&inbox);
        Ok((Waiting(question, Some(receiver)), true))
    }

    /// The agent can then tell its person why it waits.
    fn publish_questions(self: &Arc<Self>, inbox: &Inbox) {
        let own = inbox.open.iter().filter(|question| Arc::ptr_eq(&question.asker, self));
        let waiting = own.map(|question| question.subject.what.clone()).collect();
        self.log.change_status(|status| status.waiting_for_approval = waiting);
        self.usage.note_activity();
    }

    pub(crate) fn questions(&self) -> Vec<Arc<Question>> {
        lock(&self.inbox).open.clone()
    }

    pub(crate) fn stop_asking(self: &Arc<Self>, is_outermost: bool) {
        lock(&self.inbox).is_closed |= is_outermost;
        let own = self.questions().into_iter().filter(|question| is_outermost || Arc::ptr_eq(&question.asker, self));
        own.for_each(|question| question.give_up(ApprovalEvent::Unanswered, "the run ended first"));
    }
}

impl Question {
    pub fn pending(&self) -> Pending {
        let time = |time| humantime::format_rfc3339_seconds(time).to_string();
        let ApprovalSubject { what, why, about, always, .. } = self.subject.clone();
        Pending {
            id: self.id.to_string(),
            run: self.asker.log.run.clone(),
            child: self.asker.log.child().map(str::to_owned),
            what,
            why,
            waiting: self.outcome.receiver_count(),
            asked: time(self.asked),
            expires: time(SystemTime::now() + self.deadline.saturating_duration_since(Instant::now())),
            always: always.map(|edit| edit.rule.to_string()),
            about,
        }
    }

    pub fn has_id(&self, id: &str) -> bool {
        &*self.id == id
    }

    /// How to answer it for good.
    pub fn lasting(&self) -> Option<&PolicyEdit> {
        self.subject.always.as_ref()
    }

    /// Returns false if it had an outcome already. `by` and `via` say who answered, and how.
    pub fn answer(&self, reply: Reply, by: &str, via: &str) -> bool {
        let answered = Approval { by: Some(by.into()), via: Some(via.into()), ..Approval::default() };
        let lasts = match reply {
            Reply::No => {
                let outcome = Err(Unapproved::new(Reason::ApprovalRejected, format!("by {by}")));
                return self.settle(ApprovalEvent::Rejected, &answered, outcome, false);
            }
            Reply::Once => "once".to_owned(),
            Reply::For(lasts) => humantime::format_duration(lasts).to_string(),
            Reply::Always => "always".into(),
        };
        let until = if let Reply::For(lasts) = reply {
            Some(Instant::now() + lasts.min(Duration::from_secs(1 << 32)))
        } else {
            None
        };
        let consent = Consent { id: self.id.clone(), scope: self.subject.scope.as_str().into(), until };
        let (about, stands) = (Approval { lasts: Some(lasts), ..answered }, reply != Reply::Once);
        let is_first =
            self.settle(ApprovalEvent::Approved, &about, Ok(consent.clone()), matches!(reply, Reply::For(_)));
        let is_covered =
            |other: &Arc<Self>| Arc::ptr_eq(&other.asker, &self.asker) && other.subject.scope == self.subject.scope;
        for other in self.asker.questions().into_iter().filter(|other| is_first && stands && is_covered(other)) {
            other.settle(ApprovalEvent::Approved, &about, Ok(consent.clone()), false);
        }
        is_first
    }

    pub(crate) fn give_up(&self, event: ApprovalEvent, why: &str) {
        let line = Approval { detail: Some(why.into()), ..Approval::default() };
        self.settle(event, &line, Err(Unapproved::new(Reason::ApprovalTimeout, why)), false);
    }

    /// The first outcome is the one that counts, and only once the record has it.
    pub(crate) fn settle(&self, event: ApprovalEvent, about: &Approval, outcome: Outcome, stands: bool) -> bool {
        let asker = &self.asker;
        let mut inbox = lock(&asker.inbox);
        let Some(place) = inbox.open.iter().position(|question| question.id == self.id) else { return false };
        inbox.open.remove(place);
        let recorded =
            asker.log.append(&Event::Approval(Approval { id: self.id.to_string(), event, ..about.clone() }.into()));
        let outcome =
            recorded.map_err(|error| Unapproved::new(Reason::RecordUnavailable, error.to_string())).and(outcome);
        lock(&asker.standing)
            .extend(outcome.iter().filter(|_| stands).map(|it| (it.clone(), self.subject.what.clone())));
        asker.publish_questions(&inbox);
        self.outcome.send_replace(Some(outcome));
        true
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.1 = None;
        if self.0.outcome.receiver_count() == 0 {
            self.0.give_up(ApprovalEvent::Withdrawn, "nothing waits for it any more");
        }
    }
}
