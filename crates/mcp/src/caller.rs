//! A client of the guard, and the queue of what is sent back to it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::headers::SESSION;
use crate::message::Message;

/// What comes back to a client.
pub(crate) enum Item {
    /// The start of an answer over HTTP.
    Head(StatusCode, HeaderMap),
    /// The guard has yet to filter it.
    FromServer(ServerMessage),

    FromGuard(Message),
    /// A part of an HTTP body that is not a message: an error page, or an event without data.
    Raw(Bytes),
}

pub(crate) struct ServerMessage {
    pub message: Message,
    /// The request that it answers or came with, where that is known.
    pub info: Option<Arc<RequestInfo>>,
    /// The other lines of its server-sent event.
    pub event: String,
}

/// What the guard remembers of a request.
#[derive(Default)]
pub(crate) struct RequestInfo {
    pub method: String,
    /// Its line in the record.
    pub seq: Option<u64>,
    pub is_stateless: bool,
    /// The definition of the tool that it calls.
    pub tool: Option<Arc<Value>>,
}

/// Who sent a message, and where its answers go.
#[derive(Clone)]
pub(crate) struct Caller {
    pub sink: mpsc::Sender<Item>,
    /// Those of a client over HTTP, which has a sink for each request.
    pub headers: Option<HeaderMap>,
}

impl Item {
    /// One that came in no server-sent event.
    pub(crate) fn from_server(message: Message, info: Option<Arc<RequestInfo>>) -> Self {
        Self::FromServer(ServerMessage { message, info, event: String::new() })
    }
}

impl Caller {
    pub(crate) fn new(headers: Option<HeaderMap>) -> (Self, mpsc::Receiver<Item>) {
        let (sink, items) = mpsc::channel(32);
        (Self { sink, headers }, items)
    }

    /// Ids are unique only within one of these.
    pub(crate) fn session(&self) -> String {
        let id = self.headers.as_ref().and_then(|headers| headers.get(SESSION)?.to_str().ok());
        id.unwrap_or_default().to_owned()
    }

    /// Without sessions an id says nothing of whose request it is. There, to close the response is to cancel.
    pub(crate) fn cancels_by_closing(&self, is_stateless: bool) -> bool {
        is_stateless && self.headers.is_some()
    }

    pub(crate) async fn send(&self, item: Item) {
        // A client that has gone needs no answer.
        let _ = self.sink.send(item).await;
    }
}
