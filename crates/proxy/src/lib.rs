//! The only way out of a run. To follow one connection, read a way in (`transparent`, `socks5` or
//! `http_proxy`), then `connection`, and from there `relay` or `http`. The verdict is the warden's: its
//! `connect` judges, its `decisions` records, and the `Pass` that they give records the end when it is dropped.

#![forbid(unsafe_code)]

mod acceptor;
mod authority;
mod client;
mod connection;
mod dial;
mod entrance;
mod explain;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod greeting;
mod hello;
mod http;
mod http_proxy;
mod localhost;
mod names;
mod origin;
mod own;
mod pending_handshakes;
mod proxies;
mod relay;
mod socks5;
mod stub;
mod tls;
mod transparent;
mod worker;
mod worker_pool;

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use acceptor::Acceptor;
pub use authority::Authority;
use enforce::Enforcer;
pub use entrance::{Admission, Authenticator, Listener, Login, ProxyListener};
pub use localhost::joined_ports;
pub use pending_handshakes::PendingHandshakes;
use policy::Host;
pub use proxies::Protocol;
use sandbox::{Listeners, lock};
pub use tls::TlsServer;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
pub use worker::{Worker, run_and_wait};

/// Refused clients that are being told why, at once. Any more are simply reset.
const MAX_EXPLANATIONS: usize = 256;

pub struct Door {
    enforcer: Arc<Enforcer>,
    authority: Arc<Authority>,
    names: Mutex<names::Names>,
    /// The run reads the machine's hosts file, and so reaches the names in it by their real addresses.
    reads_hosts_file: bool,
    explanations: Semaphore,
    /// How many clients of the proxy doors it has now.
    seated: AtomicUsize,
    /// `None` once it is dismissed.
    worker_pool: Mutex<Option<Vec<Worker>>>,
    /// How many clients may still have bytes on their way out.
    sending: AtomicU64,
    /// Grows whenever some of those bytes leave.
    progress: AtomicU64,
}

/// Held while a client may still have bytes on their way out.
struct Sending(Arc<Door>);

impl Door {
    /// A client of the daemon has no `rung`.
    pub fn new(enforcer: Arc<Enforcer>, authority: Arc<Authority>, rung: Option<sandbox::Rung>) -> Arc<Self> {
        let names = Mutex::new(names::Names::new(enforcer.generation().policy.synthetic_range()));
        let explanations = Semaphore::new(MAX_EXPLANATIONS);
        Arc::new(Self {
            enforcer,
            authority,
            names,
            reads_hosts_file: rung.is_some_and(|rung| rung != sandbox::Rung::Netns),
            explanations,
            seated: 0.into(),
            worker_pool: Mutex::new(Some(Vec::new())),
            sending: 0.into(),
            progress: 0.into(),
        })
    }

    /// Serves a run's sockets on the current runtime, until the returned tasks are dropped.
    pub fn open(self: &Arc<Self>, listeners: Listeners) -> io::Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        if let Some(socket) = listeners.stub_datagrams {
            tasks.spawn(stub::serve_datagrams(self.clone(), UdpSocket::from_std(socket)?));
        }
        tasks.spawn(stub::serve_streams(self.clone(), Acceptor::new(listeners.stub_streams)?));
        for gate in listeners.doors {
            tasks.spawn(transparent::serve(self.clone(), Acceptor::new(gate)?));
        }
        Ok(tasks)
    }

    /// The host that a client means by connecting to `address`.
    fn host_at(&self, address: IpAddr, port: u16) -> Host {
        let host = lock(&self.names).host_at(address);
        if !self.reads_hosts_file || !matches!(host, Host::Address(_)) || host.is_loopback() {
            return host;
        }
        let mut meanings =
            Vec::from_iter(workspace::names_in_hosts_file(address).into_iter().map(Host::Name).chain([host]));
        meanings.swap_remove(meanings.iter().position(|host| self.enforcer.has_a_rule_for(host, port)).unwrap_or(0))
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

    fn sending(self: &Arc<Self>) -> Sending {
        self.sending.fetch_add(1, Relaxed);
        Sending(self.clone())
    }

    fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.sending.fetch_sub(1, Relaxed);
    }
}
