//! Reads what a server answers to one request, whole or as a stream of events.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use sandbox::lock;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::endpoint::Endpoint;
use super::events::{Event, Events, is_event_stream};
use super::monitor::Recovery;
use crate::caller::{Caller, Item, RequestInfo, ServerMessage};
use crate::headers::{self, PROTOCOL, SESSION};
use crate::message::{HTTP_STATUS, MAX_MESSAGE, Message, MessageError, URL_REFUSAL, is_same_id};
use crate::oauth::Challenge;

/// A stream that breaks so often in a row, with no new event, is given up.
const MAX_RESUMPTIONS: u32 = 3;
const LAST_EVENT: http::HeaderName = http::HeaderName::from_static("last-event-id");
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(super) enum ExchangeError {
    #[error("the server's answer is compressed, which was not asked for")]
    Compressed,
    #[error("the server's stream ends again and again")]
    TooManyResumptions,
    #[error("the server's response ended without an answer")]
    NoAnswer,
    #[error("the server cannot be reached: {0}")]
    Unreachable(io::Error),
    #[error("the server redirects to {0:.300}; if that is the server, make it the guard's URL")]
    Redirect(String),
    #[error("the server's stream broke: {0}")]
    StreamBroke(hyper::Error),
    #[error("{}", MessageError::TooLarge)]
    EventTooLarge,
    #[error("the server's answer cannot be read: {0}")]
    Unreadable(Box<dyn std::error::Error + Send + Sync>),
    #[error("the server's answer is refused: {0}")]
    Malformed(MessageError),
    #[error("{0}")]
    SignIn(String),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the server's URL answered {0}: {1}")]
    ErrorPage(StatusCode, String),
    #[error("the server's URL answered {0}")]
    SessionLost(StatusCode),
    #[error("the server had lost its session, and a new one has begun; try again")]
    SessionRenewed,
}

/// One HTTP request and those that resume its stream.
pub(super) struct Exchange<'a> {
    endpoint: &'a Endpoint,
    caller: &'a Caller,
    /// The id whose answer ends it.
    request: Option<(Value, Arc<RequestInfo>)>,
    pub events: Events,
    pub answered: bool,
    /// Of the latest response.
    pub status: Option<StatusCode>,
    /// Why the door answered in the server's place.
    refusal: Option<String>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(endpoint: &'a Endpoint, caller: &'a Caller, request: Option<(Value, Arc<RequestInfo>)>) -> Self {
        Self { endpoint, caller, request, events: Events::default(), answered: false, status: None, refusal: None }
    }

    pub(super) async fn run(&mut self, method: Method, headers: HeaderMap, body: Bytes) -> Result<(), ExchangeError> {
        let (response, connection) =
            self.endpoint.call(method, headers, body).await.map_err(ExchangeError::Unreachable)?;
        let (mut head, mut body) = response.into_parts();
        self.status = Some(head.status);
        self.refusal = head.headers.get("doorward-refusal").and_then(|reason| Some(reason.to_str().ok()?.into()));
        // A client on streams would never see the challenge.
        if self.caller.headers.is_none() && Challenge::in_answer(head.status, &head.headers).is_some() {
            return Err(ExchangeError::SignIn(self.endpoint.login.advice(head.status)));
        }
        // A client that followed it would go round the guard.
        if head.status.is_redirection() {
            let place = head.headers.get(LOCATION).and_then(|place| place.to_str().ok()?.split('?').next());
            return Err(ExchangeError::Redirect(place.unwrap_or("no URL").to_owned()));
        }
        let is_stream = head.headers.get(CONTENT_TYPE).is_some_and(is_event_stream);
        if let Some(id) = head.headers.get(SESSION).filter(|_| self.begins_the_session()) {
            lock(&self.endpoint.agreed).insert(SESSION, id.clone());
        }
        headers::drop_hop_by_hop(&mut head.headers);
        if head.headers.get("content-encoding").is_some_and(|coding| coding != "identity") {
            return Err(ExchangeError::Compressed);
        }
        if is_stream {
            self.send_if_http(Item::Head(head.status, head.headers)).await;
            self.events.reset();
            while !self.answered
                && let Some(frame) = body.frame().await
            {
                let Ok(chunk) = frame.map_err(ExchangeError::StreamBroke)?.into_data() else {
                    continue;
                };
                let Some(events) = self.events.feed(&chunk) else {
                    // A resumed stream would never bring the answer that was skipped.
                    self.events.last_id = None;
                    return Err(ExchangeError::EventTooLarge);
                };
                for event in events {
                    self.take_event(event).await;
                }
            }
            // A stream that ends with its answer leaves a connection for the next request.
            let _ = timeout(Duration::from_millis(20), body.frame()).await;
        } else {
            let whole = Limited::new(body, MAX_MESSAGE).collect().await;
            let whole = whole.map_err(ExchangeError::Unreadable)?.to_bytes();
            self.take_whole(head.status, head.headers, whole).await?;
        }
        self.endpoint.keep_idle(connection);
        Ok(())
    }

    async fn take_event(&mut self, Event { data, other_lines }: Event) {
        let read = if data.trim_ascii().is_empty() {
            Err(Recovery::None)
        } else {
            Message::read(data).map_err(|malformed| self.endpoint.monitor.recover(malformed))
        };
        match read {
            Ok(message) => return self.deliver(message, other_lines).await,
            Err(Recovery::Fail(id, why)) => {
                let id = self.request.as_ref().map_or(&id, |(id, _)| id);
                return self.deliver(Message::failure(id, &why), other_lines).await;
            }
            Err(Recovery::Reply(reply)) => self.endpoint.post_without_answer(self.caller.headers.clone(), reply).await,
            Err(Recovery::None) => {}
        }
        self.send_if_http(Item::Raw(format!("{other_lines}data: \n\n").into())).await;
    }

    async fn take_whole(&mut self, status: StatusCode, headers: HeaderMap, body: Bytes) -> Result<(), ExchangeError> {
        // It is said only once a lost session has been replaced, since the client may try again at once.
        if status == StatusCode::NOT_FOUND
            && self.caller.headers.is_none()
            && self.endpoint.session_headers().contains_key(SESSION)
        {
            return Err(ExchangeError::SessionLost(status));
        }
        match Message::read(body.to_vec()) {
            Ok(mut message) => {
                // An error about the request as a whole may name no id, and on streams could not be matched.
                if let Some((id, _)) = self.request.as_ref().filter(|_| self.caller.headers.is_none())
                    && message.is_response()
                    && !status.is_success()
                {
                    message.set(&["id"], id.clone());
                }
                let is_for_nobody = self.caller.headers.is_none() && self.request.is_none();
                if is_for_nobody && !status.is_success() {
                    return Err(ExchangeError::Status(status));
                }
                self.send_if_http(Item::Head(status, headers)).await;
                self.deliver(message, String::new()).await;
            }
            Err(malformed) if status.is_success() && !body.trim_ascii().is_empty() && self.request.is_some() => {
                return Err(ExchangeError::Malformed(malformed.error));
            }
            Err(_) if self.caller.headers.is_some() => {
                self.caller.send(Item::Head(status, headers)).await;
                self.caller.send(Item::Raw(if status.is_success() { Bytes::new() } else { body })).await;
            }
            Err(_) if status.is_success() => {}
            Err(_) => {
                let start = String::from_utf8_lossy(&body[..body.len().min(1000)]);
                return Err(ExchangeError::ErrorPage(status, start.trim().to_owned()));
            }
        }
        Ok(())
    }

    /// Opens a stream with `GET`, from the last event if there was one. Returns after new events.
    pub(super) async fn resume(&mut self) -> Result<(), ExchangeError> {
        let mut tries = 0;
        while !self.answered && tries < MAX_RESUMPTIONS {
            let (mut headers, before) = (self.endpoint.session_headers(), self.events.last_id.clone());
            headers.extend(before.as_deref().and_then(|id| HeaderValue::from_str(id).ok()).map(|id| (LAST_EVENT, id)));
            if before.is_some() || tries > 0 {
                sleep(self.events.retry.unwrap_or(Duration::from_secs(1)).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            }
            let began = std::time::Instant::now();
            let outcome = self.run(Method::GET, headers, Bytes::new()).await;
            // One that stood for a while was only idle for too long.
            let made_progress = self.events.last_id != before || began.elapsed() > Duration::from_secs(5);
            tries = if made_progress { 0 } else { tries + 1 };
            if !made_progress {
                outcome?;
            }
        }
        if self.answered { Ok(()) } else { Err(ExchangeError::TooManyResumptions) }
    }

    fn begins_the_session(&self) -> bool {
        self.caller.headers.is_none() && self.request.as_ref().is_some_and(|(_, info)| info.method == "initialize")
    }

    async fn deliver(&mut self, message: Message, event: String) {
        self.endpoint.monitor.note_list_change(&message);
        let answers =
            message.is_response() && self.request.as_ref().is_some_and(|(id, _)| is_same_id(id, message.id()));
        self.answered |= answers;
        let agreed = message.value["result"]["protocolVersion"].as_str().filter(|_| self.begins_the_session());
        if let Some(version) = agreed.and_then(|version| HeaderValue::from_str(version).ok()) {
            lock(&self.endpoint.agreed).insert(PROTOCOL, version);
        }
        let info = self.request.as_ref().filter(|_| answers || !message.is_response()).map(|(_, info)| info.clone());
        self.caller.send(Item::FromServer(ServerMessage { message, info, event })).await;
    }

    async fn send_if_http(&self, item: Item) {
        if self.caller.headers.is_some() {
            self.caller.send(item).await;
        }
    }

    /// No request is left without an answer, unless its client can resume the stream itself.
    pub(super) async fn conclude(&self, outcome: Result<(), ExchangeError>) {
        let why = match (outcome, &self.caller.headers) {
            _ if self.answered => return,
            (Ok(()), Some(_)) => return,
            (Err(_), Some(_)) if self.events.last_id.is_some() => return,
            (_, None) if self.request.is_none() => return,
            (Ok(()), None) => ExchangeError::NoAnswer,
            (Err(why), _) => why,
        };
        self.send_if_http(Item::Head(StatusCode::BAD_GATEWAY, HeaderMap::new())).await;
        let id = self.request.as_ref().map_or(&Value::Null, |(id, _)| id);
        // It may quote the server.
        let mut failure = Message::failure(id, &why.to_string());
        match (&self.refusal, self.status.filter(|status| !status.is_success())) {
            (Some(reason), _) => failure.set(&["error", "data"], json!({ URL_REFUSAL: reason })),
            (None, Some(status)) => failure.set(&["error", "data"], json!({ HTTP_STATUS: status.as_u16() })),
            (None, None) => {}
        }
        self.caller.send(Item::from_server(failure, None)).await;
    }
}
