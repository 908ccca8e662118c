//! A client's stream, with the bytes that were read to learn its protocol put back in front.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// rustls asks for 4 KiB at a time, so an upload is read ahead. A quiet connection holds no buffer.
const BUSY_READ: usize = 64 << 10;

pub(crate) struct Client {
    unread: Bytes,
    /// The last read filled its buffer.
    is_busy: bool,
    stream: TcpStream,
    has_shut_down: bool,
}

impl Client {
    pub(crate) fn new(stream: TcpStream, already_read: Vec<u8>) -> Self {
        Self { unread: already_read.into(), is_busy: false, stream, has_shut_down: false }
    }
}

/// A plain close would make a cut body that has no length look complete.
impl Drop for Client {
    fn drop(&mut self) {
        if !self.has_shut_down {
            crate::relay::reset(&self.stream);
        }
    }
}

impl AsyncRead for Client {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() && std::mem::take(&mut self.is_busy) && buffer.remaining() < BUSY_READ {
            let mut ahead = Vec::with_capacity(BUSY_READ);
            self.is_busy = ready!(pin!(self.stream.read_buf(&mut ahead)).poll(cx))? == BUSY_READ;
            self.unread = ahead.into();
        } else if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            self.is_busy = buffer.remaining() == 0;
            return Poll::Ready(Ok(()));
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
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

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_shut_down = true;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// The client's address, and the door's.
pub(crate) fn ends_of(stream: &TcpStream) -> Option<(SocketAddr, SocketAddr)> {
    stream.peer_addr().ok().zip(stream.local_addr().ok())
}

/// The door only reads, writes and closes a client's stream, which works alike on either kind.
pub(crate) fn as_client(stream: tokio::net::UnixStream) -> io::Result<TcpStream> {
    TcpStream::from_std(OwnedFd::from(stream.into_std()?).into())
}
