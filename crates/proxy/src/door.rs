//! What all the ways out of one run share.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use enforce::Enforcer;
use policy::{Host, Reason};
use sandbox::lock;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::address_map::AddressMap;
use crate::greeting;
use crate::stop::Stop;
use crate::tls::authority::Authority;
use crate::worker::{Worker, run_and_wait};

/// Refused clients that are being told why, at once. Any more are simply reset.
const MAX_EXPLANATIONS: usize = 256;

pub struct Door {
    pub(crate) enforcer: Arc<Enforcer>,
    /// A daemon replaces it for all its doors at once.
    pub(crate) authority: Arc<Mutex<Arc<Authority>>>,
    pub(crate) addresses: Mutex<AddressMap>,
    /// The run reads the machine's hosts file, and so reaches the names in it by their real addresses.
    reads_hosts_file: bool,
    pub(crate) explanations: Semaphore,
    /// How many clients of the proxy doors it has now.
    pub(crate) clients: AtomicUsize,
    /// For each thread. Its open connections to a model's host hold a clone each.
    pub(crate) model_connections: [Arc<()>; MAX_THREADS],
    /// `None` once its workers are stopped.
    pub(crate) worker_pool: Mutex<Option<Vec<Worker>>>,
    /// How many clients may still have bytes on their way out.
    sending: AtomicU64,
    /// Grows whenever some of those bytes leave.
    progress: AtomicU64,
}

/// Held while a client may still have bytes on their way out.
pub(crate) struct Sending(pub Arc<Door>);

impl Door {
    /// A client of the daemon has no `rung`.
    pub fn new(
        enforcer: Arc<Enforcer>,
        authority: Arc<Mutex<Arc<Authority>>>,
        rung: Option<sandbox::Rung>,
    ) -> Arc<Self> {
        let addresses = Mutex::new(AddressMap::new(enforcer.generation().policy.synthetic_range()));
        let explanations = Semaphore::new(MAX_EXPLANATIONS);
        Arc::new(Self {
            enforcer,
            authority,
            addresses,
            reads_hosts_file: rung.is_some_and(|rung| rung != sandbox::Rung::Netns),
            explanations,
            clients: 0.into(),
            model_connections: Default::default(),
            worker_pool: Mutex::new(Some(Vec::new())),
            sending: 0.into(),
            progress: 0.into(),
        })
    }

    /// The host that a client means by connecting to `address`.
    pub(crate) fn host_at(&self, address: IpAddr, port: u16) -> Host {
        let host = lock(&self.addresses).host_at(address);
        if !self.reads_hosts_file || !matches!(host, Host::Address(_)) || host.is_loopback() {
            return host;
        }
        let names = workspace::names_in_hosts_file(|listed| listed == address);
        let mut meanings = Vec::from_iter(names.into_iter().map(|(_, name)| Host::Name(name)).chain([host]));
        meanings.swap_remove(meanings.iter().position(|host| self.enforcer.has_a_rule_for(host, port)).unwrap_or(0))
    }

    /// The host that a client of a proxy door names. One that it names wrongly is refused under the
    /// door's own address.
    pub(crate) fn host_named(&self, text: &str, host: Option<Host>, port: u16, own: SocketAddr) -> Result<Host, Stop> {
        match host.filter(|_| port != 0) {
            Some(Host::Address(address)) => Ok(self.host_at(address, port)),
            Some(name) => Ok(name),
            None => Err(self.refuse_at(own, Reason::InvalidName, &greeting::named(text))),
        }
    }

    pub(crate) fn refuse_at(&self, own: SocketAddr, reason: Reason, detail: &str) -> Stop {
        self.enforcer.refuse(&Host::Address(own.ip()), own.port(), reason, detail).into()
    }

    /// Waits for what a command wrote just before it ended, as the kernel would have delivered it.
    /// Returns false if it gave up, after ten seconds in which nothing moved.
    pub async fn drain(&self) -> bool {
        const STEP: Duration = Duration::from_millis(2);
        // Connections that are still in a listener's queue get their turn.
        for _ in 0..2 {
            tokio::task::yield_now().await;
        }
        let (mut seen, mut still) = (self.progress.load(Relaxed), Duration::ZERO);
        while self.sending.load(Relaxed) > 0 && still < Duration::from_secs(10) {
            tokio::time::sleep(STEP).await;
            let now = self.progress.load(Relaxed);
            (seen, still) = (now, if now == seen { still + STEP } else { Duration::ZERO });
        }
        self.sending.load(Relaxed) == 0
    }

    pub(crate) fn sending(self: &Arc<Self>) -> Sending {
        self.sending.fetch_add(1, Relaxed);
        Sending(self.clone())
    }

    pub(crate) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    pub(crate) fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    /// More threads for a door that is busy. Each keeps its connections to itself, so no request is handed between
    /// threads. A quiet run starts none.
    pub(crate) fn start_workers(&self) -> Vec<Handle> {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        if let Some(worker_pool) = lock(&self.worker_pool).as_mut().filter(|worker_pool| worker_pool.is_empty()) {
            // Without them the door is only slower.
            worker_pool.extend((1..threads).map_while(|_| Worker::start().ok()));
        }
        self.worker_runtimes()
    }

    fn worker_runtimes(&self) -> Vec<Handle> {
        lock(&self.worker_pool).iter().flatten().map(|worker| worker.runtime.clone()).collect()
    }

    /// Blocks until each further thread has done what was waiting there, such as cutting its connections.
    pub fn wait_for_workers(&self) {
        self.worker_runtimes().iter().for_each(|worker| _ = run_and_wait(worker, tokio::task::yield_now()));
    }

    /// For good. It ends their connections, and waits until the closes are recorded.
    pub fn stop_workers(&self) {
        let worker_pool = lock(&self.worker_pool).take();
        worker_pool.into_iter().flatten().for_each(Worker::stop);
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.sending.fetch_sub(1, Relaxed);
    }
}

const MAX_THREADS: usize = 4;
