//! Where the clients of proxy doors come in: who they are, and how the room is shared among them.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use policy::Reason;
use sandbox::RunListener;
use secrets::is_same_secret;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::task::JoinSet;

use crate::acceptor::Acceptor;
use crate::pending_handshakes::PendingHandshakes;
use crate::proxies::Handshake;
use crate::{Door, Protocol};

/// Clients of a run's own proxy doors that have not yet said where they want to go.
const MAX_HANDSHAKES: usize = 4096;

/// A client's door, or the reason and the detail of its refusal.
pub type Admission<'a> = Pin<Box<dyn Future<Output = Result<Arc<Door>, (Reason, String)>> + Send + 'a>>;

/// Knows which run a client belongs to.
pub trait Authenticator: Send + Sync {
    /// Its record gets the refusals of clients that belong to no run.
    fn own_door(&self) -> Arc<Door>;
    fn wants_login(&self) -> bool;
    /// Whether a run logs in by this name.
    fn knows(&self, user: &[u8]) -> bool;
    /// `login` is `USER:PASSWORD`. A client on a Unix socket has no `source`.
    fn admit<'a>(&'a self, source: Option<IpAddr>, login: Option<&'a [u8]>) -> Admission<'a>;
}

pub struct ProxyListener {
    pub(crate) authenticator: Arc<dyn Authenticator>,
    pub(crate) pending_handshakes: PendingHandshakes,
    /// For admitted clients.
    seats: AtomicUsize,
    taken: AtomicUsize,
}

pub(crate) struct Seat(Arc<ProxyListener>, Arc<Door>);

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl ProxyListener {
    pub fn new(authenticator: Arc<dyn Authenticator>, most_handshakes: usize) -> Arc<Self> {
        Arc::new(Self {
            authenticator,
            pending_handshakes: PendingHandshakes::new(most_handshakes),
            seats: usize::MAX.into(),
            taken: 0.into(),
        })
    }

    pub fn set_seats(&self, seats: usize) {
        self.seats.store(seats, Relaxed);
    }

    /// How many clients are admitted and still connected.
    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    /// A run may hold three seats for each that is still free, so some are always left for the others.
    pub(crate) fn seat(self: &Arc<Self>, door: &Arc<Door>) -> Option<Seat> {
        let (taken, held) = (self.taken.fetch_add(1, Relaxed), door.seated.fetch_add(1, Relaxed));
        let seat = Seat(self.clone(), door.clone());
        (held < self.seats.load(Relaxed).saturating_sub(taken).saturating_mul(3)).then_some(seat)
    }

    /// Never returns. Its clients are served on the current runtime, and outlive it.
    pub async fn serve(self: Arc<Self>, protocol: Protocol, listener: Listener) {
        let own_address = match &listener {
            Listener::Tcp(listener) => listener.local_addr().ok(),
            Listener::Unix(_) => None,
        };
        let own_address = own_address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        loop {
            match listener.accept().await {
                Ok((client, source)) => {
                    drop(tokio::spawn(Handshake::new(self.clone(), client, source, own_address).serve(protocol)))
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
        self.1.seated.fetch_sub(1, Relaxed);
    }
}

impl Listener {
    /// A TCP client takes `TCP_NODELAY` over from its listener.
    pub async fn accept(&self) -> io::Result<(TcpStream, Option<IpAddr>)> {
        match self {
            Self::Tcp(listener) => {
                listener.accept().await.map(|(client, peer)| (client, Some(peer.ip().to_canonical())))
            }
            Self::Unix(listener) => Ok((as_client(listener.accept().await?.0)?, None)),
        }
    }
}

/// The door only reads, writes and closes a client's stream, which works alike on either kind.
pub(crate) fn as_client(stream: tokio::net::UnixStream) -> io::Result<TcpStream> {
    TcpStream::from_std(OwnedFd::from(stream.into_std()?).into())
}

/// For a run's door that other programs can reach too.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: String,
}

struct OneRun(Arc<Door>, Option<Login>);

impl Authenticator for OneRun {
    fn own_door(&self) -> Arc<Door> {
        self.0.clone()
    }

    fn wants_login(&self) -> bool {
        self.1.is_some()
    }

    fn knows(&self, user: &[u8]) -> bool {
        self.1.as_ref().is_some_and(|login| login.user.as_bytes() == user)
    }

    fn admit<'a>(&'a self, _: Option<IpAddr>, given: Option<&'a [u8]>) -> Admission<'a> {
        let fits = |Login { user, password }: &Login| {
            given.is_some_and(|given| is_same_secret(given, format!("{user}:{password}")))
        };
        Box::pin(std::future::ready(match self.1.as_ref().is_none_or(fits) {
            true => Ok(self.0.clone()),
            false => Err((Reason::Unauthenticated, "a client of the proxy door lacks this run's password".into())),
        }))
    }
}

impl Door {
    /// Serves a proxy door of this one run on the current runtime, until the returned task is dropped.
    pub fn open_proxy(
        self: &Arc<Self>,
        protocol: Protocol,
        gate: RunListener,
        login: Option<Login>,
    ) -> io::Result<JoinSet<()>> {
        let entrance = ProxyListener::new(Arc::new(OneRun(self.clone(), login)), MAX_HANDSHAKES);
        let (mut acceptor, mut tasks) = (Acceptor::new(gate)?, JoinSet::new());
        tasks.spawn(async move {
            loop {
                let (client, _) = acceptor.accept(|_| ()).await;
                // It fails only on a socket that is dead already.
                let _ = client.set_nodelay(true);
                tokio::spawn(Handshake::new(entrance.clone(), client, None, acceptor.address).serve(protocol));
            }
        });
        Ok(tasks)
    }
}
