//! Questions for a person. What is asked about waits here, and nothing of it has left the run.

mod announce;
mod client;
mod shared;
mod subject;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use announce::Announcer;
pub use client::WatchedClient;
use policy::{Reason, Verdict};
use record::{Approval, ApprovalEvent, Event};
pub use shared::Approved;
pub use subject::{ApprovalSubject, Pending, PolicyEdit, QuestionDetails, Reply};
use tokio::sync::watch;

use crate::Enforcer;
use sandbox::lock;

const MAX_QUESTIONS: usize = 64;
const MAX_WAITING: usize = 256;
/// How often a client that waits is looked after. It is also looked after when the answer comes.
const GLANCE: Duration = Duration::from_millis(200);

/// A person's yes.
#[derive(Clone, Debug)]
pub struct Consent {
    pub id: Arc<str>,
    scope: Arc<str>,
    pub(crate) until: Option<Instant>,
}

/// Why there is no yes.
#[derive(Clone, Debug)]
pub struct Unapproved {
    pub reason: Reason,
    pub detail: String,
}

type Outcome = Result<Consent, Unapproved>;

/// The open questions of a run and of its child runs.
#[derive(Default)]
pub(crate) struct Questions(Mutex<Inbox>);

#[derive(Default)]
struct Inbox {
    open: Vec<Arc<Question>>,
    is_closed: bool,
}

pub struct Question {
    id: Arc<str>,
    asker: Arc<Enforcer>,
    matter: ApprovalSubject,
    asked: SystemTime,
    deadline: Instant,
    /// It has one receiver for each that waits.
    outcome: watch::Sender<Option<Outcome>>,
}

/// Withdraws a question once nothing waits for it.
struct Waiting(Arc<Question>, Option<watch::Receiver<Option<Outcome>>>);

impl Unapproved {
    fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

impl Enforcer {
    /// Holds until there is an answer. Returns `None` if the policy has changed so that `still_asks` is
    /// false, and the matter must be judged anew.
    pub async fn consult(
        self: &Arc<Self>,
        matter: ApprovalSubject,
        still_asks: impl Fn() -> bool,
    ) -> Result<Option<Consent>, Unapproved> {
        if let Some(consent) = self.standing_consent(&matter.scope) {
            return Ok(Some(consent));
        }
        let is_wanted = || match client::has_left() {
            true => {
                Err(Unapproved::new(Reason::ApprovalTimeout, "the client ended its side before there was an answer"))
            }
            false => Ok(()),
        };
        is_wanted()?;
        let mut changes = self.generation.subscribe();
        let mut waiting = self.put(matter)?;
        let Waiting(question, Some(outcome)) = &mut waiting else { return Ok(None) };
        loop {
            is_wanted()?;
            // `--always` answers and changes the policy, and the answer is the one to go by.
            if let Some(outcome) = outcome.borrow_and_update().clone() {
                return outcome.map(Some);
            }
            if !still_asks() {
                return Ok(None);
            }
            tokio::select! {
                _ = outcome.changed() => {}
                _ = changes.changed() => {}
                () = tokio::time::sleep(GLANCE), if client::is_watched() => {}
                () = tokio::time::sleep_until(question.deadline.into()) => question.give_up(ApprovalEvent::Unanswered, "nobody answered in time"),
            }
        }
    }

    /// Whether a yes that was given still holds, or another has taken its place.
    pub(crate) fn still_consents(&self, consent: &Consent) -> bool {
        consent.until.is_none_or(|until| Instant::now() < until) || self.standing_consent(&consent.scope).is_some()
    }

    fn standing_consent(&self, scope: &str) -> Option<Consent> {
        let mut standing = lock(&self.consents);
        standing.retain(|consent| consent.until.is_none_or(|until| Instant::now() < until));
        standing.iter().rfind(|consent| &*consent.scope == scope).cloned()
    }

    /// Joins a question like this one, or puts a new one.
    fn put(self: &Arc<Self>, matter: ApprovalSubject) -> Result<Waiting, Unapproved> {
        let mut inbox = lock(&self.shared.questions.0);
        let is_alike = |other: &&Arc<Question>| {
            Arc::ptr_eq(&other.asker, self)
                && matter.likeness.is_some()
                && (&other.matter.scope, &other.matter.likeness) == (&matter.scope, &matter.likeness)
        };
        let too_many = |what| Err(Unapproved::new(Reason::LimitReached, what));
        match inbox.open.iter().find(is_alike) {
            _ if inbox.is_closed => return Err(Unapproved::new(Reason::ApprovalTimeout, "the run has ended")),
            Some(alike) if alike.outcome.receiver_count() >= MAX_WAITING => {
                return too_many("256 wait for that answer already");
            }
            Some(alike) => return Ok(Waiting(alike.clone(), Some(alike.outcome.subscribe()))),
            None if inbox.open.len() >= MAX_QUESTIONS => return too_many("64 questions wait for an answer already"),
            None => {}
        }
        let unrecorded = |error: std::io::Error| Unapproved::new(Reason::RecordUnavailable, error.to_string());
        let id: Arc<str> = record::new_id().map_err(unrecorded)?[..8].into();
        let (about, detail) = (matter.about.target.clone(), Some(matter.why.clone()));
        let asked = Approval { id: id.to_string(), about, verdict: Some(Verdict::Ask), detail, ..Approval::default() };
        self.log.append(&Event::Approval(asked.into())).map_err(unrecorded)?;
        let (deadline, (outcome, receiver)) =
            (Instant::now() + self.generation().policy.document().guard.timeout().0, watch::channel(None));
        let question =
            Arc::new(Question { id, asker: self.clone(), matter, asked: SystemTime::now(), deadline, outcome });
        inbox.open.push(question.clone());
        self.publish_questions(&inbox);
        drop(inbox);
        announce::announce(&question);
        Ok(Waiting(question, Some(receiver)))
    }

    /// The agent can then tell its person why it waits.
    fn publish_questions(self: &Arc<Self>, inbox: &Inbox) {
        let own = inbox.open.iter().filter(|question| Arc::ptr_eq(&question.asker, self));
        let waiting = own.map(|question| question.matter.what.clone()).collect();
        self.log.change_status(|status| status.waiting_for_approval = waiting);
        self.note_activity();
    }

    pub fn questions(&self) -> Vec<Arc<Question>> {
        lock(&self.shared.questions.0).open.clone()
    }

    /// Refuses what still waits, and all that would. Call it when the command has ended.
    pub fn stop_asking(self: &Arc<Self>) {
        lock(&self.shared.questions.0).is_closed |= self.parent.is_none();
        let own =
            self.questions().into_iter().filter(|question| self.parent.is_none() || Arc::ptr_eq(&question.asker, self));
        own.for_each(|question| question.give_up(ApprovalEvent::Unanswered, "the run ended first"));
    }
}

impl Question {
    pub fn pending(&self) -> Pending {
        let time = |time| humantime::format_rfc3339_seconds(time).to_string();
        let ApprovalSubject { what, why, about, always, .. } = self.matter.clone();
        Pending {
            id: self.id.to_string(),
            run: self.asker.log.run.clone(),
            child: self.asker.log.child().map(str::to_owned),
            what,
            why,
            waiting: self.outcome.receiver_count(),
            asked: time(self.asked),
            expires: time(SystemTime::now() + self.deadline.saturating_duration_since(Instant::now())),
            always: always.map(|lasting| lasting.rule.to_string()),
            about,
        }
    }

    pub fn has_id(&self, id: &str) -> bool {
        &*self.id == id
    }

    /// How to answer it for good.
    pub fn lasting(&self) -> Option<&PolicyEdit> {
        self.matter.always.as_ref()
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
        let consent = Consent { id: self.id.clone(), scope: self.matter.scope.as_str().into(), until };
        let (about, stands) = (Approval { lasts: Some(lasts), ..answered }, reply != Reply::Once);
        let is_first =
            self.settle(ApprovalEvent::Approved, &about, Ok(consent.clone()), matches!(reply, Reply::For(_)));
        let is_covered =
            |other: &Arc<Self>| Arc::ptr_eq(&other.asker, &self.asker) && other.matter.scope == self.matter.scope;
        for other in self.asker.questions().into_iter().filter(|other| is_first && stands && is_covered(other)) {
            other.settle(ApprovalEvent::Approved, &about, Ok(consent.clone()), false);
        }
        is_first
    }

    fn give_up(&self, event: ApprovalEvent, why: &str) {
        let line = Approval { detail: Some(why.into()), ..Approval::default() };
        self.settle(event, &line, Err(Unapproved::new(Reason::ApprovalTimeout, why)), false);
    }

    /// The first outcome is the one that counts, and only once the record has it.
    fn settle(&self, event: ApprovalEvent, about: &Approval, outcome: Outcome, stands: bool) -> bool {
        let asker = &self.asker;
        let mut inbox = lock(&asker.shared.questions.0);
        let Some(place) = inbox.open.iter().position(|question| question.id == self.id) else { return false };
        inbox.open.remove(place);
        let recorded =
            asker.log.append(&Event::Approval(Approval { id: self.id.to_string(), event, ..about.clone() }.into()));
        let outcome =
            recorded.map_err(|error| Unapproved::new(Reason::RecordUnavailable, error.to_string())).and(outcome);
        lock(&asker.consents).extend(outcome.iter().filter(|_| stands).cloned());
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
