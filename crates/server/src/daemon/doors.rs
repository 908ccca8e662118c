//! The threads of the doors. Each accepts from the same listeners and keeps its connections to itself.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use door::{Entrance, Protocol};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::listen::Socket;
use super::node::{Node, with_chains};
use super::porter::Porter;
use super::upkeep::{self, TICK};

const MOST_THREADS: usize = 16;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Open,
    Draining,
    Gone,
}

pub(super) struct Doors {
    pub entrance: Arc<Entrance>,
    phase: watch::Sender<Phase>,
    threads: Vec<JoinHandle<()>>,
}

fn descriptors() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.unwrap_or(u64::MAX).min(1 << 24) as usize
}

/// How many clients may be between connecting and saying who they are.
fn most_handshakes() -> usize {
    (descriptors() / 16).clamp(32, 16_384)
}

impl Node {
    /// A client takes two descriptors, and so does a chain. Some are kept for the routes and the database.
    pub(super) fn seats(&self) -> usize {
        let chains = with_chains(&self.slots()).count();
        descriptors().saturating_sub(most_handshakes() + (descriptors() / 4).min(512) + 2 * chains) / 2
    }
}

impl Doors {
    /// Returns once every thread accepts.
    pub(super) fn open(porter: Porter, sockets: &[(Protocol, Socket)]) -> io::Result<Self> {
        let (node, entrance) = (porter.node, Entrance::new(Arc::new(porter), most_handshakes()));
        let measured = entrance.clone();
        measured.set_seats(node.seats());
        upkeep::every("seats", TICK, move || measured.set_seats(node.seats()))?;
        let phase = watch::Sender::new(Phase::Open);
        let start = |_| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (mut accepting, mut phase) = (JoinSet::new(), phase.subscribe());
            for (protocol, socket) in sockets {
                let _entered = runtime.enter();
                accepting.spawn(entrance.clone().serve(*protocol, socket.listener()?));
            }
            std::thread::Builder::new().name("door".into()).spawn(move || {
                runtime.block_on(async {
                    let _ = phase.wait_for(|phase| *phase >= Phase::Draining).await;
                    accepting.shutdown().await;
                    let _ = phase.wait_for(|phase| *phase == Phase::Gone).await;
                });
                // This drops every connection, and so records its close. A lookup that hangs is left behind.
                runtime.shutdown_background();
            })
        };
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let threads = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Self { entrance, phase, threads })
    }

    /// Stops listening, and leaves the open connections be.
    pub(super) fn drain(&self) {
        self.phase.send_replace(Phase::Draining);
    }

    pub(super) fn cut(self) {
        self.phase.send_replace(Phase::Gone);
        // A panic on one of them has been printed already.
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
