//! The requests that the guard makes of the server by itself: for its lists, and for the steps of a plan.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::catalogue::ClientContext;
use super::state::Guard;
use crate::caller::{Caller, Item, RequestInfo};
use crate::headers;
use crate::message::{FAILED, Message};
use crate::pass::Outgoing;
use crate::server::Server;

/// Tells the server if the guard stops waiting for a request of its own.
struct CancelOnDrop<'a> {
    server: &'a Server,
    /// `None` once there is nothing to cancel.
    id: Option<&'a Value>,
    context: &'a ClientContext,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.id.inspect(|id| self.server.cancel(id, self.context.headers.clone()));
    }
}

impl Guard {
    pub(super) fn new_request_id(&self) -> Value {
        json!(format!("doorward-{}-{}", self.enforcer.log.run, self.own_requests.fetch_add(1, Relaxed)))
    }

    /// Sends a request in the context of a client. Returns its answer, after the HTTP head if that is a failure.
    /// What the server sends meanwhile goes to `caller`.
    pub(super) async fn ask_server(
        &self,
        outgoing: Outgoing,
        context: &ClientContext,
        caller: Option<&Caller>,
        info: RequestInfo,
    ) -> (Option<Item>, Message) {
        let request = outgoing.message();
        let (id, method) = (request.id().clone(), request.method().unwrap_or_default());
        let (mut own, mut items) = Caller::new(context.headers.clone());
        own.headers.iter_mut().for_each(|headers| headers::mirror_body(headers, request, info.tool.as_deref()));
        let info = RequestInfo { method: method.into(), is_stateless: request.is_stateless(), ..info };
        let needs_notice = !own.cancels_by_closing(info.is_stateless);
        let mut unanswered = CancelOnDrop { server: &self.server, id: needs_notice.then_some(&id), context };
        let sending = async move { self.server.send(outgoing, &own, info).await };
        let receiving = async {
            let mut head = None;
            while let Some(item) = items.recv().await {
                match item {
                    Item::FromServer(received) if received.message.is_response() => return (head, received.message),
                    Item::FromGuard(message) => return (head, message),
                    Item::Head(status, _) if !status.is_success() => head = Some(item),
                    Item::FromServer(mut received) => {
                        // Its place in a stream of the guard's means nothing to the client.
                        received.event.clear();
                        if let Some(caller) = caller {
                            caller.send(Item::FromServer(received)).await;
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
        let ((), answer) = tokio::join!(sending, receiving);
        unanswered.id.take();
        answer
    }
}
