//! A journey's client of one server.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use crate::caller::{Caller, Item};
use crate::guard::Guard;
use crate::message::{FIRST_STATELESS, Message, NO_SUCH_METHOD, VERSION};

pub struct JourneyRunner {
    pub(super) guard: Arc<Guard>,
    caller: Caller,
    items: Receiver<Item>,
    requests: u64,
    /// What each request carries in place of a session. `None` until the server has been initialized.
    meta: Option<Value>,
}

impl JourneyRunner {
    pub fn new(guard: Arc<Guard>) -> Self {
        let (caller, items) = Caller::new(None);
        guard.server.subscribe(&caller);
        Self { guard, caller, items, requests: 0, meta: None }
    }

    async fn initialize(&mut self) -> Option<Value> {
        let client = json!({ "name": "doorward", "version": env!("CARGO_PKG_VERSION") });
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        if self.request("initialize", params).await?.0.value.get("error").is_some() {
            let (info, capabilities) =
                ("io.modelcontextprotocol/clientInfo", "io.modelcontextprotocol/clientCapabilities");
            return Some(json!({ VERSION: FIRST_STATELESS, info: client, capabilities: {} }));
        }
        self.guard
            .clone()
            .handle(Message::of(json!({ "method": "notifications/initialized" })), self.caller.clone())
            .await;
        Some(Value::Null)
    }

    pub(super) async fn call(&mut self, method: &str, mut params: Value) -> Option<(Message, bool)> {
        if self.meta.is_none() {
            self.meta = self.initialize().await;
        }
        if let Some(meta) = self.meta.clone().filter(Value::is_object) {
            params["_meta"] = meta;
        }
        self.request(method, params).await
    }

    /// The answer, and whether the guard gave it.
    async fn request(&mut self, method: &str, params: Value) -> Option<(Message, bool)> {
        self.requests += 1;
        let request = Message::of(json!({ "id": self.requests, "method": method, "params": params }));
        tokio::spawn(self.guard.clone().handle(request, self.caller.clone()));
        loop {
            let (message, is_the_guards) = match self.items.recv().await? {
                Item::FromServer(received) => (self.guard.filter(received.message, received.info.as_deref()), false),
                Item::FromGuard(message) => (message, true),
                Item::Head(..) | Item::Raw(_) => continue,
            };
            if message.is_request() {
                let answer = Message::error(message.id(), NO_SUCH_METHOD, "a journey answers no questions");
                tokio::spawn(self.guard.clone().handle(answer, self.caller.clone()));
            } else if message.is_response() && *message.id() == self.requests {
                return Some((message, is_the_guards));
            }
        }
    }

    /// Ends the server.
    pub async fn finish(self) {
        drop(self.items);
        self.guard.server.close().await;
    }
}
