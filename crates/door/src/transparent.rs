//! The transparent door: a connection's own destination says where the client wants to go.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use policy::{Host, Reason};
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};

use crate::relay::reset;
use crate::{Door, connection, lock};

pub(crate) const NO_DESCRIPTORS: &str = "the supervisor has no file descriptors left; raise `ulimit -n`";

/// A run that has made this many connections gets more threads.
const BUSY_AFTER: usize = 100;

pub(crate) async fn serve(door: Arc<Door>, listener: TcpListener) {
    let own_address = listener.local_addr().ok();
    let destination = |client: &TcpStream| {
        let wanted = client.local_addr().ok().filter(|wanted| Some(*wanted) != own_address)?;
        Some((lock(&door.names).host_at(wanted.ip()), wanted.port()))
    };
    let mut acceptor = Acceptor::new(listener);
    for _ in 0..BUSY_AFTER {
        acceptor.lead_next(&door, &destination).await;
    }
    door.call_crew(&acceptor.listener);
    loop {
        acceptor.lead_next(&door, &destination).await;
    }
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Accepts, and turns clients away at once when there is no descriptor for them.
pub(crate) struct Acceptor {
    listener: TcpListener,
    /// Given up for a moment, to take a client out of the queue.
    spare: Option<File>,
}

impl Acceptor {
    pub(crate) fn new(listener: TcpListener) -> Self {
        Self { listener, spare: File::open("/dev/null").ok() }
    }

    /// Leads the next client to the host and port that `destination` finds for it.
    pub(crate) async fn lead_next(
        &mut self,
        door: &Arc<Door>,
        destination: &impl Fn(&TcpStream) -> Option<(Host, u16)>,
    ) {
        let refuse = |client: &TcpStream| {
            destination(client)
                .map(|(host, port)| door.warden.refuse(&host, port, Reason::LimitReached, NO_DESCRIPTORS));
        };
        let client = self.accept(refuse).await;
        match destination(&client) {
            Some((host, port)) => drop(tokio::spawn(connection::serve(door.sending(), client, host, port))),
            None => reset(&client),
        }
    }

    pub(crate) async fn accept(&mut self, turned_away: impl Fn(&TcpStream)) -> TcpStream {
        loop {
            match self.listener.accept().await {
                Ok((client, _)) => return client,
                Err(error) if is_out_of_descriptors(&error) && self.spare.take().is_some() => {
                    // The kernel reports the lack even when nobody waits, so this must not wait.
                    if let Poll::Ready(Ok((client, _))) =
                        self.listener.poll_accept(&mut Context::from_waker(Waker::noop()))
                    {
                        turned_away(&client);
                        reset(&client);
                    }
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            self.spare = self.spare.take().or_else(|| File::open("/dev/null").ok());
        }
    }
}
