//! What a run gets for a datagram socket: a Unix socket of sequenced packets. That keeps the bounds of messages, ignores
//! the address in a send, and reaches only what the supervisor connects it to, which is the run's resolver.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::address_map::DNS;
use super::socket::Socket;
use super::tcp::read_address;
use crate::linux::call::{Call, Result, errno};
use crate::sys;

const MAX_REMEMBERED: usize = 512;

/// Those that only a socket of the internet's family answers. They read an interface's addresses.
pub(super) const INTERFACE_REQUESTS: [libc::c_ulong; 4] =
    [libc::SIOCGIFADDR, libc::SIOCGIFDSTADDR, libc::SIOCGIFBRDADDR, libc::SIOCGIFNETMASK];

/// The latest sockets that were connected, by inode, with the address that each asked for.
#[derive(Default)]
pub(super) struct Lookups(VecDeque<(u64, Vec<u8>)>);

impl Lookups {
    pub(super) fn connect(&mut self, resolver: &UnixListener, socket: &Socket, address: Vec<u8>) -> Result<()> {
        // A resolver never blocks. A program that does wants to learn its own address, and would read nonsense.
        if read_address(socket, &address)?.port() != DNS || socket.blocks() {
            return Err(Errno::PERM);
        }
        net::connect(&*socket.fd, &net::getsockname(resolver)?)?;
        self.0.truncate(MAX_REMEMBERED);
        self.0.push_front((socket.inode, address));
        Ok(())
    }

    /// Resolvers check whom an answer is from, and the kernel will leave that place as it finds it.
    pub(super) fn name_sender(&self, call: &Call) -> Result<()> {
        let inode = if self.0.is_empty() { return Ok(()) } else { call.socket()? };
        let Some((_, address)) = self.0.iter().find(|(known, _)| *known == inode) else { return Ok(()) };
        let room = u32::from_ne_bytes(call.read(5)?) as usize;
        call.write(4, &address[..address.len().min(room)])
    }
}

/// It tells no more than netlink does.
pub(super) fn ask_about_interface(call: &Call) -> Result<i32> {
    call.socket().map_err(|errno| if errno == Errno::NOTSOCK { Errno::NOTTY } else { errno })?;
    let socket: OwnedFd = net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let request = INTERFACE_REQUESTS.into_iter().find(|request| *request as i32 == call.argument(1));
    let answer = sys::ask_about_interface(socket.as_fd(), request.ok_or(Errno::NOTTY)?, call.read(2)?);
    call.write(2, &answer.map_err(errno)?).map(|()| 0)
}
