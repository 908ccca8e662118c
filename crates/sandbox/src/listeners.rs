//! The sockets on which the supervisor accepts a run's connections, and where each connection was going.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use crate::lock;
use crate::sockets::own_address;

/// The stub resolver's address in a run.
pub const STUB: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);

/// What the transparent door and its resolver serve.
pub struct Listeners {
    pub stub_datagrams: Option<UdpSocket>,
    /// For sequenced packets, where those stand in for datagrams. It does not block.
    pub stub_packets: Option<std::os::unix::net::UnixListener>,
    pub stub_streams: RunListener,
    pub doors: Vec<RunListener>,
}

/// A listener for the run. It does not block.
pub struct RunListener {
    pub listener: TcpListener,
    /// Where the run finds it.
    pub address: SocketAddr,
    pub original_destination: OriginalDestination,
}

/// Knows which address each client of a listener connected to.
#[derive(Clone, Debug, Default)]
pub struct OriginalDestination(pub(crate) Option<Arc<DestinationTable>>);

/// Where the supervisor connects the run's sockets itself: each client's address, and its destination.
#[derive(Debug, Default)]
pub(crate) struct DestinationTable(Mutex<Destinations>);

#[derive(Debug, Default)]
struct Destinations {
    by_client: HashMap<SocketAddr, SocketAddr>,
    /// A socket that gets its address by connecting, and which the listener may accept first.
    connecting: Option<(Arc<OwnedFd>, SocketAddr)>,
}

impl Destinations {
    fn connecting_address(&self) -> Option<SocketAddr> {
        own_address(&self.connecting.as_ref()?.0).ok()
    }
}

impl DestinationTable {
    /// No lock is held while `connect` runs: the run can make it block, and the door must not wait.
    #[cfg(target_os = "linux")]
    pub(crate) fn expect(&self, socket: Arc<OwnedFd>, wanted: SocketAddr, connect: impl FnOnce() -> bool) {
        lock(&self.0).connecting = Some((socket, wanted));
        let begun = connect();
        let mut expected = lock(&self.0);
        if let Some(client) = expected.connecting_address().filter(|_| begun) {
            expected.by_client.insert(client, wanted);
        }
        expected.connecting = None;
    }

    fn take(&self, client: SocketAddr) -> Option<SocketAddr> {
        let mut expected = lock(&self.0);
        let known = expected.by_client.remove(&client);
        match expected.connecting_address() == Some(client) {
            true => expected.connecting.take().map(|(_, wanted)| wanted),
            false => known,
        }
    }
}

impl OriginalDestination {
    /// `None` for a client that is not the run's. `local` gives the accepted connection's own address.
    pub fn destination(&self, peer: SocketAddr, local: impl FnOnce() -> io::Result<SocketAddr>) -> Option<SocketAddr> {
        match &self.0 {
            Some(destinations) => destinations.take(peer),
            None => local().ok(),
        }
    }
}

impl RunListener {
    /// For a listener whose connections keep their original destination.
    pub fn plain(listener: impl Into<TcpListener>) -> io::Result<Self> {
        let listener = listener.into();
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, original_destination: OriginalDestination::default() })
    }
}
