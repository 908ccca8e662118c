//! A server at a URL, over Streamable HTTP. Every request goes through the run's own door, which
//! judges it, speaks TLS and adds the credential. A client over HTTP keeps its own session, and gets
//! the server's statuses and headers. For a client on streams, the session is kept here.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use sandbox::lock;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::endpoint::{Endpoint, JSON, OWN_REQUEST_TIMEOUT};
use super::exchange::{Exchange, ExchangeError};
use crate::caller::{Caller, RequestInfo};
use crate::headers::{self, SESSION};
use crate::message::Message;

pub(crate) struct Remote {
    endpoint: Endpoint,
    session: Mutex<Session>,
    renewing: tokio::sync::Mutex<()>,
}

/// Of the client on streams.
#[derive(Default)]
struct Session {
    /// The `initialize` that began it, with which another can be begun.
    initialize: Option<Message>,
    is_stateless: bool,
    subscriber: Option<Caller>,
    listening: JoinSet<()>,
}

impl Remote {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, session: Mutex::default(), renewing: Default::default() }
    }

    pub(super) async fn send(self: &Arc<Self>, message: Message, caller: &Caller, info: Arc<RequestInfo>) {
        if caller.headers.is_none() {
            let mut session = lock(&self.session);
            match info.method.as_str() {
                // The guard has closed the response, which cancels the request.
                "notifications/cancelled" if session.is_stateless => return,
                "initialize" => {
                    (*lock(&self.endpoint.agreed), session.initialize) = (HeaderMap::new(), Some(message.clone()))
                }
                _ => {}
            }
            session.is_stateless = if message.is_request() { info.is_stateless } else { session.is_stateless };
        }
        let mut headers = caller.headers.clone().unwrap_or_else(|| {
            let mut headers = self.endpoint.session_headers();
            headers::mirror_body(&mut headers, &message, info.tool.as_deref());
            headers
        });
        headers.insert(CONTENT_TYPE, JSON);
        let is_ready = info.method == "notifications/initialized" && caller.headers.is_none();
        let session = headers.get(SESSION).filter(|_| caller.headers.is_none()).cloned();
        let mut exchange =
            Exchange::new(&self.endpoint, caller, message.is_request().then(|| (message.id().clone(), info)));
        let mut outcome = exchange.run(Method::POST, headers, message.text.into()).await;
        if caller.headers.is_none() && !exchange.answered && exchange.events.last_id.is_some() {
            outcome = exchange.resume().await;
        }
        if let Some(lost) = session.filter(|_| exchange.status == Some(StatusCode::NOT_FOUND))
            && self.renew(&lost).await
        {
            outcome = Err(ExchangeError::SessionRenewed);
        }
        exchange.conclude(outcome).await;
        if is_ready {
            self.listen();
        }
    }

    /// A client on streams knows of no session, so it cannot begin another when the server has restarted.
    async fn renew(self: &Arc<Self>, lost: &HeaderValue) -> bool {
        let _locked = self.renewing.lock().await;
        if self.endpoint.session_headers().get(SESSION) != Some(lost) {
            return true;
        }
        let Some(initialize) = lock(&self.session).initialize.clone() else { return false };
        // What it offers may have changed with it.
        self.endpoint.monitor.changes.send_modify(|count| *count += 1);
        let (mut headers, (nobody, _)) = (self.endpoint.session_headers(), Caller::new(None));
        headers.remove(SESSION);
        headers.insert(CONTENT_TYPE, JSON);
        let info = Arc::new(RequestInfo { method: "initialize".into(), ..RequestInfo::default() });
        let mut exchange = Exchange::new(&self.endpoint, &nobody, Some((initialize.id().clone(), info)));
        // Whether it worked shows in the session's id.
        let _ = timeout(OWN_REQUEST_TIMEOUT, exchange.run(Method::POST, headers, initialize.text.into())).await;
        if self.endpoint.session_headers().get(SESSION) == Some(lost) {
            return false;
        }
        self.endpoint.post_without_answer(None, Message::of(json!({ "method": "notifications/initialized" }))).await;
        self.listen();
        true
    }

    /// A `GET` or `DELETE` of a client over HTTP.
    pub(crate) async fn forward_without_body(&self, method: Method, caller: &Caller) {
        let mut exchange = Exchange::new(&self.endpoint, caller, None);
        let outcome = exchange.run(method, caller.headers.clone().unwrap_or_default(), Bytes::new()).await;
        exchange.conclude(outcome).await;
    }

    pub(super) fn subscribe(&self, caller: &Caller) {
        lock(&self.session).subscriber = Some(caller.clone());
    }

    /// Opens the stream on which the server speaks first. A server need not have one.
    fn listen(self: &Arc<Self>) {
        let (remote, mut session) = (self.clone(), lock(&self.session));
        let Some(caller) = session.subscriber.clone() else { return };
        session.listening = JoinSet::new();
        session.listening.spawn(async move {
            let mut exchange = Exchange::new(&remote.endpoint, &caller, None);
            while exchange.resume().await.is_ok() {}
        });
    }

    pub(super) async fn close(&self) {
        lock(&self.session).listening.abort_all();
        let headers = self.endpoint.session_headers();
        if headers.contains_key(SESSION) {
            // A server that is not told lets the session expire.
            let _ = timeout(Duration::from_secs(2), self.endpoint.call(Method::DELETE, headers, Bytes::new())).await;
        }
        self.endpoint.monitor.gone.send_replace(true);
    }
}
