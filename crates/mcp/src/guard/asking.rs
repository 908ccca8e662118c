//! The requests that the guard makes of the server by itself: for its lists, and for the steps of a plan.

use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use serde_json::{Map, Value, json};

use super::Guard;
use crate::message::{FAILED, Message};
use crate::server::{Asked, Caller, Item};
use crate::{Server, headers};

/// What makes a request one of a certain client's: its session, or its revision and capabilities.
#[derive(Clone, Default)]
pub(super) struct Manner {
    pub headers: Option<HeaderMap>,
    pub meta: Map<String, Value>,
}

impl Manner {
    pub(super) fn of(request: &Message, caller: &Caller) -> Self {
        let meta = request.params()["_meta"].as_object().into_iter().flatten();
        let meta = meta.filter(|(key, _)| request.is_stateless() && key.starts_with("io.modelcontextprotocol/"));
        Self { headers: caller.headers.clone(), meta: meta.map(|(key, value)| (key.clone(), value.clone())).collect() }
    }
}

/// Tells the server if the guard stops waiting for a request of its own.
struct Unanswered<'a> {
    server: &'a Server,
    /// `None` once there is nothing to cancel.
    id: Option<&'a Value>,
    like: &'a Manner,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.id.inspect(|id| self.server.cancel(id, self.like.headers.clone()));
    }
}

impl Guard {
    /// Makes a request as `like` was. Returns its answer, after the head that came
    /// with it. What the server says meanwhile goes to `caller`.
    pub(super) async fn ask_server(
        &self,
        (method, mut params): (&str, Value),
        like: &Manner,
        caller: Option<&Caller>,
        asked: Asked,
    ) -> (Option<Item>, Message) {
        let id = json!(format!("doorward-{}-{}", self.enforcer.log.run, self.own_requests.fetch_add(1, Relaxed)));
        if !like.meta.is_empty() {
            params["_meta"] = like.meta.clone().into();
        }
        let request = Message::of(json!({ "id": id, "method": method, "params": params }));
        let (mut own, mut items) = Caller::new(like.headers.clone());
        own.headers.iter_mut().for_each(|headers| headers::repeat(headers, &request, asked.tool.as_deref()));
        let asked = Asked { method: method.into(), is_stateless: request.is_stateless(), ..asked };
        let needs_notice = !own.cancels_by_closing(asked.is_stateless);
        let mut unanswered = Unanswered { server: &self.server, id: needs_notice.then_some(&id), like };
        let sending = async move { self.server.send(request, &own, asked).await };
        let hearing = async {
            let mut head = None;
            while let Some(item) = items.recv().await {
                match item {
                    Item::Said(said) if said.message.is_response() => return (head, said.message),
                    Item::Own(message) => return (head, message),
                    Item::Head(status, _) if !status.is_success() => head = Some(item),
                    Item::Said(mut said) => {
                        // Its place in a stream of the guard's means nothing to the client.
                        said.event.clear();
                        if let Some(caller) = caller {
                            caller.tell(Item::Said(said)).await;
                        }
                    }
                    Item::Raw(page) if head.is_some() => {
                        let start = String::from_utf8_lossy(&page[..page.len().min(1000)]);
                        return (head, Message::error(&id, FAILED, start.trim()));
                    }
                    Item::Head(..) | Item::Raw(_) => {}
                }
            }
            (head, Message::failure(&id, "the server gave no answer"))
        };
        let ((), answer) = tokio::join!(sending, hearing);
        unanswered.id.take();
        answer
    }
}
