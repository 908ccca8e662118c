//! Handles a client's message: sends it to the server, or answers it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use policy::{OnFound, Reason, Verdict};
use sandbox::lock;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::judge::Stage;
use super::own_tools::{APPLY, PLAN, STOP, structured_result, tool_result};
use super::state::{Guard, OwnAnswer};
use crate::call::{Call, is_call};
use crate::call_line::LineDetails;
use crate::caller::{Caller, Item, RequestInfo};
use crate::headers;
use crate::message::{BAD_PARAMETERS, HEADER_MISMATCH, INVALID, Message, NO_SUCH_METHOD, Rejection, truncate};
use crate::pass::{Outgoing, Pass};
use crate::pins::Kind;
use crate::redact::scan_message;

const MAX_PENDING: usize = 1024;

/// Removes a request from those under way, however it ends.
struct Pending<'a>(&'a Guard, (String, String));

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        lock(&self.0.pending).remove(&self.1);
    }
}

impl Guard {
    /// Judges a client's message and sends it on, or answers it.
    pub(crate) async fn handle(self: Arc<Self>, message: Message, caller: Caller) {
        if !message.is_request() {
            return self.handle_notification(message, &caller).await;
        }
        if lock(&self.pending).len() >= MAX_PENDING {
            let why = format!("{MAX_PENDING} requests are under way");
            self.refuse_client(Reason::LimitReached, &why);
            let error = Message::failure(message.id(), &format!("{why} ({})", Reason::LimitReached));
            return caller.send(Item::FromGuard(error)).await;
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
            outcome = self.handle_request(message, &caller) => outcome,
            () = cancelled.notified() => return,
            () = caller.sink.closed() => return,
            () = self.has_left(), if never_ends => return,
        };
        for item in outcome.err().into_iter().flat_map(|own_answer| own_answer.0) {
            caller.send(item).await;
        }
    }

    async fn handle_notification(&self, mut message: Message, caller: &Caller) {
        let method = message.method().unwrap_or_default().to_owned();
        if is_call(&message) {
            let rejection = Rejection::new(&Value::Null, INVALID, "a request needs an id");
            caller.send(Item::Head(http::StatusCode::BAD_REQUEST, Default::default())).await;
            return caller.send(Item::FromGuard(self.reject(&rejection))).await;
        }
        if !message.is_response()
            && let Err(OwnAnswer(answers)) = self.check_headers(&message, caller, None)
        {
            for answer in answers {
                caller.send(answer).await;
            }
            return;
        }
        if !self.only_records() {
            // The server waits for an answer to its question, so that goes on without the secret.
            self.scan_notification(&mut message, self.last_seq.load(Relaxed));
        }
        if method == "notifications/cancelled" {
            let key = (caller.session(), message.params()["requestId"].to_string());
            lock(&self.pending).get(&key).inspect(|cancelled| cancelled.notify_one());
        }
        // A call has been refused above.
        if let Ok(notice) = Outgoing::non_call(message) {
            self.server.send(notice, caller, RequestInfo { method, ..RequestInfo::default() }).await;
        }
    }

    async fn handle_request(&self, request: Message, caller: &Caller) -> Result<(), OwnAnswer> {
        let method = request.method().unwrap_or_default().to_owned();
        self.check_headers(&request, caller, None)?;
        let mut info = RequestInfo { is_stateless: request.is_stateless(), method, ..RequestInfo::default() };
        // The stateless revision has no such method, which says more than that a parameter is missing.
        let is_withdrawn = info.is_stateless && info.method == "resources/subscribe";
        let code = if is_withdrawn { NO_SUCH_METHOD } else { BAD_PARAMETERS };
        let mut calls =
            Call::all_in(&request).map_err(|error| self.reject(&Rejection::new(request.id(), code, error)))?;
        if !self.only_records() {
            if let Some(call) = calls.first().filter(|call| call.is_tool() && self.has_own_tool(&call.name)) {
                return Err(self.call_own_tool(call, &request, caller).await);
            }
            if let Some(kind) = Kind::listed_by(&info.method) {
                self.refresh_list(kind, None, &request, caller).await?;
            }
            for call in &mut calls {
                self.look_up_definition(call, &request, caller).await?;
            }
        }
        let mut passes = Vec::new();
        for call in &calls {
            info.tool = call.definition.clone().filter(|_| call.is_tool());
            if info.tool.is_some() {
                self.check_headers(&request, caller, info.tool.as_deref())?;
            }
            passes.push(self.admit(call, Stage::Alone).await.map_err(|refused| refused.answer(&request))?);
        }
        info.seq = passes.last().map(Pass::seq);
        let (id, is_redacted) = (request.id().clone(), passes.iter().any(Pass::redacts));
        let outgoing = if calls.is_empty() { Outgoing::non_call(request) } else { Outgoing::call(request, passes) };
        let outgoing = outgoing.map_err(|error| Message::failure(&id, &error.to_string()))?;
        let mut caller = std::borrow::Cow::Borrowed(caller);
        if is_redacted {
            caller
                .to_mut()
                .headers
                .iter_mut()
                .for_each(|it| headers::mirror_body(it, outgoing.message(), info.tool.as_deref()));
        }
        self.server.send(outgoing, &caller, info).await;
        Ok(())
    }

    fn check_headers(&self, request: &Message, caller: &Caller, tool: Option<&Value>) -> Result<(), OwnAnswer> {
        let Some(name) = caller.headers.as_ref().and_then(|headers| headers::mismatch(headers, request, tool)) else {
            return Ok(());
        };
        let why = format!("the header {name} is missing, or does not say what the body does");
        Err(self.reject(&Rejection::new(request.id(), HEADER_MISMATCH, why)).into())
    }

    /// Scans a message of the client that cannot be refused, and so goes on without its secrets.
    fn scan_notification(&self, message: &mut Message, of: u64) {
        let generation = self.enforcer.generation();
        let actions = self.secret_actions(&generation).replacing(OnFound::Deny, OnFound::Redact);
        self.note_findings(&scan_message(&generation.scanner(), actions, message), of, "the client's message");
    }

    async fn call_own_tool(&self, call: &Call, request: &Message, caller: &Caller) -> OwnAnswer {
        let note = || {
            let details = LineDetails { rule: Some("doorward's own"), ..LineDetails::default() };
            self.record(&self.enforcer.generation(), call, Verdict::Allow, details)
        };
        let answer = match call.name.as_str() {
            PLAN => self.plan(call, request, caller).await,
            APPLY => self.apply(call, request, caller).await,
            STOP => {
                // Stopping is safe even where it cannot be recorded.
                let _ = note();
                let reason = call.arguments()["reason"].as_str().unwrap_or("it gave no reason");
                let reason = self.masked(reason);
                // The answer comes first, since the stop may end the server.
                caller.send(Item::FromGuard(tool_result(request, "The run is being stopped.", json!({})))).await;
                self.enforcer.ask_to_stop(&format!("the agent asked: {}", truncate(&reason, 200)));
                return OwnAnswer(Vec::new());
            }
            _ => match note() {
                Ok(_) => Ok(structured_result(request, self.status(), false)),
                Err(refused) => Ok(refused.answer(request)),
            },
        };
        answer.map_or_else(std::convert::identity, OwnAnswer::from)
    }

    fn status(&self) -> Value {
        let mut status = json!(self.enforcer.log.status());
        status["server"] = json!(self.name);
        status["tools"] = json!(self.enforcer.generation().policy.document().tools);
        status["untrusted_content_from"] = json!(self.enforcer.untrusted_source());
        status
    }
}
