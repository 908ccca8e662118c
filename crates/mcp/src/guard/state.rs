//! What a guard knows about its server and its clients.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use enforce::{Enforcer, Generation};
use policy::{Origin, Reason, SecretActions, UserError};
use tokio::sync::{Notify, watch};
use workspace::View;

use super::catalogue::Catalogue;
use crate::call::Call;
use crate::caller::Item;
use crate::message::{Message, Rejection};
use crate::pins::Pins;
use crate::server::Server;

#[derive(Clone, Debug, PartialEq)]
pub enum GuardMode {
    Enforce,
    /// With nobody to ask: an `ask` is recorded, and the call is not made.
    Unattended,
    /// This run has judged every call already, so they are only recorded here.
    WitnessFor(String),
}

pub struct Guard {
    pub(crate) name: String,
    pub(crate) server: Server,
    pub(crate) enforcer: Arc<Enforcer>,
    pub(super) view: View,
    pub(super) mode: GuardMode,
    /// It was started from the policy's `[servers]`, so what that says of it is about this one.
    is_declared: bool,
    pub(super) pins: Mutex<Pins>,
    pub(super) catalogue: Mutex<Catalogue>,
    pub(super) list_lock: tokio::sync::Mutex<()>,
    pub(super) plans: Mutex<VecDeque<Plan>>,
    /// The requests under way, by session and id, each with its cancellation.
    pub(super) pending: Mutex<HashMap<(String, String), Arc<Notify>>>,
    left: watch::Sender<bool>,
    pub(super) own_requests: AtomicU64,
    /// The line of the latest call, for what the server says without naming a call.
    pub(super) last_seq: AtomicU64,
}

/// What a client gets in place of the server's answer.
pub(super) struct OwnAnswer(pub Vec<Item>);

impl From<Message> for OwnAnswer {
    fn from(message: Message) -> Self {
        Self(vec![Item::FromGuard(message)])
    }
}

/// An accepted plan that has not been applied yet.
pub(super) struct Plan {
    pub id: String,
    pub accepted_at: Instant,
    /// Each with the questions about it that the approval answered.
    pub steps: Vec<(Call, Vec<String>)>,
    pub approval: Option<String>,
}

impl Guard {
    pub fn new(
        name: &str,
        server: Server,
        enforcer: Arc<Enforcer>,
        view: View,
        mode: GuardMode,
        is_declared: bool,
    ) -> Result<Arc<Self>, UserError> {
        Ok(Arc::new(Self {
            pins: Pins::open(&view.places, name)?.into(),
            name: name.to_owned(),
            server,
            enforcer,
            view,
            mode,
            is_declared,
            catalogue: Mutex::default(),
            list_lock: Default::default(),
            plans: Mutex::default(),
            pending: Mutex::default(),
            left: watch::Sender::new(false),
            own_requests: 0.into(),
            last_seq: 0.into(),
        }))
    }

    pub(super) fn only_records(&self) -> bool {
        matches!(self.mode, GuardMode::WitnessFor(_))
    }

    pub(super) fn origin(&self) -> Origin {
        if self.is_declared {
            self.enforcer.generation().policy.origin_of_server(&self.name)
        } else {
            Origin::Untrusted
        }
    }

    /// The client has closed its input, so nothing waits for a person any more.
    pub(crate) fn leave(&self) {
        self.left.send_replace(true);
    }

    /// Tells the server that no more will come.
    pub async fn close(&self) {
        self.server.close().await;
    }

    pub(super) async fn has_left(&self) {
        // The sender is in `self`.
        let _ = self.left.subscribe().wait_for(|left| *left).await;
    }

    pub(crate) fn reject(&self, rejection: &Rejection) -> Message {
        self.refuse_client(rejection.reason, &rejection.why);
        rejection.answer()
    }

    /// Records what is refused before it is known to be a call.
    pub(crate) fn refuse_client(&self, reason: Reason, detail: &str) {
        self.enforcer.refuse_message(&self.name, reason, detail);
    }

    pub(crate) fn masked(&self, text: &str) -> String {
        self.enforcer.generation().scanner().masked(text).into_owned()
    }

    /// What happens to a secret on its way to the server.
    pub(super) fn secret_actions(&self, generation: &Generation) -> SecretActions {
        generation.policy.secret_actions(self.origin())
    }
}
