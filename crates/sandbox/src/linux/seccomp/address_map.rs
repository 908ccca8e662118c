//! Where a run's TCP addresses really lead. Its localhost is three addresses of its own in the
//! machine's 127/8: one for each family of its servers, and one for the supervisor's listeners.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use crate::linux::sock_diag;
use crate::linux::tcp;
use crate::listeners::DestinationTable;
use crate::{Listeners, OriginalDestination, RunListener, STUB, lock};

pub(super) const DNS: u16 = 53;

#[derive(Debug)]
pub(crate) struct AddressMap {
    /// The first three bytes of the three addresses.
    block: [u8; 3],
    /// By the address at which the run finds each. The door's is [`Self::DOOR`].
    supervisor_listeners: Mutex<HashMap<SocketAddr, (SocketAddrV4, Weak<DestinationTable>)>>,
    /// The inodes of the run's own listeners, with their addresses.
    servers: Mutex<HashMap<u64, SocketAddrV4>>,
    /// Where the run's lookups by datagram go. It is kept open, so that no stranger can take its name.
    pub(super) resolver: UnixListener,
    pub wanted_datagrams: AtomicBool,
    /// The ports of its localhost at which the run found nobody.
    pub refused_ports: Mutex<BTreeSet<u16>>,
    /// The inodes of its Unix listeners.
    pub(super) unix_servers: Arc<Mutex<HashSet<u64>>>,
    /// Of descriptors.
    pub ran_out: AtomicBool,
}

pub(super) struct Target {
    pub address: SocketAddrV4,
    /// `None` for a server of the run's own.
    pub destinations: Option<Arc<DestinationTable>>,
}

/// The kernel gives it an abstract name that is free.
fn listen_for_packets() -> io::Result<UnixListener> {
    use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let listener = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    net::bind(&listener, &SocketAddrUnix::new_unnamed())?;
    net::listen(&listener, 4096)?;
    Ok(listener.into())
}

impl AddressMap {
    const DOOR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::BROADCAST), 0);

    pub(crate) fn open() -> io::Result<(Arc<Self>, Listeners)> {
        let [x, y, ..] = RandomState::new().hash_one(0).to_ne_bytes();
        let (supervisor_listeners, servers, wanted_datagrams, refused_ports, unix_servers, ran_out) =
            Default::default();
        let (block, resolver) = ([127, x.max(2), y], listen_for_packets()?);
        let stub_packets = Some(resolver.try_clone()?);
        let address_map = Self {
            block,
            supervisor_listeners,
            servers,
            resolver,
            wanted_datagrams,
            refused_ports,
            unix_servers,
            ran_out,
        };
        let (stub_streams, door) =
            (address_map.open_listener(|_| (STUB, DNS).into())?, address_map.open_listener(|_| Self::DOOR)?);
        Ok((Arc::new(address_map), Listeners { stub_datagrams: None, stub_packets, stub_streams, doors: vec![door] }))
    }

    fn address(&self, last: u8, port: u16) -> SocketAddrV4 {
        let [a, b, c] = self.block;
        SocketAddrV4::new(Ipv4Addr::new(a, b, c, last), port)
    }

    /// Where a server of the run listens that asked for `wanted`.
    pub(super) fn server_address(&self, wanted: SocketAddr) -> SocketAddrV4 {
        let second = self.address(2, wanted.port());
        if wanted.is_ipv6() || wanted == second.into() { second } else { self.address(1, wanted.port()) }
    }

    /// `seen_at` is given the listener's real port.
    fn open_listener(&self, seen_at: impl FnOnce(u16) -> SocketAddr) -> io::Result<RunListener> {
        let listener = TcpListener::from(tcp::listen(self.address(3, 0).into(), false)?);
        let (port, destinations) = (listener.local_addr()?.port(), Arc::default());
        let address = seen_at(port);
        lock(&self.supervisor_listeners).insert(address, (self.address(3, port), Arc::downgrade(&destinations)));
        Ok(RunListener { listener, address, original_destination: OriginalDestination(Some(destinations)) })
    }

    pub(crate) fn listen(&self, address: SocketAddr) -> io::Result<RunListener> {
        if self.is_own_server(self.server_address(address))? {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        self.open_listener(|port| {
            SocketAddr::new(address.ip(), if address.port() == 0 { port } else { address.port() })
        })
    }

    /// Begins to connect to a server of the run's own.
    pub(crate) fn connect(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        tcp::connect(self.own_server(address)?.ok_or(io::ErrorKind::ConnectionRefused)?.into())
    }

    fn listener_at(&self, address: SocketAddr) -> Option<Target> {
        let (address, destinations) = lock(&self.supervisor_listeners).get(&address).cloned()?;
        Some(Target { address, destinations: Some(destinations.upgrade()?) })
    }

    pub(super) fn has_listener_on(&self, port: u16) -> bool {
        lock(&self.supervisor_listeners).iter().any(|(seen, (_, open))| seen.port() == port && open.strong_count() > 0)
    }

    /// `None` if nobody listens there, as far as the run may know.
    pub(super) fn target(&self, wanted: SocketAddr) -> io::Result<Option<Target>> {
        // The run reads the machine's resolv.conf, and whichever server that names must be the stub.
        if let Some(target) = self.listener_at(if wanted.port() == DNS { (STUB, DNS).into() } else { wanted }) {
            return Ok(Some(target));
        }
        if !wanted.ip().is_loopback() && !wanted.ip().is_unspecified() {
            return Ok(self.listener_at(Self::DOOR));
        }
        let server = self.own_server(wanted)?;
        lock(&self.refused_ports).extend(server.is_none().then_some(wanted.port()));
        Ok(server.map(|address| Target { address, destinations: None }))
    }

    fn own_server(&self, wanted: SocketAddr) -> io::Result<Option<SocketAddrV4>> {
        // One that listens on `::` takes IPv4 too.
        for address in [self.server_address(wanted), self.address(2, wanted.port())] {
            if self.is_own_server(address)? {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    /// The kernel is asked each time: once the run's has closed, one of the machine's may answer there.
    fn is_own_server(&self, address: SocketAddrV4) -> io::Result<bool> {
        let servers = lock(&self.servers);
        let was_there = servers.values().any(|server| *server == address);
        Ok(was_there && sock_diag::at(address)?.is_some_and(|inode| servers.contains_key(&inode)))
    }

    /// Whether the socket `inode` may listen at `address`. If so, it counts as the run's own.
    pub(super) fn admit_server(&self, inode: u64, address: SocketAddrV4) -> io::Result<bool> {
        let mut servers = lock(&self.servers);
        match sock_diag::at(address)? {
            // Sharing a port with it, the run could close its own just as a connection is made.
            Some(other) if !servers.contains_key(&other) => return Ok(false),
            Some(_) => {}
            None => servers.retain(|_, server| *server != address),
        }
        servers.insert(inode, address);
        Ok(true)
    }

    pub(super) fn has_server(&self, inode: u64) -> bool {
        lock(&self.servers).contains_key(&inode)
    }
}
