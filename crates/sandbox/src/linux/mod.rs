//! The rungs that Linux has.

mod call;
mod filter;
pub(crate) mod lab;
mod netlink;
mod netns;
mod processes;
mod programs;
mod restrict;
mod seccomp;
mod sock_diag;
mod tcp;
mod unconfined;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use self::processes::running_descendants;
use self::seccomp::AddressMap;
pub use self::tcp::local_servers;
use crate::backend::Backend;
use crate::programs::Launched;
use crate::{Error, Kernel, Listeners, ProgramObserver, Rung, sys};

/// Whose the run's localhost is.
#[derive(Clone, Debug)]
pub(crate) enum Network {
    /// A namespace that the keeper is in.
    Own,
    Brokered(Arc<AddressMap>),
    /// The machine's.
    Shared,
}

impl Network {
    /// Those that the supervisor refused. In a namespace the kernel does, and the keeper reports them.
    pub(crate) fn refused_ports(&self) -> Vec<u16> {
        match self {
            Self::Brokered(address_map) => crate::lock(&address_map.refused_ports).iter().copied().collect(),
            Self::Own | Self::Shared => Vec::new(),
        }
    }
}

pub(crate) fn backend(rung: Rung, kernel: Kernel) -> Result<Box<dyn Backend>, Error> {
    Ok(match rung {
        Rung::Netns => Box::new(netns::NetnsBackend::new(kernel)),
        Rung::Seccomp => Box::new(seccomp::SeccompBackend::new(kernel)?),
        Rung::Seatbelt => {
            return Err(Error::unavailable("it is macOS's sandbox, and this is Linux", "use another rung"));
        }
        Rung::None => Box::new(unconfined::Unconfined::default()),
    })
}

/// `sockets` are those that the keeper has made.
pub(crate) fn network(rung: Rung, sockets: Vec<OwnedFd>) -> io::Result<(Network, Option<Listeners>)> {
    Ok(match rung {
        Rung::Netns => (Network::Own, Some(netns::listeners(sockets)?)),
        Rung::Seccomp => {
            AddressMap::open().map(|(address_map, listeners)| (Network::Brokered(address_map), Some(listeners)))?
        }
        Rung::Seatbelt | Rung::None => (Network::Shared, None),
    })
}

pub(crate) fn start_broker(
    network: &Network,
    descriptors: Vec<OwnedFd>,
    granted_sockets: &[PathBuf],
    (observer, first): (Option<Arc<dyn ProgramObserver>>, Option<Launched>),
) -> io::Result<()> {
    let (mut descriptors, programs) = (descriptors.into_iter(), programs::Programs::new(observer, first));
    let listener = sys::SeccompListener(descriptors.next().ok_or_else(|| io::Error::other("too many open files"))?);
    match network {
        Network::Brokered(address_map) => {
            seccomp::start_broker(listener, address_map.clone(), granted_sockets, descriptors.collect(), programs)
        }
        Network::Own | Network::Shared => programs.serve_alone(listener),
    }
}

/// The sockets of one network.
#[derive(Debug)]
pub(crate) struct SocketTable(netlink::Netlink);

impl SocketTable {
    /// Without a socket from the run's own network, the machine's.
    pub(crate) fn open(of_the_run: Option<OwnedFd>) -> io::Result<Self> {
        of_the_run.map_or_else(sock_diag::open, |socket| Ok(netlink::Netlink(socket))).map(Self)
    }

    pub(crate) fn client_process(&self, client: SocketAddr, server: SocketAddr, likely: &[i32]) -> Option<i32> {
        processes::holder_of(sock_diag::of_client(&self.0, client, server)?, likely)
    }
}

/// Whether the process at the other end is in a PID namespace below ours, as a run's are.
pub fn is_confined_peer(stream: &UnixStream) -> bool {
    let depth = |process: &str| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Some(status.lines().find(|line| line.starts_with("NSpid:"))?.split_whitespace().count())
    };
    let peer = sys::peer_process(stream.as_fd());
    // A peer that has no id here is above us or beside us.
    peer != Some(0) && peer.and_then(|peer| depth(&peer.to_string())).is_none_or(|theirs| Some(theirs) > depth("self"))
}
