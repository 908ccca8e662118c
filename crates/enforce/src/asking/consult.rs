//! Holds a connection, a request or a tool call until a person has answered.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use policy::Reason;
use record::{Approval, ApprovalEvent, Event};
use sandbox::lock;
use serde::{Deserialize, Serialize};

use crate::approvals::announce::Announcer;
use crate::approvals::question::{Question, Waiting};
use crate::approvals::subject::{ApprovalSubject, Consent, Unapproved};
use crate::enforcer::Enforcer;

/// How often to check that a waiting client is still there. It is also checked when the answer comes.
const CLIENT_CHECK_INTERVAL: Duration = Duration::from_millis(200);

impl Enforcer {
    /// Holds until there is an answer. Returns `None` if the policy has changed so that `still_asks` is
    /// false, and the subject must be judged anew.
    pub async fn consult(
        &self,
        subject: ApprovalSubject,
        still_asks: impl Fn() -> bool,
    ) -> Result<Option<Consent>, Unapproved> {
        if let Some(consent) = self.approvals.standing_consent(&subject.scope) {
            return Ok(Some(consent));
        }
        let is_wanted = || match has_left() {
            true => {
                Err(Unapproved::new(Reason::ApprovalTimeout, "the client ended its side before there was an answer"))
            }
            false => Ok(()),
        };
        is_wanted()?;
        let mut changes = self.generation.subscribe();
        let (mut waiting, is_new) =
            self.approvals.ask(subject, self.generation().policy.document().guard.timeout().0)?;
        let Waiting(question, Some(outcome)) = &mut waiting else { return Ok(None) };
        if is_new {
            // A child run's own settings come from within the run, so only the outermost run's count.
            match Announcer::of(&self.outermost().generation().policy.document().guard, &self.shared.run_scope) {
                Ok(announcer) => announcer.announce(question, &self.log),
                Err(error) => question.give_up(ApprovalEvent::Unanswered, &error.what),
            }
        }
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
                () = tokio::time::sleep(CLIENT_CHECK_INTERVAL), if is_watched() => {}
                () = tokio::time::sleep_until(question.deadline.into()) => question.give_up(ApprovalEvent::Unanswered, "nobody answered in time"),
            }
        }
    }

    /// It costs a descriptor, so it is done only if the policy can ask. An unwatched question stays until its timeout.
    pub fn watch(&self, client: &impl AsFd) -> WatchedClient {
        WatchedClient(self.may_ask().then(|| client.as_fd().try_clone_to_owned().ok()).flatten())
    }

    /// The open questions of a run and of its child runs.
    pub fn questions(&self) -> Vec<Arc<Question>> {
        self.approvals.questions()
    }

    /// Refuses what still waits, and all that would. Call it when the command has ended.
    pub fn stop_asking(&self) {
        self.approvals.stop_asking(self.parent.is_none());
    }

    pub fn approved(&self) -> Vec<Approved> {
        let approved = |(consent, what): &(Consent, String)| {
            let until = SystemTime::now() + consent.until?.checked_duration_since(Instant::now())?;
            let (id, scope) = (consent.id.to_string(), consent.scope.to_string());
            Some(Approved { id, scope, what: what.clone(), until, chain: self.log.run.clone() })
        };
        lock(&self.approvals.standing).iter().filter_map(approved).collect()
    }

    /// Ends an approval before its time, for open connections too. Returns whether it still held.
    pub fn end_approval(&self, id: &str) -> bool {
        let is_it = |(consent, _): &mut (Consent, _)| *consent.id == *id && consent.until > Some(Instant::now());
        let held = lock(&self.approvals.standing).extract_if(.., is_it).count() > 0;
        if held {
            let (event, detail) = (ApprovalEvent::Withdrawn, Some("the approval was taken back".into()));
            self.log.note(&Event::Approval(Approval { id: id.into(), event, detail, ..Approval::default() }.into()));
            self.judge_all_again();
        }
        held
    }

    /// Lets an approval from another chain hold here too, once this record has it. One whose time is up is ended.
    pub fn adopt(&self, Approved { id, scope, what, until, chain }: &Approved) {
        let Ok(left) = until.duration_since(SystemTime::now()) else {
            self.end_approval(id);
            return;
        };
        let about = Approval {
            id: id.clone(),
            event: ApprovalEvent::Approved,
            via: Some(format!("chain {chain}")),
            until: Some(humantime::format_rfc3339_seconds(*until).to_string()),
            ..Approval::default()
        };
        if lock(&self.approvals.standing).iter().any(|(known, _)| *known.id == **id)
            || self.log.append(&Event::Approval(about.clone().into())).is_err()
        {
            return;
        }
        let consent =
            Consent { id: id.as_str().into(), scope: scope.as_str().into(), until: Some(Instant::now() + left) };
        lock(&self.approvals.standing).push((consent.clone(), what.clone()));
        for covered in self.questions().into_iter().filter(|question| question.subject.scope == *scope) {
            covered.settle(ApprovalEvent::Approved, &about, Ok(consent.clone()), false);
        }
    }
}

tokio::task_local! {
    static CLIENT: Option<OwnedFd>;
}

/// The socket of a client that waits for an answer. Nothing reads from it meanwhile, so its end would go unnoticed,
/// and an approval would send what nobody wants any more.
pub struct WatchedClient(pub(crate) Option<OwnedFd>);

impl WatchedClient {
    /// A question that `work` puts is withdrawn when the client ends its side.
    pub fn during<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CLIENT.scope(self.0, work)
    }
}

fn is_watched() -> bool {
    CLIENT.try_with(Option::is_some).unwrap_or(false)
}

fn has_left() -> bool {
    CLIENT.try_with(|client| client.as_ref().is_some_and(sandbox::has_hung_up)).unwrap_or(false)
}

/// Approvals for a time, in the form in which a daemon's nodes tell each other of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approved {
    pub id: String,
    scope: String,
    #[serde(default)]
    pub what: String,
    pub until: SystemTime,
    /// The chain that recorded it.
    chain: String,
}
