//! Follows an HTTP/1 client's bytes from head to head, to see what hyper tidies away: a request
//! with both a length and chunks. hyper would pick one, but a sender of both is up to no good.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use httparse::Status::{Complete, Partial};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{LONGEST_HEAD, MOST_HEADERS};
use crate::lock;

/// One entry for each head that was read and found unambiguous.
#[derive(Clone, Default)]
pub(super) struct Heads(Arc<Mutex<VecDeque<()>>>);

impl Heads {
    /// Whether the next request's framing has only one reading.
    pub(super) fn next_is_plain(&self) -> bool {
        lock(&self.0).pop_front().is_some()
    }
}

#[derive(Clone, Copy)]
enum Expecting {
    Head,
    Body(u64),
    ChunkSize,
    /// With the line end after it.
    Chunk(u64),
    Trailers,
    /// Nothing after this is vouched for.
    Nothing,
}

pub(super) struct Followed<S> {
    stream: S,
    expecting: Expecting,
    /// The start of a head or line whose end has not come.
    unfinished: Vec<u8>,
    heads: Heads,
}

impl<S> Followed<S> {
    pub(super) fn new(stream: S) -> (Self, Heads) {
        let heads = Heads::default();
        (Self { stream, expecting: Expecting::Head, unfinished: Vec::new(), heads: heads.clone() }, heads)
    }

    fn follow(&mut self, fresh: &[u8]) {
        let mut joined = std::mem::take(&mut self.unfinished);
        let mut bytes = if joined.is_empty() {
            fresh
        } else {
            joined.extend_from_slice(fresh);
            &joined
        };
        while !bytes.is_empty() {
            match self.step(bytes) {
                Some((used, next)) => (bytes, self.expecting) = (&bytes[used..], next),
                None if bytes.len() > LONGEST_HEAD => self.expecting = Expecting::Nothing,
                None => return self.unfinished = bytes.to_vec(),
            }
        }
    }

    /// How many bytes the expected thing takes, and what comes next. `None` if it is not all there.
    fn step(&self, bytes: &[u8]) -> Option<(usize, Expecting)> {
        let lost = Some((bytes.len(), Expecting::Nothing));
        let skip = |left: u64, more: fn(u64) -> Expecting, then| match left.checked_sub(bytes.len() as u64) {
            Some(still @ 1..) => Some((bytes.len(), more(still))),
            _ => Some((left as usize, then)),
        };
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; MOST_HEADERS];
        match self.expecting {
            Expecting::Nothing => lost,
            Expecting::Body(left) => skip(left, Expecting::Body, Expecting::Head),
            Expecting::Chunk(left) => skip(left, Expecting::Chunk, Expecting::ChunkSize),
            Expecting::ChunkSize => match httparse::parse_chunk_size(bytes) {
                Ok(Complete((used, 0))) => Some((used, Expecting::Trailers)),
                Ok(Complete((used, size))) => Some((used, Expecting::Chunk(size.saturating_add(2)))),
                Ok(Partial) => None,
                Err(_) => lost,
            },
            Expecting::Trailers => match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; MOST_HEADERS]) {
                Ok(Complete((used, _))) => Some((used, Expecting::Head)),
                Ok(Partial) => None,
                Err(_) => lost,
            },
            Expecting::Head => {
                let mut request = httparse::Request::new(&mut []);
                match request
                    .parse_with_uninit_headers(bytes, &mut headers)
                    .map(|parsed| (parsed, body_of(request.headers)))
                {
                    Ok((Complete(used), Some(next))) => {
                        lock(&self.heads.0).push_back(());
                        Some((used, next))
                    }
                    Ok((Partial, _)) => None,
                    _ => lost,
                }
            }
        }
    }
}

/// `None` if the headers are ambiguous.
fn body_of(headers: &[httparse::Header<'_>]) -> Option<Expecting> {
    let named = |name: &'static str| {
        headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    };
    let (mut lengths, mut codings) = (named("content-length"), named("transfer-encoding"));
    match (lengths.next(), codings.next()) {
        (None, None) => Some(Expecting::Head),
        (Some(length), None) if lengths.all(|other| other == length) => {
            str::from_utf8(length).ok()?.parse().ok().map(Expecting::Body)
        }
        (None, Some(coding)) if coding.eq_ignore_ascii_case(b"chunked") && codings.next().is_none() => {
            Some(Expecting::ChunkSize)
        }
        _ => None,
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Followed<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(super::wire::poll_read(&mut self.stream, cx, buffer))?;
        self.follow(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Followed<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// How many heads of a client's stream are vouched for.
#[cfg(feature = "fuzzing")]
pub(crate) fn plain_heads(pieces: &[&[u8]]) -> usize {
    let (mut followed, heads) = Followed::new(());
    pieces.iter().for_each(|piece| followed.follow(piece));
    lock(&heads.0).len()
}
