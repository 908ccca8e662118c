//! A body as observers hand it on, and an answer's body on its way into the run.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use enforce::RequestPass;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type NextFrame = Option<Result<Frame<Bytes>, BoxError>>;

#[derive(Default)]
pub(super) enum AnyBody {
    #[default]
    Empty,
    /// As it comes from a client or an origin, with no allocation.
    Received(Incoming),
    Boxed(UnsyncBoxBody<Bytes, BoxError>),
}

impl AnyBody {
    pub(super) fn boxed(body: impl Body<Data = Bytes, Error = BoxError> + Send + 'static) -> Self {
        Self::Boxed(UnsyncBoxBody::new(body))
    }

    pub(super) fn whole(bytes: Bytes) -> Self {
        Self::boxed(http_body_util::Full::new(bytes).map_err(|never| match never {}))
    }
}

impl Body for AnyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        match &mut *self {
            Self::Empty => Poll::Ready(None),
            Self::Received(body) => Pin::new(body).poll_frame(cx).map_err(BoxError::from),
            Self::Boxed(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Received(body) => body.is_end_stream(),
            Self::Boxed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Received(body) => body.size_hint(),
            Self::Boxed(body) => body.size_hint(),
        }
    }
}

pub(super) struct ResponseBody {
    body: AnyBody,
    /// It waits one poll, so that what came before it reaches the client.
    error: Option<BoxError>,
    /// The request is under way until its answer has ended.
    _request: Option<Arc<RequestPass>>,
}

impl ResponseBody {
    pub(super) fn new(body: AnyBody, request: Arc<RequestPass>) -> Self {
        Self { body, error: None, _request: Some(request) }
    }

    /// For an answer that the door gives itself.
    pub(super) fn text(text: impl Into<Bytes>) -> Self {
        Self { body: AnyBody::whole(text.into()), error: None, _request: None }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let Some(Err(error)) = frame else { return Poll::Ready(frame) };
        // As an error of its own: an HTTP/2 origin's reset with "no error" must not pass for an end.
        self.error = Some(describe(&*error).into());
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.error.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Says when bytes that a scanner holds back must be flushed.
#[derive(Default)]
pub(super) struct FlushTimer(Option<Pin<Box<Sleep>>>);

impl FlushTimer {
    pub(super) fn poll_expired(&mut self, timeout: Option<Duration>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(timeout) = timeout else { return Poll::Pending };
        ready!(self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout))).as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(())
    }
}

/// An error with its causes.
pub(super) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)).join(": ")
}
