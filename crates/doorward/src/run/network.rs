//! The thread on which a run's door lives. The main thread stays free for signals.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::Context;
use confine::{Inside, Listeners};
use door::Door;
use policy::Host;
use tokio::sync::oneshot;

pub(super) struct Network {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Network {
    /// Returns once every socket listens.
    pub(super) fn start(
        door: Arc<Door>,
        listeners: Listeners,
        inside: Arc<Inside>,
        joined: BTreeMap<SocketAddr, Host>,
        published: &[u16],
    ) -> anyhow::Result<Self> {
        // One thread passes a request along without waking another, which is most of its cost.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
        let entered = runtime.enter();
        door.open(listeners).context("cannot open the door")?;
        for (address, host) in joined {
            door.join(&inside, address, host).with_context(|| format!("cannot join {address} to the machine's"))?;
        }
        for &port in published {
            Door::publish(&inside, port).with_context(|| format!("cannot publish port {port}"))?;
        }
        drop(entered);
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("door".into()).spawn(move || {
            runtime.block_on(async {
                let _ = stopped.await;
                door.drain().await;
            });
            // This drops every connection, and so records its close. A lookup that hangs is left behind.
            runtime.shutdown_background();
        })?;
        Ok(Self { stop, thread })
    }

    pub(super) fn stop(self) {
        drop(self.stop);
        // A panic on that thread has been printed already.
        let _ = self.thread.join();
    }
}
