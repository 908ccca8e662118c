//! Binding, listening and connecting for the run's TCP sockets.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV4};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, sockopt};

use super::address_map::AddressMap;
use super::socket::{Connecting, Socket};
use crate::linux::call::{Result, errno};
use crate::sockets::own_address;

/// With any mapped IPv4 address as that.
pub(super) fn read_address(socket: &Socket, bytes: &[u8]) -> Result<SocketAddr> {
    let &[a, b, high, low] = bytes.first_chunk().ok_or(Errno::INVAL)?;
    if AddressFamily::from_raw(u16::from_ne_bytes([a, b])) != socket.family {
        return Err(Errno::AFNOSUPPORT);
    }
    let ip = match socket.family {
        AddressFamily::INET => bytes.get(4..).and_then(<[u8]>::first_chunk::<4>).map(|ip| IpAddr::from(*ip)),
        _ => bytes.get(8..).and_then(<[u8]>::first_chunk::<16>).map(|ip| Ipv6Addr::from(*ip).to_canonical()),
    };
    Ok(SocketAddr::new(ip.ok_or(Errno::INVAL)?, u16::from_be_bytes([high, low])))
}

/// IPv6 has only one loopback address, so its sockets use IPv4's too.
fn in_family_of(socket: &Socket, address: SocketAddrV4) -> SocketAddr {
    if socket.family == AddressFamily::INET {
        return address.into();
    }
    // It fails once the socket is bound, and by then it has been done.
    let _ = sockopt::set_ipv6_v6only(&*socket.fd, false);
    (address.ip().to_ipv6_mapped(), address.port()).into()
}

pub(super) fn bind(address_map: &AddressMap, socket: &Socket, address: &[u8]) -> Result<()> {
    let wanted = read_address(socket, address)?;
    if wanted.port() != 0 && address_map.has_listener_on(wanted.port()) {
        return Err(Errno::ADDRINUSE);
    }
    net::bind(&*socket.fd, &in_family_of(socket, address_map.server_address(wanted)))
}

pub(super) fn listen(address_map: &AddressMap, socket: &Socket, backlog: i32) -> Result<()> {
    let unbound = own_address(&socket.fd)?;
    if unbound.port() == 0 {
        net::bind(&*socket.fd, &in_family_of(socket, address_map.server_address(unbound)))?;
    }
    // A `bind` may have slipped by unchecked. This is what keeps that harmless.
    let (bound, expected) = own_address(&socket.fd).map(|bound| (bound, address_map.server_address(bound)))?;
    if bound != expected.into() || bound.port() == 0 {
        return Err(Errno::ACCESS);
    }
    match address_map.admit_server(socket.inode, expected).map_err(errno)? {
        true => net::listen(&*socket.fd, backlog),
        false => Err(Errno::ADDRINUSE),
    }
}

pub(super) fn connect(address_map: &AddressMap, socket: &Socket, address: &[u8]) -> Result<Connecting> {
    let wanted = read_address(socket, address)?;
    let target = address_map.target(wanted).map_err(errno)?.ok_or(Errno::CONNREFUSED)?;
    let (address, fd) = (in_family_of(socket, target.address), socket.fd.clone());
    let connect = || socket.without_blocking(|| net::connect(&*socket.fd, &address));
    let mut begun = Ok(());
    match target.destinations {
        Some(destinations) => {
            destinations.expect(fd.clone(), wanted, || {
                begun = connect();
                matches!(begun, Ok(()) | Err(Errno::INPROGRESS))
            });
            // curl and glibc ask for one too, and get on without.
            address_map.wanted_datagrams.store(false, std::sync::atomic::Ordering::Relaxed);
        }
        None => begun = connect(),
    }
    // Waiting is not connecting again: the run may have made the first attempt fail meanwhile.
    let finish = move || {
        let mut waiting = [rustix::event::PollFd::new(&*fd, rustix::event::PollFlags::OUT)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None))?;
        sockopt::socket_error(&*fd)?
    };
    // On the loopback it is usually done by now.
    let is_done = begun == Err(Errno::INPROGRESS) && net::getpeername(&*socket.fd).is_ok();
    Ok(Connecting { begun: if is_done { Ok(()) } else { begun }, finish: Box::new(finish) })
}
