//! The seam for whatever reads bodies. An observer is made for one allowed request, and follows it to the end
//! of its answer.

use std::time::Duration;

use bytes::Bytes;
use enforce::Refusal;
use http::{request, response};

use crate::http::body::{AnyBody, BoxError};
use crate::http::model_socket::ModelSocket;
use crate::http::request_body::RequestBody;

pub(super) trait Observer: Send {
    /// Before any of the request leaves. It may read ahead in the body and refuse, or put a body of its own in
    /// its place. Such a body refuses later through the request's pass, and then fails.
    fn request(
        &mut self,
        head: &mut request::Parts,
        body: &mut RequestBody,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;

    /// Before the run gets any of the answer. To see it stream, return a body that wraps `body`. The error says
    /// why the answer cannot be given.
    fn response(&mut self, _head: &mut response::Parts, body: AnyBody) -> Result<AnyBody, BoxError> {
        Ok(body)
    }

    /// After a switch to WebSocket. It is called once for data messages, and once for control frames.
    fn message_filters(&self, direction: Direction) -> Vec<Box<dyn MessageFilter>>;

    /// Also after the switch: what must see each message whole, once the filters have.
    fn message_gate(&mut self) -> Option<ModelSocket> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    ToOrigin,
    ToClient,
}

/// Reads WebSocket messages as they stream. It may hold bytes back or overwrite them, but must keep their number.
pub(crate) trait MessageFilter: Send {
    /// Returns what may go on now.
    fn push(&mut self, chunk: Bytes) -> Result<Bytes, Refusal>;

    /// Returns what was held back.
    fn flush(&mut self, ends_message: bool) -> Result<Bytes, Refusal>;

    /// How long to wait for more before a `flush`.
    fn timeout(&self) -> Option<Duration>;
}

/// The first is nearer to the client. Pairs, unlike a list of trait objects, cost no allocation.
impl<A: Observer, B: Observer> Observer for (A, B) {
    async fn request(&mut self, head: &mut request::Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        self.0.request(head, body).await?;
        self.1.request(head, body).await
    }

    fn response(&mut self, head: &mut response::Parts, body: AnyBody) -> Result<AnyBody, BoxError> {
        let body = self.1.response(head, body)?;
        self.0.response(head, body)
    }

    fn message_filters(&self, direction: Direction) -> Vec<Box<dyn MessageFilter>> {
        let (near, far) = (self.0.message_filters(direction), self.1.message_filters(direction));
        let both = if direction == Direction::ToOrigin { [near, far] } else { [far, near] };
        both.into_iter().flatten().collect()
    }

    fn message_gate(&mut self) -> Option<ModelSocket> {
        self.0.message_gate().or_else(|| self.1.message_gate())
    }
}
