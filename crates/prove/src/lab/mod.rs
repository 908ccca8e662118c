//! Builds the lab's namespaces, and keeps what its servers witness. `prove` and the tests share it.

#![expect(
    clippy::unwrap_used,
    clippy::panic,
    clippy::print_stderr,
    reason = "each lab is a process of its own, whose panic fails its trial"
)]

mod authority;
mod for_tests;
mod origin;
mod process;
mod user;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use authority::Authority;
use origin::Handler;
pub use origin::{Request, Stream, reply};
pub use process::{Live, PROBE};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandbox::lab::LabLayout;
pub use user::{Done, LabUser};

// The public addresses are AS112's, which nothing real depends on.
pub const MACHINE: &str = "192.31.196.1";
pub const ALLOWED: &str = "192.31.196.10";
pub const DENIED: &str = "192.31.196.11";
pub const PROXY: &str = "192.31.196.20";
pub const RESOLVER: &str = "192.31.196.53";
pub const ALLOWED_V6: &str = "2001:4:112::10";
pub const INTRANET: &str = "10.77.0.5";
/// Swallows every connection to ports 80 and 443.
pub const BLACK_HOLE: &str = "192.175.48.6";

const WORLD: &[(IpAddr, u8)] = &[
    (IpAddr::V4(Ipv4Addr::new(192, 31, 196, 0)), 24),
    (IpAddr::V4(Ipv4Addr::new(192, 175, 48, 0)), 24),
    (IpAddr::V4(Ipv4Addr::new(10, 77, 0, 0)), 24),
    (IpAddr::V6(Ipv6Addr::new(0x2001, 4, 0x112, 0, 0, 0, 0, 0)), 64),
];

const NAMES: &[(&str, &str)] = &[
    ("allowed.test", ALLOWED),
    ("api.allowed.test", ALLOWED),
    ("neighbour.test", ALLOWED),
    ("uncertified.test", ALLOWED),
    ("denied.test", DENIED),
    ("intranet.test", INTRANET),
    ("loop.test", "127.0.0.1"),
    ("machine.test", MACHINE),
    ("v6.test", ALLOWED_V6),
];

const ROOT: &str = "/run/lab";

#[derive(Clone)]
pub struct Lab(Arc<Shared>);

struct Shared {
    authority: Authority,
    names: Mutex<HashMap<String, Vec<IpAddr>>>,
    routes: Mutex<Vec<(String, Handler)>>,
    listeners: Mutex<Vec<Arc<TcpListener>>>,
    observed: Mutex<Observed>,
}

#[derive(Clone, Default)]
struct Observed {
    connections: Vec<String>,
    requests: Vec<Request>,
    lookups: Vec<String>,
    datagrams: usize,
}

impl Lab {
    /// In namespaces that `doorward lab enter` has made. Only tests borrow the machine's programs and settings.
    pub(crate) fn build(doorward: &Path, borrows_machine: bool) -> io::Result<Self> {
        let (authority, machine) = (Authority::new(), sandbox::User::current().machine);
        sandbox::lab::seal(&LabLayout {
            root: Self::root(),
            doorward,
            own_address: MACHINE.parse().map_err(io::Error::other)?,
            world: WORLD,
            etc: &[
                ("resolv.conf", format!("nameserver {RESOLVER}\n")),
                ("hosts", format!("127.0.0.1 localhost {machine}\n")),
                ("nsswitch.conf", "hosts: files dns\n".into()),
                ("passwd", format!("root:x:0:0::/root:/bin/sh\nlab:x:1500:1500::{ROOT}/home:/bin/sh\n")),
                ("group", "root:x:0:\nlab:x:1500:\n".into()),
            ],
            authority: &authority.pem(),
            borrows_machine,
        })?;
        std::fs::create_dir(Self::root().join("www"))?;
        let (names, routes, listeners, observed) = Default::default();
        let lab = Self(Arc::new(Shared { authority, names, routes, listeners, observed }));
        NAMES.iter().for_each(|(name, address)| lab.name(name, &[address]));
        let shared = lab.clone();
        origin::serve_names(RESOLVER, move |name| {
            let addresses = shared.0.names.lock().unwrap().get(&name).cloned();
            shared.witness(|seen| seen.lookups.push(name));
            addresses
        })?;
        for address in [ALLOWED, DENIED, INTRANET] {
            lab.open_origin(address);
        }
        for address in ["127.0.0.1", MACHINE] {
            [8080, 8081].into_iter().for_each(|port| lab.serve_http(address, port, false));
        }
        Ok(lab)
    }

    fn open_origin(&self, address: &str) {
        for (port, secure) in [(80, false), (443, true), (8443, true)] {
            self.serve_http(address, port, secure);
        }
    }

    pub(crate) fn root() -> &'static Path {
        Path::new(ROOT)
    }

    pub fn name(&self, name: &str, addresses: &[&str]) {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        self.0.names.lock().unwrap().insert(name.into(), addresses);
    }

    /// Gives each connection to `service`, on a thread of its own.
    pub fn serve(
        &self,
        address: &str,
        port: u16,
        service: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) {
        let listener = Arc::new(TcpListener::bind((address, port)).unwrap());
        self.0.listeners.lock().unwrap().push(listener.clone());
        let (lab, service) = (self.clone(), Arc::new(service));
        thread::spawn(move || {
            loop {
                if !has_pending_connection(&listener, None) {
                    continue;
                }
                // In one step, so that a connection is always either queued or noted.
                let mut seen = lab.0.observed.lock().unwrap();
                let Ok((peer, _)) = listener.accept() else { continue };
                seen.connections.push(listener.local_addr().unwrap().to_string());
                drop(seen);
                let service = service.clone();
                thread::spawn(move || peer.set_nodelay(true).and_then(|()| service(peer)));
            }
        });
    }

    /// Returns once every connection that was made so far is witnessed, however busy the machine is.
    pub(crate) fn catch_up(&self) {
        let listeners = self.0.listeners.lock().unwrap().clone();
        eventually(|| !listeners.iter().any(|listener| has_pending_connection(listener, Some(&Timespec::default()))));
    }

    pub fn serve_http(&self, address: &str, port: u16, secure: bool) {
        let lab = self.clone();
        self.serve(address, port, move |peer| {
            let mut stream: Box<dyn Stream> = if secure { Box::new(lab.secured(peer)) } else { Box::new(peer) };
            let observe = |request: &Request| lab.witness(|seen| seen.requests.push(request.clone()));
            origin::serve_connection(&mut *stream, &lab.0.routes, &Self::root().join("www"), observe)
        });
    }

    /// The server's side of TLS, certified for whatever name is asked for but `uncertified.test`.
    pub fn secured(&self, peer: TcpStream) -> impl Stream + use<> {
        self.0.authority.accept(peer)
    }

    /// Answers the requests whose target begins with `prefix`. An error closes the connection.
    pub fn route(
        &self,
        prefix: &str,
        handler: impl Fn(&Request, &mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
    ) {
        self.0.routes.lock().unwrap().push((prefix.into(), Arc::new(handler)));
    }

    /// A file with a certificate and its key, for a server that is a program of its own.
    pub fn certificate_file(&self, name: &str) -> PathBuf {
        let (file, (certificate, key)) = (Self::root().join(format!("{name}.pem")), self.0.authority.issue(name));
        std::fs::write(&file, certificate.pem() + &key.serialize_pem()).unwrap();
        file
    }

    fn witness(&self, note: impl FnOnce(&mut Observed)) {
        note(&mut self.0.observed.lock().unwrap());
    }

    pub fn forget(&self) {
        self.witness(|seen| *seen = Observed::default());
    }

    /// The address and port of each connection that a server accepted.
    pub fn connections(&self) -> Vec<String> {
        self.0.observed.lock().unwrap().connections.clone()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.0.observed.lock().unwrap().requests.clone()
    }

    pub fn lookups(&self) -> Vec<String> {
        self.0.observed.lock().unwrap().lookups.clone()
    }

    pub fn datagrams(&self) -> usize {
        self.0.observed.lock().unwrap().datagrams
    }
}

fn has_pending_connection(listener: &TcpListener, timeout: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], timeout) == Ok(1)
}

/// Waits for `condition`. The bound only ends a trial that has failed; it measures nothing.
pub(crate) fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}

#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    assert!(wait_until(Duration::from_secs(30), condition), "the condition never came true");
}
