//! Holds a connection, a request or a tool call until a person has answered.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use policy::Reason;
use record::ApprovalEvent;

use crate::approvals::announce::Announcer;
use crate::approvals::client::{self, WatchedClient};
use crate::approvals::consent::{Consent, Unapproved};
use crate::approvals::question::{Question, Waiting};
use crate::approvals::subject::ApprovalSubject;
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
        let is_wanted = || match client::has_left() {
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
                () = tokio::time::sleep(CLIENT_CHECK_INTERVAL), if client::is_watched() => {}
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
}
