//! Sockets on a run's loopback. They do not block.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::sys;

fn tcp_socket(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    // Accepted connections inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

pub(super) fn listen(address: SocketAddr, transparent: bool) -> io::Result<OwnedFd> {
    let socket = tcp_socket(address)?;
    if transparent {
        sys::set_transparent(socket.as_fd(), address.is_ipv6())?;
    }
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, 4096)?;
    Ok(socket)
}

/// The ports at which this machine's localhost has a TCP server.
pub fn local_servers() -> Vec<u16> {
    const LISTENING: &str = "0A";
    let port_of = |line: &str| {
        let [_, local, _, LISTENING] = line.split_whitespace().take(4).collect::<Vec<_>>()[..] else { return None };
        let (address, port) = local.split_once(':')?;
        // The address is printed in words of the machine's byte order.
        let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
        let bytes = Vec::from_iter((0..32).step_by(8).filter_map(word).flatten());
        let address = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
        let address = address.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?.to_canonical();
        let is_localhost = address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
        u16::from_str_radix(port, 16).ok().filter(|_| is_localhost)
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(port_of).collect()
}

/// Begins to connect to a server of the run.
pub(super) fn connect(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = tcp_socket(address)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(socket),
        Err(error) => Err(error.into()),
    }
}
