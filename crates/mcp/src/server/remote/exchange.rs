//! Reads what a server answers to one request, whole or as a stream of events.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Remote;
use super::events::{Event, Events};
use crate::headers::{self, PROTOCOL, SESSION};
use crate::message::{MAX_MESSAGE, Message, TOO_LARGE, is_same_id};
use crate::server::{Asked, Caller, Item, Remedy, Said};
use sandbox::lock;

const MAX_IDLE: usize = 8;
/// A stream that breaks so often in a row, with no new event, is given up.
const MAX_RESUMPTIONS: u32 = 3;
const LAST_EVENT: http::HeaderName = http::HeaderName::from_static("last-event-id");
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// One HTTP request and those that take up its stream again.
pub(super) struct Exchange<'a> {
    remote: &'a Remote,
    caller: &'a Caller,
    /// The id whose answer ends it.
    request: Option<(Value, Arc<Asked>)>,
    pub events: Events,
    pub answered: bool,
    /// Of the latest response.
    pub status: Option<StatusCode>,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(remote: &'a Remote, caller: &'a Caller, request: Option<(Value, Arc<Asked>)>) -> Self {
        Self { remote, caller, request, events: Events::default(), answered: false, status: None }
    }

    pub(super) async fn run(&mut self, method: Method, headers: HeaderMap, body: Bytes) -> Result<(), String> {
        let unreachable = |error: io::Error| format!("the server cannot be reached: {error}");
        let (response, connection) = self.remote.call(method, headers, body).await.map_err(unreachable)?;
        let (mut head, mut body) = response.into_parts();
        self.status = Some(head.status);
        // A client that followed it would go round the guard.
        if head.status.is_redirection() {
            let place = head.headers.get(LOCATION).and_then(|place| place.to_str().ok()?.split('?').next());
            let place = place.unwrap_or("no URL");
            return Err(format!(
                "the server redirects to {place:.300}; if that is the server, make it the guard's URL"
            ));
        }
        let is_stream = head.headers.get(CONTENT_TYPE).is_some_and(is_event_stream);
        if let Some(id) = head.headers.get(SESSION).filter(|_| self.begins_the_session()) {
            lock(&self.remote.session).headers.insert(SESSION, id.clone());
        }
        headers::drop_hop_by_hop(&mut head.headers);
        if head.headers.get("content-encoding").is_some_and(|coding| coding != "identity") {
            return Err("the server's answer is compressed, which was not asked for".into());
        }
        if is_stream {
            self.tell_over_http(Item::Head(head.status, head.headers)).await;
            self.events.begin_anew();
            while !self.answered
                && let Some(frame) = body.frame().await
            {
                let Ok(chunk) = frame.map_err(|error| format!("the server's stream broke: {error}"))?.into_data()
                else {
                    continue;
                };
                let Some(events) = self.events.feed(&chunk) else {
                    // To take the stream up after it would be to wait for an answer that has gone by.
                    self.events.last_id = None;
                    return Err(TOO_LARGE.into());
                };
                for event in events {
                    self.take_event(event).await;
                }
            }
            // A stream that ends with its answer leaves a connection for the next request.
            let _ = timeout(Duration::from_millis(20), body.frame()).await;
        } else {
            let whole = Limited::new(body, MAX_MESSAGE).collect().await;
            let whole = whole.map_err(|error| format!("the server's answer cannot be read: {error}"))?.to_bytes();
            self.take_whole(head.status, head.headers, whole).await?;
        }
        let mut idle = lock(&self.remote.idle);
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
        Ok(())
    }

    async fn take_event(&mut self, Event { data, other_lines }: Event) {
        let read = if data.trim_ascii().is_empty() {
            Err(Remedy::None)
        } else {
            Message::read(data).map_err(|unsound| self.remote.news.remedy(unsound))
        };
        match read {
            Ok(message) => return self.deliver(message, other_lines).await,
            Err(Remedy::Fail(id, why)) => {
                let id = self.request.as_ref().map_or(&id, |(id, _)| id);
                return self.deliver(Message::failure(id, &why), other_lines).await;
            }
            Err(Remedy::Reply(reply)) => self.remote.post_aside(self.caller.headers.clone(), reply).await,
            Err(Remedy::None) => {}
        }
        self.tell_over_http(Item::Raw(format!("{other_lines}data: \n\n").into())).await;
    }

    async fn take_whole(&mut self, status: StatusCode, headers: HeaderMap, body: Bytes) -> Result<(), String> {
        // It is said only once a lost session has been replaced, since the client may try again at once.
        if status == StatusCode::NOT_FOUND
            && self.caller.headers.is_none()
            && self.remote.session_headers().contains_key(SESSION)
        {
            return Err(format!("the server's URL answered {status}"));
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
                    return Err(format!("the server answered {status}"));
                }
                self.tell_over_http(Item::Head(status, headers)).await;
                self.deliver(message, String::new()).await;
            }
            Err(unsound) if status.is_success() && !body.trim_ascii().is_empty() && self.request.is_some() => {
                return Err(format!("the server's answer is refused: {}", unsound.why));
            }
            Err(_) if self.caller.headers.is_some() => {
                self.caller.tell(Item::Head(status, headers)).await;
                self.caller.tell(Item::Raw(if status.is_success() { Bytes::new() } else { body })).await;
            }
            Err(_) if status.is_success() => {}
            Err(_) => {
                let start = String::from_utf8_lossy(&body[..body.len().min(1000)]);
                return Err(format!("the server's URL answered {status}: {}", start.trim()));
            }
        }
        Ok(())
    }

    /// Opens a stream with `GET`, from the last event if there was one. Returns after new events.
    pub(super) async fn resume(&mut self) -> Result<(), String> {
        let mut tries = 0;
        while !self.answered && tries < MAX_RESUMPTIONS {
            let (mut headers, before) = (self.remote.session_headers(), self.events.last_id.clone());
            headers.extend(before.as_deref().and_then(|id| HeaderValue::from_str(id).ok()).map(|id| (LAST_EVENT, id)));
            if before.is_some() || tries > 0 {
                sleep(self.events.retry.unwrap_or(Duration::from_secs(1)).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            }
            let began = std::time::Instant::now();
            let outcome = self.run(Method::GET, headers, Bytes::new()).await;
            // One that stood for a while was only idle for too long.
            let was_of_use = self.events.last_id != before || began.elapsed() > Duration::from_secs(5);
            tries = if was_of_use { 0 } else { tries + 1 };
            if !was_of_use {
                outcome?;
            }
        }
        if self.answered { Ok(()) } else { Err("the server's stream ends again and again".into()) }
    }

    fn begins_the_session(&self) -> bool {
        self.caller.headers.is_none() && self.request.as_ref().is_some_and(|(_, asked)| asked.method == "initialize")
    }

    async fn deliver(&mut self, message: Message, event: String) {
        self.remote.news.hear(&message);
        let answers =
            message.is_response() && self.request.as_ref().is_some_and(|(id, _)| is_same_id(id, message.id()));
        self.answered |= answers;
        let agreed = message.value["result"]["protocolVersion"].as_str().filter(|_| self.begins_the_session());
        if let Some(version) = agreed.and_then(|version| HeaderValue::from_str(version).ok()) {
            lock(&self.remote.session).headers.insert(PROTOCOL, version);
        }
        let asked = self.request.as_ref().filter(|_| answers || !message.is_response()).map(|(_, asked)| asked.clone());
        self.caller.tell(Item::Said(Said { message, asked, event })).await;
    }

    async fn tell_over_http(&self, item: Item) {
        if self.caller.headers.is_some() {
            self.caller.tell(item).await;
        }
    }

    /// No request is left without an answer, unless its client can take the stream up by itself.
    pub(super) async fn conclude(&self, outcome: Result<(), String>) {
        let why = match (outcome, &self.caller.headers) {
            _ if self.answered => return,
            (Ok(()), Some(_)) => return,
            (Err(_), Some(_)) if self.events.last_id.is_some() => return,
            (_, None) if self.request.is_none() => return,
            (Ok(()), None) => "the server's response ended without an answer".to_owned(),
            (Err(why), _) => why,
        };
        self.tell_over_http(Item::Head(StatusCode::BAD_GATEWAY, HeaderMap::new())).await;
        let id = self.request.as_ref().map_or(&Value::Null, |(id, _)| id);
        // It may quote the server.
        self.caller.tell(Item::said(Message::failure(id, &why), None)).await;
    }
}

pub(crate) fn is_event_stream(kind: &HeaderValue) -> bool {
    kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")
}
