//! The one way between a client and a server. Whatever a client says is given to `take`, and
//! whatever a server says to `show`.

mod admit;
mod arguments;
mod asking;
mod call;
mod judge;
mod own;
mod plans;
mod recall;
mod refusal;
mod secrets;
mod show;
mod survey;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use call::Call;
use enforce::Enforcer;
use judge::Stage;
use policy::{Origin, Reason, UserError};
pub use recall::{NamedCall, PastCalls};
pub(crate) use refusal::REFUSAL;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use workspace::View;

use crate::message::{BAD_PARAMETERS, Bad, HEADER_MISMATCH, INVALID, Message, NO_SUCH_METHOD};
use crate::pins::Kind;
use crate::server::{Asked, Caller, Item};
use crate::{Pins, Server, headers};
use sandbox::lock;

const MAX_PENDING: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum GuardMode {
    Enforce,
    /// The same with no person at hand: an `ask` is recorded, and the call is not made.
    Unattended,
    /// This run has judged every call already, so they are only recorded here.
    WitnessFor(String),
}

pub struct Guard {
    pub(crate) name: String,
    pub(crate) server: Server,
    pub(crate) enforcer: Arc<Enforcer>,
    view: View,
    guard_mode: GuardMode,
    /// It was started from the policy's `[servers]`, so what that says of it is about this one.
    is_declared: bool,
    pins: Mutex<Pins>,
    sight: Mutex<survey::Sight>,
    surveying: tokio::sync::Mutex<()>,
    plans: Mutex<plans::Plans>,
    /// The requests that are in the guard's hands, by session and id, each with its cancellation.
    pending: Mutex<HashMap<(String, String), Arc<Notify>>>,
    left: watch::Sender<bool>,
    own_requests: AtomicU64,
    /// The line of the latest call, for what the server says without naming a call.
    last_seq: AtomicU64,
}

/// What a client gets in place of the server's answer.
struct Instead(Vec<Item>);

impl From<Message> for Instead {
    fn from(message: Message) -> Self {
        Self(vec![Item::Own(message)])
    }
}

struct Pending<'a>(&'a Guard, (String, String));

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        lock(&self.0.pending).remove(&self.1);
    }
}

impl Guard {
    pub fn new(
        name: &str,
        server: Server,
        enforcer: Arc<Enforcer>,
        view: View,
        guard_mode: GuardMode,
        is_declared: bool,
    ) -> Result<Arc<Self>, UserError> {
        Ok(Arc::new(Self {
            pins: Pins::open(&view.places, name)?.into(),
            name: name.to_owned(),
            server,
            enforcer,
            view,
            guard_mode,
            is_declared,
            sight: Mutex::default(),
            surveying: Default::default(),
            plans: Mutex::default(),
            pending: Mutex::default(),
            left: watch::Sender::new(false),
            own_requests: 0.into(),
            last_seq: 0.into(),
        }))
    }

    fn only_witnesses(&self) -> bool {
        matches!(self.guard_mode, GuardMode::WitnessFor(_))
    }

    fn origin(&self) -> Origin {
        if self.is_declared {
            self.enforcer.generation().policy.origin_of_server(&self.name)
        } else {
            Origin::Untrusted
        }
    }

    /// The client has said its last, so nothing waits for a person any more.
    pub(crate) fn leave(&self) {
        self.left.send_replace(true);
    }

    /// Tells the server that no more will come.
    pub async fn close(&self) {
        self.server.close().await;
    }

    async fn has_left(&self) {
        // The sender is in `self`.
        let _ = self.left.subscribe().wait_for(|left| *left).await;
    }

    pub(crate) fn refuse_line(&self, bad: &Bad) -> Message {
        self.refuse_client(bad.reason(), &bad.why);
        bad.answer()
    }

    /// Records what is turned away before it is known to be a call.
    pub(crate) fn refuse_client(&self, reason: Reason, detail: &str) {
        self.enforcer.refuse_message(&self.name, reason, detail);
    }

    /// Judges a client's message and sends it on, or answers it.
    pub(crate) async fn take(self: Arc<Self>, message: Message, caller: Caller) {
        if !message.is_request() {
            return self.take_notice(message, &caller).await;
        }
        if lock(&self.pending).len() >= MAX_PENDING {
            let why = format!("{MAX_PENDING} requests are under way");
            self.refuse_client(Reason::LimitReached, &why);
            let error = Message::failure(message.id(), &format!("{why} ({})", Reason::LimitReached));
            return caller.tell(Item::Own(error)).await;
        }
        // No notice can name such a request, since other clients have the same ids.
        let id = match caller.cancels_by_closing(message.is_stateless()) {
            true => format!("#{}", self.own_requests.fetch_add(1, Relaxed)),
            false => message.id().to_string(),
        };
        let (pending, cancelled) = (Pending(&self, (caller.session(), id)), Arc::<Notify>::default());
        lock(&self.pending).insert(pending.1.clone(), cancelled.clone());
        let never_ends = message.method() == Some("subscriptions/listen");
        let outcome = tokio::select! {
            biased;
            outcome = self.take_request(message, &caller) => outcome,
            () = cancelled.notified() => return,
            () = caller.sink.closed() => return,
            () = self.has_left(), if never_ends => return,
        };
        for item in outcome.err().into_iter().flat_map(|instead| instead.0) {
            caller.tell(item).await;
        }
    }

    async fn take_notice(&self, mut message: Message, caller: &Caller) {
        let method = message.method().unwrap_or_default().to_owned();
        // A lax server would act on a call that has no id.
        if !message.is_response() && !method.starts_with("notifications/") {
            let bad = Bad { id: Value::Null, code: INVALID, why: "a request needs an id".into() };
            caller.tell(Item::Head(http::StatusCode::BAD_REQUEST, Default::default())).await;
            return caller.tell(Item::Own(self.refuse_line(&bad))).await;
        }
        if !message.is_response()
            && let Err(Instead(answers)) = self.check_headers(&message, caller, None)
        {
            for answer in answers {
                caller.tell(answer).await;
            }
            return;
        }
        if !self.only_witnesses() {
            // The server waits for an answer to its question, so that goes on without the secret.
            self.scan_notice(&mut message, self.last_seq.load(Relaxed));
        }
        if method == "notifications/cancelled" {
            let key = (caller.session(), message.params()["requestId"].to_string());
            lock(&self.pending).get(&key).inspect(|cancelled| cancelled.notify_one());
        }
        self.server.send(message, caller, Asked { method, ..Asked::default() }).await;
    }

    async fn take_request(&self, mut request: Message, caller: &Caller) -> Result<(), Instead> {
        let method = request.method().unwrap_or_default().to_owned();
        self.check_headers(&request, caller, None)?;
        let mut asked = Asked { is_stateless: request.is_stateless(), method, ..Asked::default() };
        // The stateless generation has no such method, which says more than that a parameter is missing.
        let is_withdrawn = asked.is_stateless && asked.method == "resources/subscribe";
        let code = if is_withdrawn { NO_SUCH_METHOD } else { BAD_PARAMETERS };
        let mut calls = Call::all_in(&request)
            .map_err(|why| self.refuse_line(&Bad { id: request.id().clone(), code, why: why.into() }))?;
        if !self.only_witnesses() {
            if let Some(call) = calls.first().filter(|call| call.is_tool() && self.has_own_tool(&call.name)) {
                return Err(self.call_own_tool(call, &request, caller).await);
            }
            if let Some(kind) = Kind::listed_by(&asked.method) {
                self.look_at(kind, None, &request, caller).await?;
            }
            for call in &mut calls {
                self.recognise(call, &request, caller).await?;
            }
        }
        let mut caller = std::borrow::Cow::Borrowed(caller);
        for call in &mut calls {
            asked.tool = call.definition.clone().filter(|_| call.is_tool());
            if asked.tool.is_some() {
                self.check_headers(&request, &caller, asked.tool.as_deref())?;
            }
            let admitted = self.admit(call, Stage::Alone).await.map_err(|refused| refused.answer(&request))?;
            if let Some(params) = admitted.redacted {
                request.set(&["params"], params);
                caller.to_mut().headers.iter_mut().for_each(|it| headers::repeat(it, &request, asked.tool.as_deref()));
            }
            asked.seq = Some(admitted.seq);
        }
        self.server.send(request, &caller, asked).await;
        Ok(())
    }

    fn check_headers(&self, request: &Message, caller: &Caller, tool: Option<&Value>) -> Result<(), Instead> {
        let Some(name) = caller.headers.as_ref().and_then(|headers| headers::mismatch(headers, request, tool)) else {
            return Ok(());
        };
        let why = format!("the header {name} is missing, or does not say what the body does");
        Err(self.refuse_line(&Bad { id: request.id().clone(), code: HEADER_MISMATCH, why }).into())
    }
}
