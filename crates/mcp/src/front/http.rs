//! Clients over Streamable HTTP. A server at a URL has its own sessions. For one on streams they are
//! kept here.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Frame, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use policy::Reason;
use sandbox::lock;
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tokio::sync::{Semaphore, oneshot};

use super::admission::Admission;
use crate::caller::{Caller, Item};
use crate::guard::Guard;
use crate::headers::{self, PROTOCOL, SESSION};
use crate::message::{
    BAD_PARAMETERS, FIRST_STATELESS, INVALID, MAX_MESSAGE, Message, NO_SUCH_METHOD, Rejection, VERSION,
};
use crate::server::{Transport, is_event_stream};

const MAX_CONNECTIONS: usize = 1024;
const MAX_SESSIONS: usize = 1024;

type Answer = Response<Either<Full<Bytes>, EventStream>>;

struct HttpFront {
    guard: Arc<Guard>,
    admission: Admission,
    /// The latest used last. Each has the end of its stream, if it has one open.
    sessions: Mutex<VecDeque<(String, Option<oneshot::Sender<()>>)>>,
}

/// Serves until the server has gone.
pub async fn listen(guard: &Arc<Guard>, listener: tokio::net::TcpListener, admission: Admission) {
    let front = Arc::new(HttpFront { guard: guard.clone(), admission, sessions: Mutex::default() });
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accepting = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let _ = client.set_nodelay(true);
            let front = front.clone();
            tokio::spawn(async move {
                let service =
                    hyper::service::service_fn(|request| async { Ok::<_, Infallible>(front.answer(request).await) });
                let mut server = hyper::server::conn::http1::Builder::new();
                // A connection that fails concerns only its client.
                let _ = server.timer(TokioTimer::new()).serve_connection(TokioIo::new(client), service).await;
                drop(slot);
            });
        }
    };
    tokio::select! { () = accepting => {}, () = guard.server.gone() => {}, never = guard.watch_lists(None) => match never {} }
}

fn response(status: StatusCode, mut headers: HeaderMap, body: impl Into<Bytes>) -> Answer {
    let body = body.into();
    if !body.is_empty() {
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    let mut response = Response::new(Either::Left(Full::new(body)));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

fn error_response(status: StatusCode, why: &str) -> Answer {
    let mut headers = HeaderMap::new();
    match status {
        StatusCode::UNAUTHORIZED => headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => headers.insert(header::ALLOW, HeaderValue::from_static("POST")),
        _ => None,
    };
    response(status, headers, Message::error(&Value::Null, INVALID, &format!("doorward: {why}")).text)
}

/// The status that goes with an answer which came without one.
fn status_of(answer: &Message, is_stateless: bool) -> StatusCode {
    match answer.value["error"]["code"].as_i64() {
        Some(-32022..=-32020) => StatusCode::BAD_REQUEST,
        Some(NO_SUCH_METHOD) if is_stateless => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}

impl HttpFront {
    async fn answer(&self, request: Request<Incoming>) -> Answer {
        let (mut head, body) = request.into_parts();
        if let Err(error) = self.admission.check(&head.headers) {
            self.guard.refuse_client(Reason::Unauthenticated, &error.to_string());
            return error_response(error.status(), &format!("{error} ({})", Reason::Unauthenticated));
        }
        if !matches!(head.uri.path(), "/" | "/mcp" | "/mcp/") {
            return error_response(StatusCode::NOT_FOUND, "the guard's path is /mcp");
        }
        headers::drop_hop_by_hop(&mut head.headers);
        let own_token = self.admission.has_token().then_some(header::AUTHORIZATION);
        for name in [header::ORIGIN, header::ACCEPT_ENCODING, header::PROXY_AUTHORIZATION].into_iter().chain(own_token)
        {
            head.headers.remove(name);
        }
        let (caller, items) = Caller::new(Some(head.headers));
        match (head.method, &self.guard.server.transport) {
            (Method::POST, _) => self.post(body, caller, items).await,
            (method @ (Method::GET | Method::DELETE), Transport::Remote(remote)) => {
                let remote = remote.clone();
                tokio::spawn(async move {
                    tokio::select! { () = remote.forward_without_body(method, &caller) => {}, () = caller.sink.closed() => {} }
                });
                self.respond(items, None).await
            }
            (method @ (Method::GET | Method::DELETE), Transport::Local(_)) if !caller.session().is_empty() => {
                let (open, closed) = oneshot::channel();
                if !self.renew(&caller.session(), Some(open)) {
                    return error_response(StatusCode::NOT_FOUND, "there is no such session");
                }
                if method == Method::DELETE {
                    lock(&self.sessions).retain(|(id, _)| *id != caller.session());
                    return response(StatusCode::OK, HeaderMap::new(), "");
                }
                self.guard.server.subscribe(&caller);
                self.stream(StatusCode::OK, HeaderMap::new(), Some(Item::Raw(": open\n\n".into())), items, Some(closed))
            }
            _ => error_response(StatusCode::METHOD_NOT_ALLOWED, "without a session, only POST is served"),
        }
    }

    /// Whether the session exists. A new stream of its takes the place of the last.
    fn renew(&self, id: &str, stream: Option<oneshot::Sender<()>>) -> bool {
        let mut sessions = lock(&self.sessions);
        let found = sessions.iter().position(|(known, _)| known == id).and_then(|place| sessions.remove(place));
        found.map(|(id, last)| sessions.push_back((id, stream.or(last)))).is_some()
    }

    async fn post(&self, body: Incoming, mut caller: Caller, items: Receiver<Item>) -> Answer {
        let body = Limited::new(body, MAX_MESSAGE)
            .collect()
            .await
            .map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, Rejection::too_large()));
        let parse = |body: Bytes| Message::parse(body.into()).map_err(|rejection| (StatusCode::BAD_REQUEST, rejection));
        let message = match body.and_then(|body| parse(body.to_bytes())) {
            Ok(message) => message,
            Err((status, rejection)) => return response(status, HeaderMap::new(), self.guard.reject(&rejection).text),
        };
        let mut new_session = None;
        if matches!(self.guard.server.transport, Transport::Local(_)) && !message.is_stateless() {
            let refuse = |status, code, why: &str| {
                response(status, HeaderMap::new(), Rejection::new(message.id(), code, why).answer().text)
            };
            let revision = caller.headers.as_ref().and_then(|headers| headers.get(PROTOCOL));
            if message.method() == Some("initialize") {
                let id = record::new_id().and_then(|first| Ok(first + &record::new_id()?));
                new_session = id.ok().and_then(|id| HeaderValue::try_from(id).ok());
                caller
                    .headers
                    .iter_mut()
                    .zip(&new_session)
                    .for_each(|(headers, id)| drop(headers.insert(SESSION, id.clone())));
                let mut sessions = lock(&self.sessions);
                sessions.push_back((caller.session(), None));
                if sessions.len() > MAX_SESSIONS {
                    sessions.pop_front();
                }
            } else if caller.session().is_empty() && message.is_request() {
                return match revision.is_some_and(|revision| revision >= FIRST_STATELESS) {
                    true => refuse(StatusCode::BAD_REQUEST, BAD_PARAMETERS, &format!("`_meta` lacks `{VERSION}`")),
                    false => refuse(StatusCode::BAD_REQUEST, INVALID, "send the Mcp-Session-Id that `initialize` gave"),
                };
            } else if !caller.session().is_empty() && !self.renew(&caller.session(), None) {
                return refuse(StatusCode::NOT_FOUND, INVALID, "there is no such session");
            }
        }
        let request = message.is_request().then(|| (message.id().clone(), message.is_stateless()));
        tokio::spawn(self.guard.clone().handle(message, caller));
        let mut answer = self.respond(items, request).await;
        answer.headers_mut().extend(new_session.map(|id| (http::HeaderName::from_static(SESSION), id)));
        answer
    }

    /// `request` is its id, and whether it is stateless.
    async fn respond(&self, mut items: Receiver<Item>, request: Option<(Value, bool)>) -> Answer {
        let (mut head, is_stateless) = (None, request.as_ref().is_some_and(|(_, is_stateless)| *is_stateless));
        loop {
            let message = match items.recv().await {
                Some(Item::Head(status, headers)) if headers.get(header::CONTENT_TYPE).is_some_and(is_event_stream) => {
                    return self.stream(status, headers, None, items, None);
                }
                Some(Item::Head(status, headers)) => {
                    head = Some((status, headers));
                    continue;
                }
                Some(Item::FromServer(received)) if head.is_some() || received.message.is_response() => {
                    self.guard.filter(received.message, received.info.as_deref())
                }
                Some(Item::FromGuard(message)) => message,
                Some(first @ Item::FromServer(_)) => {
                    return self.stream(StatusCode::OK, HeaderMap::new(), Some(first), items, None);
                }
                Some(Item::Raw(body)) => {
                    let (status, headers) = head.unwrap_or_default();
                    return response(status, headers, self.guard.filter_error_page(body));
                }
                None => match &request {
                    Some((id, _)) => Message::failure(id, "the request ended without an answer"),
                    None => return response(StatusCode::ACCEPTED, HeaderMap::new(), ""),
                },
            };
            let (status, headers) = head.unwrap_or_else(|| (status_of(&message, is_stateless), HeaderMap::new()));
            return response(status, headers, message.text);
        }
    }

    fn stream(
        &self,
        status: StatusCode,
        mut headers: HeaderMap,
        first: Option<Item>,
        items: Receiver<Item>,
        closed: Option<oneshot::Receiver<()>>,
    ) -> Answer {
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("text/event-stream"));
        headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
        response(status, headers, "")
            .map(|_| Either::Right(EventStream { guard: self.guard.clone(), first, items, closed }))
    }
}

/// Server-sent events, for as long as anything may still be said to this client.
struct EventStream {
    guard: Arc<Guard>,
    first: Option<Item>,
    items: Receiver<Item>,
    closed: Option<oneshot::Receiver<()>>,
}

impl Body for EventStream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if self.closed.as_mut().is_some_and(|closed| closed.is_terminated() || Pin::new(closed).poll(cx).is_ready()) {
            return Poll::Ready(None);
        }
        loop {
            let item = if self.first.is_some() { self.first.take() } else { ready!(self.items.poll_recv(cx)) };
            let (event, message) = match item {
                Some(Item::FromServer(received)) => {
                    (received.event, self.guard.filter(received.message, received.info.as_deref()))
                }
                Some(Item::FromGuard(message)) => (String::new(), message),
                Some(Item::Raw(bytes)) => return Poll::Ready(Some(Ok(Frame::data(bytes)))),
                Some(Item::Head(..)) => continue,
                None => return Poll::Ready(None),
            };
            let event = if event.is_empty() { "event: message\n" } else { &event };
            return Poll::Ready(Some(Ok(Frame::data(format!("{event}data: {}\n\n", message.text).into()))));
        }
    }
}
