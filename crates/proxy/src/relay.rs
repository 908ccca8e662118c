//! Moves bytes between two sockets, with half-closes and resets as they come. A quiet connection
//! holds no buffer; a busy one borrows a pipe and is spliced.

use std::io;
use std::io::ErrorKind::WouldBlock;
use std::mem::MaybeUninit;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{self, RecvFlags};
use sandbox::{Pipe, lock};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A read that fills this is the sign of a busy connection.
const SMALL: usize = 16 * 1024;
/// Pipes count against a limit that all of the user's programs share.
static PIPE_PERMITS: Semaphore = Semaphore::const_new(32);
static IDLE_PIPES: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());
const MAX_IDLE_PIPES: usize = 2;
/// How long the last bytes of a peer that has gone may wait for their reader.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the close of `stream` a reset.
pub(crate) fn reset(stream: &TcpStream) {
    // It can fail only on a socket that is dead already.
    let _ = net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Counts bytes before the other side gets them, and the end of its direction as 0. It returns how many of
/// them may go on now, and is asked again about the rest.
pub(crate) trait Count: FnMut(usize) -> io::Result<usize> {}

impl<F: FnMut(usize) -> io::Result<usize>> Count for F {}

enum Failure {
    /// The opening said not to relay after all.
    Declined,
    Source(io::Error),
    Sink(io::Error),
}

/// `other` is read from the start, and `one` once `opening` has given true. If that gives false, both
/// sockets are left as they are.
pub(crate) async fn both_ways(
    one: &TcpStream,
    other: &TcpStream,
    opening: impl Future<Output = io::Result<bool>>,
    from_one: impl Count,
    from_other: impl Count,
) -> io::Result<()> {
    // If this is dropped half way, the cut must not look like an end to either side.
    let mut unless_finished = ResetOnDrop([Some(one), Some(other)]);
    let broken = AtomicBool::new(false);
    let mut out = pin!(async {
        match opening.await.map_err(Failure::Source)? {
            true => one_way(one, other, &broken, from_one).await,
            false => Err(Failure::Declined),
        }
    });
    let mut back = pin!(one_way(other, one, &broken, from_other));
    let (first, out_is_done) = tokio::select! {
        biased;
        done = &mut out => (done, true),
        done = &mut back => (done, false),
    };
    let rest = async { if out_is_done { back.await } else { out.await } };
    let outcome = match first {
        Ok(()) => {
            // A side that has been given all there is must keep it, however slowly it reads.
            unless_finished.0[usize::from(out_is_done)] = None;
            let outcome = rest.await;
            unless_finished.0 = [Some(one), Some(other)];
            outcome
        }
        // The side that takes no more may have said why before it went.
        Err(Failure::Sink(error)) => {
            let _ = tokio::time::timeout(DRAIN_TIMEOUT, rest).await;
            Err(Failure::Sink(error))
        }
        Err(failure) => Err(failure),
    };
    if let Err(Failure::Source(error) | Failure::Sink(error)) = outcome {
        return Err(error);
    }
    unless_finished.0 = [None; 2];
    Ok(())
}

struct ResetOnDrop<'a>([Option<&'a TcpStream>; 2]);

impl Drop for ResetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.into_iter().flatten().for_each(reset);
    }
}

async fn one_way(from: &TcpStream, to: &TcpStream, broken: &AtomicBool, mut count: impl Count) -> Result<(), Failure> {
    let moved = async {
        loop {
            let ready = from.ready(Interest::READABLE | Interest::ERROR).await.map_err(Failure::Source)?;
            let is_ending = ready.is_read_closed() && !ready.is_error() && !broken.load(Relaxed);
            match copy(from, to, &mut count, is_ending).await? {
                Some(0) => return Ok(()),
                Some(SMALL) => burst(from, to, &mut count).await?,
                // The kernel holds the last bytes for the shutdown, so nothing may come between.
                Some(_) if is_ending => continue,
                _ => {}
            }
            // Readiness alone never yields, and one connection must not starve the rest.
            tokio::task::coop::consume_budget().await;
        }
    };
    let moved = moved.await.inspect_err(|_| broken.store(true, Relaxed));
    let _ = count(0);
    // A failed write swallows the reset, and the read then sees a plain end, which it is not.
    if moved.is_ok() && !broken.load(Relaxed) {
        // If the peer is gone, the other direction finds that out.
        let _ = net::shutdown(to, net::Shutdown::Write);
    }
    moved
}

/// One small read and its write. `None` if there was nothing to read. If the source `is_ending`, its last
/// bytes and its end share a packet.
async fn copy(
    from: &TcpStream,
    to: &TcpStream,
    count: &mut impl Count,
    is_ending: bool,
) -> Result<Option<usize>, Failure> {
    let (length, unsent, beyond) = {
        let mut buffer = [MaybeUninit::uninit(); SMALL];
        let bytes = match from.try_io(Interest::READABLE, || Ok(net::recv(from, &mut buffer, RecvFlags::empty())?)) {
            Ok((([], _), _)) => return Ok(Some(0)),
            Ok(((bytes, _), _)) => bytes,
            Err(error) if error.kind() == WouldBlock => return Ok(None),
            Err(error) => return Err(Failure::Source(error)),
        };
        let (allowed, beyond) = bytes.split_at(count(bytes.len()).map_err(Failure::Sink)?);
        let written = match is_ending && bytes.len() < SMALL && beyond.is_empty() {
            true => or_nothing(to.try_io(Interest::WRITABLE, || sandbox::send_last(to, allowed))),
            false => or_nothing(to.try_write(allowed)),
        };
        (bytes.len(), allowed[written.map_err(Failure::Sink)?..].to_vec(), beyond.to_vec())
    };
    write_all(to, &unsent).await.map_err(Failure::Sink)?;
    send(to, &beyond, count).await.map_err(Failure::Sink)?;
    Ok(Some(length))
}

/// A write that would block has written nothing.
fn or_nothing(written: io::Result<usize>) -> io::Result<usize> {
    written.or_else(|error| if error.kind() == WouldBlock { Ok(0) } else { Err(error) })
}

/// Writes as much as `count` allows, and fails if that is not all.
pub(crate) async fn send(to: &TcpStream, mut bytes: &[u8], count: &mut impl Count) -> io::Result<()> {
    while !bytes.is_empty() {
        let (allowed, rest) = bytes.split_at(some_of(bytes.len(), count).await?);
        write_all(to, allowed).await?;
        bytes = rest;
    }
    Ok(())
}

/// Waits until `count` allows at least one of these bytes.
async fn some_of(bytes: usize, count: &mut impl Count) -> io::Result<usize> {
    loop {
        match count(bytes)? {
            0 => Box::pin(tokio::time::sleep(enforce::Pass::SHARE_PAUSE)).await,
            allowed => return Ok(allowed),
        }
    }
}

pub(crate) async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        to.writable().await?;
        bytes = &bytes[or_nothing(to.try_write(bytes))?..];
    }
    Ok(())
}

/// Reads to the end of the stream, and keeps nothing.
pub(crate) async fn discard(from: &TcpStream) -> io::Result<()> {
    let read = || Ok(net::recv(from, &mut [MaybeUninit::uninit(); SMALL], RecvFlags::empty())?.1);
    while from.async_io(Interest::READABLE, read).await? > 0 {}
    Ok(())
}

/// Splices until the source pauses. Without a pipe to borrow it does nothing, and copying goes on.
async fn burst(from: &TcpStream, to: &TcpStream, count: &mut impl Count) -> Result<(), Failure> {
    const PAUSE: Duration = Duration::from_millis(5);
    let Some((_permit, pipe)) = borrow_pipe() else { return Ok(()) };
    loop {
        let mut in_pipe = match from.try_io(Interest::READABLE, || pipe.fill(from)) {
            Ok(0) => break,
            Ok(length) => length,
            Err(error) if error.kind() != WouldBlock => return Err(Failure::Source(error)),
            Err(_) if tokio::time::timeout(PAUSE, from.readable()).await.is_ok() => continue,
            Err(_) => break,
        };
        while in_pipe > 0 {
            let mut allowed = some_of(in_pipe, count).await.map_err(Failure::Sink)?;
            in_pipe -= allowed;
            while allowed > 0 {
                allowed -= to.async_io(Interest::WRITABLE, || pipe.drain(to, allowed)).await.map_err(Failure::Sink)?;
            }
        }
    }
    // Only a pipe that is known to be empty may serve another connection.
    let mut idle = lock(&IDLE_PIPES);
    if idle.len() < MAX_IDLE_PIPES {
        idle.push(pipe);
    }
    Ok(())
}

fn borrow_pipe() -> Option<(SemaphorePermit<'static>, Pipe)> {
    let permit = PIPE_PERMITS.try_acquire().ok()?;
    let idle = lock(&IDLE_PIPES).pop();
    Some((permit, idle.or_else(Pipe::new)?))
}
