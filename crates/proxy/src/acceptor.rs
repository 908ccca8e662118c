//! Takes a listener's clients, and turns them away at once when there is no descriptor for them.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::io::Errno;
use sandbox::{OriginalDestination, RunListener};
use tokio::net::{TcpListener, TcpStream};

use crate::bursts::Bursts;
use crate::relay::reset;

pub(crate) const NO_DESCRIPTORS: &str = "the supervisor has no file descriptors left; raise `ulimit -n`";

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

pub(crate) struct Acceptor {
    listener: TcpListener,
    pub address: SocketAddr,
    original_destination: OriginalDestination,
    /// Given up for a moment, to take a client out of the queue.
    spare: Option<File>,
    bursts: Bursts,
}

impl Acceptor {
    pub(crate) fn new(RunListener { listener, address, original_destination }: RunListener) -> io::Result<Self> {
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            address,
            original_destination,
            spare: File::open("/dev/null").ok(),
            bursts: Bursts::new(),
        })
    }

    /// The same listener, for another thread.
    pub(crate) fn duplicate(&self) -> io::Result<RunListener> {
        let listener = self.listener.as_fd().try_clone_to_owned()?.into();
        Ok(RunListener { listener, address: self.address, original_destination: self.original_destination.clone() })
    }

    /// The next client that is the run's, and the address that it connected to.
    pub(crate) async fn accept(&mut self, on_refused: impl Fn(SocketAddr)) -> (TcpStream, SocketAddr) {
        loop {
            let mut polls = 0;
            let next = poll_fn(|cx| {
                polls += 1;
                self.listener.poll_accept(cx)
            });
            match next.await {
                Ok((client, peer)) => match self.original_destination.destination(peer, || client.local_addr()) {
                    Some(wanted) => {
                        self.bursts.note_connection(polls == 1);
                        return (client, wanted);
                    }
                    None => reset(&client),
                },
                Err(error) if is_out_of_descriptors(&error) && self.spare.take().is_some() => {
                    // The kernel reports the lack even when nobody waits, so this must not wait.
                    if let Poll::Ready(Ok((client, peer))) =
                        self.listener.poll_accept(&mut Context::from_waker(Waker::noop()))
                    {
                        self.original_destination.destination(peer, || client.local_addr()).map(&on_refused);
                        reset(&client);
                    }
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            self.spare = self.spare.take().or_else(|| File::open("/dev/null").ok());
        }
    }
}
