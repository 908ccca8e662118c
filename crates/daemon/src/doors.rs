//! The threads of the doors. Each accepts from the same listeners and keeps its connections to itself.

use std::io;
use std::sync::Arc;

use proxy::{Protocol, ProxyListener, Worker};
use tokio::task::JoinHandle;

use crate::client_authentication::Authenticator;
use crate::entry::with_chains;
use crate::listen::Socket;
use crate::node::Node;
use crate::timing::{TICK, every};

const MAX_THREADS: usize = 16;
const MAX_BLOCKING_THREADS: usize = 512;

pub(crate) struct Doors {
    pub listener: Arc<ProxyListener>,
    accepting: Vec<JoinHandle<()>>,
    workers: Vec<Worker>,
}

fn descriptors() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.unwrap_or(u64::MAX).min(1 << 24) as usize
}

/// How many clients may be between connecting and saying who they are.
fn max_handshakes() -> usize {
    (descriptors() / 16).clamp(32, 16_384)
}

impl Node {
    /// A client takes two descriptors, and so does a chain. Some are kept for the routes and the database.
    pub(crate) fn max_clients(&self) -> usize {
        let chains = with_chains(&self.entries()).count();
        descriptors().saturating_sub(max_handshakes() + (descriptors() / 4).min(512) + 2 * chains) / 2
    }
}

impl Doors {
    /// Returns once every thread accepts.
    pub(crate) fn open(authenticator: Authenticator, sockets: &[(Protocol, Socket)]) -> io::Result<Self> {
        let (node, listener) = (authenticator.node, ProxyListener::new(Arc::new(authenticator), max_handshakes()));
        let measured = listener.clone();
        measured.set_max_clients(node.max_clients());
        every("seats", TICK, move || measured.set_max_clients(node.max_clients()))?;
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let workers: Vec<_> =
            (0..count).map(|_| Worker::with_blocking_threads(MAX_BLOCKING_THREADS)).collect::<io::Result<_>>()?;
        let mut accepting = Vec::new();
        for worker in &workers {
            let _entered = worker.runtime.enter();
            for (protocol, socket) in sockets {
                accepting.push(tokio::spawn(listener.clone().serve(*protocol, socket.listener()?)));
            }
        }
        Ok(Self { listener, accepting, workers })
    }

    /// Stops listening, and leaves the open connections be.
    pub(crate) fn drain(&self) {
        self.accepting.iter().for_each(JoinHandle::abort);
    }

    pub(crate) fn cut(self) {
        self.workers.into_iter().for_each(Worker::stop);
    }
}
