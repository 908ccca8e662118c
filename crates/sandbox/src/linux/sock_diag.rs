//! Asks the kernel about sockets, by `sock_diag`. The layouts are those of `linux/inet_diag.h` and
//! `linux/unix_diag.h`.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};

use crate::linux::netlink::{Attributes, Batch, Netlink, attribute};

const BY_FAMILY: u16 = 20;
const LISTENING: u32 = 1 << 10;
const NO_COOKIE: [u8; 8] = [0xff; 8];

pub(super) struct UnixListener {
    pub inode: u64,
    pub name: Vec<u8>,
    /// The device, as major and minor, and the low half of the inode of its file.
    pub file: Option<((u32, u32), u32)>,
}

/// It sees the network that the caller is in.
pub(super) fn open() -> io::Result<Netlink> {
    Netlink::open(Some(rustix::net::netlink::SOCK_DIAG))
}

fn ask(netlink: &Netlink, request: &[&[u8]], many: bool) -> io::Result<Vec<Vec<u8>>> {
    let mut batch = Batch::default();
    batch.push(BY_FAMILY, if many { libc::NLM_F_DUMP } else { 0 }, &request.concat(), &Attributes::default());
    netlink.ask(&batch, many)
}

/// The inode of the socket at the `client`'s end of a connection, while a process has that open.
pub(super) fn of_client(netlink: &Netlink, client: SocketAddr, server: SocketAddr) -> Option<u64> {
    let padded = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    };
    let family = if client.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let kind = [family as u8, libc::IPPROTO_TCP as u8, 0, 0];
    let ports = [client, server].map(|address| address.port().to_be_bytes());
    let request = [&kind, &[0xff; 4], ports.as_flattened(), &padded(client), &padded(server), &[0; 4], &NO_COOKIE];
    let answer = ask(netlink, &request, false).ok()?;
    number_at(answer.first()?, 68).filter(|inode| *inode != 0).map(Into::into)
}

fn number_at(bytes: &[u8], place: usize) -> Option<u32> {
    bytes.get(place..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// The inode of the listener that a connection to `address` would reach.
pub(super) fn at(address: SocketAddrV4) -> io::Result<Option<u64>> {
    let kind = [libc::AF_INET as u8, libc::IPPROTO_TCP as u8, 0, 0];
    let (port, ip) = (address.port().to_be_bytes(), address.ip().octets());
    let answer =
        ask(&open()?, &[&kind, &LISTENING.to_ne_bytes(), &port, &[0; 2], &ip, &[0; 12 + 16 + 4], &NO_COOKIE], false)?;
    Ok(answer.first().and_then(|found| number_at(found, 68)).map(Into::into))
}

pub(super) fn unix() -> io::Result<Vec<UnixListener>> {
    const NAME_AND_FILE: u32 = 1 | 2;
    let kind = [libc::AF_UNIX as u8, 0, 0, 0];
    let answer =
        ask(&open()?, &[&kind, &LISTENING.to_ne_bytes(), &[0; 4], &NAME_AND_FILE.to_ne_bytes(), &NO_COOKIE], true)?;
    let read = |found: &Vec<u8>| {
        let attributes = found.get(16..)?;
        let file = attribute(attributes, 1).and_then(|file| number_at(file, 4).zip(number_at(file, 0)));
        Some(UnixListener {
            inode: number_at(found, 4)?.into(),
            name: attribute(attributes, 0)?.to_vec(),
            file: file.map(|(device, inode)| ((device >> 20, device & 0xf_ffff), inode)),
        })
    };
    Ok(answer.iter().filter_map(read).collect())
}
