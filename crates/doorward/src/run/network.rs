//! The thread on which a run's doors live. The main thread stays free for signals.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use anyhow::Context;
use confine::{Inside, Listeners};
use door::Door;
use policy::{Host, Mistake, Policy};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use warden::Premises;

pub(super) struct Network {
    pub runtime: Handle,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Network {
    pub(super) fn start() -> anyhow::Result<Self> {
        // One thread passes a request along without waking another, which is most of its cost.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("door".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            // This drops every connection, and so records its close. A lookup that hangs is left behind.
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, stop, thread })
    }

    pub(super) fn stop(self) {
        drop(self.stop);
        // A panic on that thread has been printed already.
        let _ = self.thread.join();
    }
}

/// One door with its sockets. They close when it is dropped.
pub(super) struct Doorway {
    door: Arc<Door>,
    pub inside: Arc<Inside>,
    runtime: Handle,
    joined: Mutex<BTreeMap<SocketAddr, Joined>>,
    _listening: JoinSet<()>,
}

/// The host that a port of the run's localhost leads to, and the task that leads there.
type Joined = (Host, JoinSet<()>);

impl Doorway {
    /// Returns once every socket listens.
    pub(super) fn open(
        runtime: &Handle,
        door: Arc<Door>,
        listeners: Listeners,
        inside: Arc<Inside>,
        published: &[u16],
    ) -> anyhow::Result<Arc<Self>> {
        let _entered = runtime.enter();
        let listening = door.open(listeners).context("cannot open the door")?;
        for &port in published {
            Door::publish(&inside, port).with_context(|| format!("cannot publish port {port}"))?;
        }
        Ok(Arc::new(Self { door, inside, runtime: runtime.clone(), joined: Mutex::default(), _listening: listening }))
    }

    fn joined(&self) -> MutexGuard<'_, BTreeMap<SocketAddr, Joined>> {
        self.joined.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on the door's thread, after all that is waiting there, and waits for it.
    fn in_turn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (done, wait) = oneshot::channel();
        self.runtime.spawn(async { drop(done.send(work.await)) });
        wait.blocking_recv().ok()
    }

    /// Waits for what the command sent last, and ends the door's further threads. Returns whether all
    /// of it left.
    pub(super) fn drain(&self) -> bool {
        let door = self.door.clone();
        let drained = self.in_turn(async move { door.drain().await }).unwrap_or(false);
        self.door.dismiss_crew();
        drained
    }
}

impl Premises for Doorway {
    fn prepare(&self, policy: &Policy) -> Result<(), Mistake> {
        let (_entered, mut joined) = (self.runtime.enter(), self.joined());
        for (address, host) in door::joined_ports(policy)? {
            if joined.get(&address).is_none_or(|(known, _)| *known != host) {
                joined.remove(&address).map(|(_, mut tasks)| self.in_turn(async move { tasks.shutdown().await }));
                let taken = |error| {
                    Mistake::new(
                        format!("cannot join {address} to the machine's: {error}"),
                        "stop the run's own server on that port",
                    )
                };
                joined.insert(address, (host.clone(), self.door.join(&self.inside, address, host).map_err(taken)?));
            }
        }
        Ok(())
    }

    fn settle(&self, policy: &Policy) {
        let wanted = door::joined_ports(policy).unwrap_or_default();
        self.joined().retain(|address, _| wanted.contains_key(address));
        self.in_turn(tokio::task::yield_now());
    }
}
