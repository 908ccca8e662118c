//! The standard streams, which are the client's, while a run's command expects to inherit them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Context;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;

pub struct Client {
    pub input: File,
    pub output: File,
}

pub type Input = Box<dyn AsyncRead + Unpin + Send>;
pub type Output = Box<dyn AsyncWrite + Unpin + Send>;

/// Puts a socket in the place of standard input and output. Returns those, and the socket's other
/// end. Unlike a pipe, a socket can be ended although a forked keeper holds a copy.
pub fn take() -> anyhow::Result<(Client, UnixStream)> {
    let take = || {
        let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        let (ours, theirs) = UnixStream::pair()?;
        rustix::stdio::dup2_stdin(&theirs)?;
        rustix::stdio::dup2_stdout(&theirs)?;
        io::Result::Ok((Client { input: input.into(), output: output.into() }, ours))
    };
    take().context("cannot take over the standard streams")
}

pub fn own_errors() -> io::Result<Arc<File>> {
    Ok(Arc::new(io::stderr().as_fd().try_clone_to_owned()?.into()))
}

/// Not `io::copy`: its `splice` keeps a pipe locked while it waits for the socket.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..length]).is_ok()
    {}
}

/// Copies on a thread, until `input` ends. Then so does what the socket sends.
pub fn feed(input: File, socket: UnixStream) -> io::Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(move || {
        copy(input, &socket);
        // It fails only if the other side has gone.
        let _ = socket.shutdown(Shutdown::Write);
    })
}

/// Copies on a thread, until the socket or `output` ends.
pub fn drain(socket: UnixStream, output: File) -> io::Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(move || {
        copy(&socket, output);
        let _ = socket.shutdown(Shutdown::Both);
    })
}

fn polled(socket: impl Into<OwnedFd>) -> io::Result<tokio::net::UnixStream> {
    let socket = UnixStream::from(socket.into());
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket)
}

impl Client {
    /// Pipes and sockets are polled, which saves two wake-ups a call. A file or a terminal gets a
    /// thread, and the one that writes is returned.
    pub fn into_async(self) -> io::Result<(Input, Output, Option<JoinHandle<()>>)> {
        let (reads, writes) = (self.input.metadata()?.file_type(), self.output.metadata()?.file_type());
        let input: Input = match () {
            () if reads.is_fifo() => Box::new(pipe::Receiver::from_file(self.input)?),
            () if reads.is_socket() => Box::new(polled(self.input)?),
            () => {
                let (ours, theirs) = UnixStream::pair()?;
                feed(self.input, theirs)?;
                Box::new(polled(ours)?)
            }
        };
        Ok(match () {
            () if writes.is_fifo() => (input, Box::new(pipe::Sender::from_file(self.output)?), None),
            () if writes.is_socket() => (input, Box::new(polled(self.output)?), None),
            () => {
                let (ours, theirs) = UnixStream::pair()?;
                (input, Box::new(polled(ours)?), Some(drain(theirs, self.output)?))
            }
        })
    }
}
