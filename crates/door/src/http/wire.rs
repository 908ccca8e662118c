//! The stream to an origin, as hyper sees it: counted for the record, and plain or in TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use warden::Pass;

use crate::Door;

pub(super) struct Wire<S> {
    pub stream: S,
    pub pass: Arc<Pass>,
    pub door: Arc<Door>,
}

/// Many peers close without TLS's last word. Like curl, take that for the end: HTTP's own framing
/// still tells a cut body from a whole one.
pub(super) fn poll_read(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    buffer: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    match ready!(Pin::new(stream).poll_read(cx, buffer)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
        read => Poll::Ready(read),
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(poll_read(&mut self.stream, cx, buffer))?;
        self.pass.count_received(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let wanted = parts.iter().map(|part| part.len()).sum();
        let allowed = self.pass.allow_sending(wanted)?;
        let written = match parts.iter().find(|part| !part.is_empty()).filter(|_| allowed < wanted) {
            Some(first) => Pin::new(&mut self.stream).poll_write(cx, &first[..first.len().min(allowed)]),
            None => Pin::new(&mut self.stream).poll_write_vectored(cx, parts),
        };
        self.pass.give_back(allowed - if let Poll::Ready(Ok(written)) = written { written } else { 0 });
        written.map_ok(|written| {
            self.door.note_progress();
            written
        })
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
