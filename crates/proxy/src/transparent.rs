//! The transparent door: a connection's own destination says where the client wants to go.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use policy::{Host, Reason};
use sandbox::Listeners;
use tokio::net::{UdpSocket, UnixListener};
use tokio::task::JoinSet;

use crate::acceptor::{Acceptor, NO_DESCRIPTORS};
use crate::connection::{self, ConnectRequest};
use crate::dns;
use crate::door::Door;
use crate::relay::reset;

/// After this many connections, the worker pool accepts from the same listener. A few kept
/// connections stay with one thread, which serves them faster than two do.
const BUSY_AFTER: usize = 100;

impl Door {
    /// Serves a run's sockets on the current runtime, until the returned tasks are dropped.
    pub fn open(self: &Arc<Self>, listeners: Listeners) -> io::Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        if let Some(socket) = listeners.stub_datagrams {
            tasks.spawn(dns::serve_datagrams(self.clone(), UdpSocket::from_std(socket)?));
        }
        if let Some(listener) = listeners.stub_packets {
            tasks.spawn(dns::serve_packets(self.clone(), UnixListener::from_std(listener)?));
        }
        tasks.spawn(dns::serve_streams(self.clone(), Acceptor::new(listeners.stub_streams)?));
        for listener in listeners.doors {
            tasks.spawn(serve(self.clone(), Acceptor::new(listener)?));
        }
        Ok(tasks)
    }
}

async fn serve(door: Arc<Door>, mut acceptor: Acceptor) {
    for _ in 0..BUSY_AFTER {
        serve_next(&door, &mut acceptor).await;
    }
    for worker in door.start_workers() {
        let _entered = worker.enter();
        if let Ok(acceptor) = acceptor.duplicate().and_then(Acceptor::new) {
            tokio::spawn(serve_all(door.clone(), acceptor));
        }
    }
    serve_all(door, acceptor).await;
}

async fn serve_all(door: Arc<Door>, mut acceptor: Acceptor) {
    loop {
        serve_next(&door, &mut acceptor).await;
    }
}

async fn serve_next(door: &Arc<Door>, acceptor: &mut Acceptor) {
    let own_address = acceptor.address;
    let destination =
        |wanted: SocketAddr| (wanted != own_address).then(|| (door.host_at(wanted.ip(), wanted.port()), wanted.port()));
    accept_one(acceptor, door, &destination).await;
}

/// Connects the next client to the host and port that `destination` finds for the address it wanted.
pub(crate) async fn accept_one(
    acceptor: &mut Acceptor,
    door: &Arc<Door>,
    destination: &impl Fn(SocketAddr) -> Option<(Host, u16)>,
) {
    let refuse = |wanted| {
        destination(wanted).map(|(host, port)| door.enforcer.refuse(&host, port, Reason::LimitReached, NO_DESCRIPTORS));
    };
    let (client, wanted) = acceptor.accept(refuse).await;
    match destination(wanted) {
        Some((host, port)) => {
            drop(tokio::spawn(connection::serve(door.sending(), client, ConnectRequest::transparent(host, port))))
        }
        None => reset(&client),
    }
}
