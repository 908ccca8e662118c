//! A request's body: as observers read ahead in it, and as it is sent.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::Notify;

use crate::http::body::{AnyBody, BoxError, NextFrame};
use crate::http::outbox::InterimAnswers;

/// The most of a body that is read before the origin sees any of the request.
pub(super) const READ_AHEAD: usize = 1 << 20;

/// How long a body waits for an origin that never says "100 Continue".
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// A body of which the start may have been read already.
#[derive(Default)]
pub(super) struct RequestBody {
    read: Vec<u8>,
    length: Option<u64>,
    /// What ended the reading ahead, unless that was the limit.
    stopped_by: Option<NextFrame>,
    pub rest: AnyBody,
}

impl RequestBody {
    pub(super) fn new(rest: AnyBody) -> Self {
        Self { read: Vec::new(), length: rest.size_hint().exact(), stopped_by: None, rest }
    }

    /// The stated length of all of it.
    pub(super) fn length(&self) -> Option<u64> {
        self.length
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_end_stream() && self.read.is_empty()
    }

    /// The whole body, if it has at most `limit` bytes.
    pub(super) async fn read_ahead(&mut self, limit: usize) -> Option<&[u8]> {
        while self.stopped_by.is_none() && self.read.len() <= limit {
            match self.rest.frame().await {
                Some(Ok(frame)) if frame.is_data() => self.keep(frame.into_data().unwrap_or_default(), limit),
                other => self.stopped_by = Some(other),
            }
        }
        self.was_read_whole().then_some(&self.read)
    }

    /// The first piece is often the whole that an earlier observer has read, and is then not copied.
    fn keep(&mut self, piece: Bytes, limit: usize) {
        match self.read.is_empty() {
            true => self.read = piece.into(),
            false => self.read.extend_from_slice(&piece),
        }
        let expected = self.length.map_or(0, |length| limit.min(length as usize));
        self.read.reserve_exact(expected.saturating_sub(self.read.len()));
    }

    /// Takes all of it, if it has at most `limit` bytes.
    pub(super) async fn take_whole(&mut self, limit: usize) -> Option<Bytes> {
        self.read_ahead(limit).await?;
        Some(self.take_read().unwrap_or_default())
    }

    /// What has been read ahead.
    pub(super) fn start(&self) -> &[u8] {
        &self.read
    }

    pub(super) fn was_read_whole(&self) -> bool {
        matches!(self.stopped_by, Some(None))
    }

    /// Takes what was read ahead, if anything was.
    pub(super) fn take_read(&mut self) -> Option<Bytes> {
        (!self.read.is_empty()).then(|| std::mem::take(&mut self.read).into())
    }

    /// Whether `poll_frame` has nothing more to give.
    pub(super) fn is_at_end(&self) -> bool {
        self.is_empty() && self.stopped_by.is_none()
    }

    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let pending = self.take_read().map(|read| Some(Ok(Frame::data(read)))).or_else(|| self.stopped_by.take());
        pending.map_or_else(|| Pin::new(&mut self.rest).poll_frame(cx), Poll::Ready)
    }
}

/// What hyper sends. It is small, since hyper's queue has room for many.
pub(super) struct Outgoing {
    /// `None` for a request without a body.
    body: Option<Box<RequestBody>>,
    /// Ends when the origin wants the body.
    go_ahead: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Outgoing {
    pub(super) fn take_from(body: &mut RequestBody) -> Self {
        Self { body: (!body.is_empty()).then(|| Box::new(std::mem::take(body))), go_ahead: None }
    }

    /// A request without a body can be sent again.
    pub(super) fn copy_if_bodiless(request: &Request<Self>) -> Option<Request<Self>> {
        let mut copy = request.body().body.is_none().then(|| Request::new(Self { body: None, go_ahead: None }))?;
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        (*copy.version_mut(), *copy.headers_mut()) = (request.version(), request.headers().clone());
        Some(copy)
    }

    /// hyper tells the client to continue when the body is first read, so with `Expect` that waits for the
    /// origin's own "100 Continue". Other interim answers are passed on.
    pub(super) fn follow_interim_answers(request: &mut Request<Self>) {
        let continued = request.headers().contains_key(EXPECT).then(|| Arc::new(Notify::new()));
        let (notify, client) = (continued.clone(), request.extensions().get::<Weak<InterimAnswers>>().cloned());
        hyper::ext::on_informational(request, move |answer| match answer.status() {
            StatusCode::CONTINUE => notify.iter().for_each(|notify| notify.notify_one()),
            status => {
                client.iter().filter_map(Weak::upgrade).for_each(|it| it.pass_on(status, answer.headers().clone()))
            }
        });
        let Some(continued) = continued else { return };
        let wait = async move { drop(tokio::time::timeout(CONTINUE_TIMEOUT, continued.notified()).await) };
        request.body_mut().go_ahead = Some(Box::pin(wait));
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let Self { body: Some(body), go_ahead } = &mut *self else { return Poll::Ready(None) };
        if let Some(wait) = go_ahead {
            ready!(wait.as_mut().poll(cx));
            *go_ahead = None;
        }
        body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.is_at_end())
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(Some(0), |body| body.length).map(SizeHint::with_exact).unwrap_or_default()
    }
}
