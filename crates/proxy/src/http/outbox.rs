//! What hyper will not write on an HTTP/1.1 connection: interim answers such as 103, and trailers that were not
//! announced. They are put into the stream when hyper flushes, since then it holds nothing that must go first.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use enforce::RequestPass;
use http::{HeaderMap, StatusCode, Version, header, request};
use hyper::body::{Body, SizeHint};
use sandbox::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::http::MAX_HEAD;
use crate::http::body::{BoxError, NextFrame};

/// How hyper ends a chunked body. Trailers go before the last line end.
const END_OF_CHUNKS: &[u8] = b"0\r\n\r\n";

/// One for each connection. Whoever waits for it must be polled by that connection's task.
#[derive(Clone, Default)]
pub(super) struct Outbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_filled: AtomicBool,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    answers: Vec<u8>,
    trailers: Vec<u8>,
}

impl Outbox {
    fn fill(&self, fill: impl FnOnce(&mut Waiting)) {
        let mut waiting = lock(&self.0.waiting);
        fill(&mut waiting);
        self.0.is_filled.store(true, Relaxed);
    }

    /// The flush that takes what waits wakes the task.
    pub(super) fn poll_taken(&self) -> Poll<()> {
        if self.0.is_filled.load(Relaxed) { Poll::Pending } else { Poll::Ready(()) }
    }

    pub(super) fn stream<S>(&self, stream: S) -> OutboxStream<S> {
        OutboxStream { stream, outbox: self.clone(), unwritten: Bytes::new(), trailers: Vec::new() }
    }

    pub(super) fn body<B>(&self, body: B) -> WithTrailers<B> {
        WithTrailers { body, outbox: self.clone(), is_ending: false }
    }
}

fn write_fields(fields: &HeaderMap, bytes: &mut Vec<u8>) {
    for (name, value) in fields {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
}

/// Passes one request's interim answers to its client, for as long as it is kept.
pub(super) struct InterimAnswers {
    outbox: Outbox,
    client: Waker,
    request: Arc<RequestPass>,
    /// Takes credentials out of an answer's headers.
    mask: fn(&RequestPass, &mut HeaderMap),
}

impl InterimAnswers {
    /// Leaves a [`Weak`] of itself in `head`, for whoever sends the request.
    pub(super) async fn attach(
        head: &mut request::Parts,
        request: &Arc<RequestPass>,
        mask: fn(&RequestPass, &mut HeaderMap),
    ) -> Option<Arc<Self>> {
        let outbox = head.extensions.remove::<Outbox>().filter(|_| head.version == Version::HTTP_11)?;
        let client = std::future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let answers = Arc::new(Self { outbox, client, request: request.clone(), mask });
        head.extensions.insert::<Weak<Self>>(Arc::downgrade(&answers));
        Some(answers)
    }

    pub(super) fn pass_on(&self, status: StatusCode, mut headers: HeaderMap) {
        self.request.note_answer(status);
        (self.mask)(&self.request, &mut headers);
        self.outbox.fill(|Waiting { answers, .. }| {
            // They are only hints, so a client that does not read loses some.
            if answers.len() < MAX_HEAD {
                let reason = status.canonical_reason().unwrap_or_default();
                answers.extend(format!("HTTP/1.1 {} {reason}\r\n", status.as_u16()).bytes());
                write_fields(&headers, answers);
                answers.extend(b"\r\n");
            }
        });
        self.client.wake_by_ref();
    }
}

/// A body whose trailers go through the outbox.
pub(super) struct WithTrailers<B> {
    pub body: B,
    outbox: Outbox,
    is_ending: bool,
}

impl<B: Body<Data = Bytes, Error = BoxError> + Unpin> Body for WithTrailers<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if !self.is_ending {
            let mut trailers = match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_trailers() => frame.into_trailers().unwrap_or_default(),
                other => return Poll::Ready(other),
            };
            // A peer that joins trailers to the head must not come to read another message than was judged.
            let names = Vec::from_iter(trailers.keys().filter(|name| !may_trail(name)).cloned());
            names.iter().for_each(|name| drop(trailers.remove(name)));
            self.outbox.fill(|waiting| write_fields(&trailers, &mut waiting.trailers));
            self.is_ending = true;
        }
        self.outbox.poll_taken().map(|()| None)
    }

    fn is_end_stream(&self) -> bool {
        !self.is_ending && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn may_trail(name: &header::HeaderName) -> bool {
    use header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HOST, TE, TRAILER};
    let of_the_head = [AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HOST, TE, TRAILER];
    !of_the_head.contains(name)
        && name != header::TRANSFER_ENCODING
        && !enforce::METHOD_OVERRIDES.contains(&name.as_str())
}

pub(super) struct OutboxStream<S> {
    stream: S,
    outbox: Outbox,
    /// Goes before anything more of hyper's.
    unwritten: Bytes,
    /// For the end of the body, which is hyper's next write unless the body is not chunked.
    trailers: Vec<u8>,
}

impl<S: AsyncWrite + Unpin> OutboxStream<S> {
    fn poll_unwritten(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unwritten.advance(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for OutboxStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for OutboxStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unwritten(cx))?;
        if !self.trailers.is_empty() {
            let (trailers, last_chunk) = (std::mem::take(&mut self.trailers), &END_OF_CHUNKS[..3]);
            if parts.iter().find(|part| !part.is_empty()).is_some_and(|part| part.starts_with(END_OF_CHUNKS)) {
                self.unwritten = [last_chunk, &trailers].concat().into();
                return Poll::Ready(Ok(last_chunk.len()));
            }
        }
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_unwritten(cx))?;
        if self.outbox.poll_taken().is_pending() {
            self.outbox.0.is_filled.store(false, Relaxed);
            let Waiting { answers, trailers } = std::mem::take(&mut *lock(&self.outbox.0.waiting));
            (self.unwritten, self.trailers) = (answers.into(), trailers);
            cx.waker().wake_by_ref();
            ready!(self.poll_unwritten(cx))?;
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
