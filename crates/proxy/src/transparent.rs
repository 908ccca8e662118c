//! The transparent door: a connection's own destination says where the client wants to go.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use policy::{Host, Reason};
use sandbox::Listeners;
use tokio::net::{TcpStream, UdpSocket, UnixListener};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::acceptor::{Acceptor, NO_DESCRIPTORS};
use crate::connection::{self, ConnectRequest};
use crate::dns;
use crate::door::Door;
use crate::relay::reset;

/// After this many connections, the worker pool accepts from the same listener. A few kept
/// connections stay with one thread, which serves small requests faster than two do.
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
        Some((host, port)) => spawn_connection(door, client, host, port),
        None => reset(&client),
    }
}

/// A call to a model is a whole conversation to decrypt, parse and scan, so a connection to one goes to the thread
/// that has the fewest of them.
fn spawn_connection(door: &Arc<Door>, client: TcpStream, host: Host, port: u16) {
    let is_to_a_model = door.enforcer.generation().policy.is_model_host(&host, port);
    let (sending, request) = (door.sending(), ConnectRequest::transparent(host, port));
    if !is_to_a_model {
        return drop(tokio::spawn(connection::serve(sending, client, request)));
    }
    let load = |thread: &usize| Arc::strong_count(&door.model_connections[*thread]) - 1;
    let mut threads = vec![Handle::current()];
    threads.extend(if load(&0) > 0 { door.start_workers() } else { Vec::new() });
    let thread = (0..threads.len()).min_by_key(load).unwrap_or_default();
    let counted = door.model_connections[thread].clone();
    // A socket is polled by the runtime that it is registered with.
    let client = client.into_std();
    threads[thread].spawn(async move {
        let _counted = counted;
        if let Ok(client) = client.and_then(TcpStream::from_std) {
            connection::serve(sending, client, request).await;
        }
    });
}
