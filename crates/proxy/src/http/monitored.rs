//! A stream to a client or an origin, plain or in TLS, whose bytes a monitor sees before hyper does.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Monitored<S, T> {
    stream: S,
    monitor: T,
    /// What the monitor has rewritten, and hyper has yet to read.
    rewritten: Bytes,
}

impl<S, T> Monitored<S, T> {
    pub(super) fn new(stream: S, monitor: T) -> Self {
        Self { stream, monitor, rewritten: Bytes::new() }
    }
}

pub(super) trait Monitor: Unpin {
    /// Sees bytes before hyper does. It may return others, or none for now, for hyper to read in their place.
    fn read(&mut self, bytes: &[u8]) -> Option<Vec<u8>>;

    /// How many bytes may be written now.
    fn allow(&mut self, wanted: usize) -> io::Result<usize> {
        Ok(wanted)
    }

    /// How many of those the stream took.
    fn wrote(&mut self, _allowed: usize, _written: usize) {}
}

impl<S: AsyncRead + Unpin, T: Monitor> AsyncRead for Monitored<S, T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        while self.rewritten.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
                // Many peers close without TLS's close_notify. Like curl, take that for the end: HTTP's own
                // framing still tells a cut body from a whole one.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                read => read?,
            }
            let fresh = &buffer.filled()[before..];
            let Some(rewritten) = self.monitor.read(fresh).filter(|_| !fresh.is_empty()) else {
                return Poll::Ready(Ok(()));
            };
            buffer.set_filled(before);
            self.rewritten = rewritten.into();
        }
        let length = self.rewritten.len().min(buffer.remaining());
        buffer.put_slice(&self.rewritten.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin, T: Monitor> AsyncWrite for Monitored<S, T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let wanted = parts.iter().map(|part| part.len()).sum();
        let allowed = self.monitor.allow(wanted)?;
        if allowed == 0 && wanted > 0 {
            let waker = cx.waker().clone();
            tokio::spawn(async {
                tokio::time::sleep(enforce::Pass::SHARE_PAUSE).await;
                waker.wake();
            });
            return Poll::Pending;
        }
        let written = match parts.iter().find(|part| !part.is_empty()).filter(|_| allowed < wanted) {
            Some(first) => Pin::new(&mut self.stream).poll_write(cx, &first[..first.len().min(allowed)]),
            None => Pin::new(&mut self.stream).poll_write_vectored(cx, parts),
        };
        self.monitor.wrote(allowed, if let Poll::Ready(Ok(written)) = written { written } else { 0 });
        written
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
