//! The supervisor's thread that makes and connects the run's sockets. It reads an address once, and
//! acts on its own copy of both the address and the socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::address_map::AddressMap;
use super::datagrams::{self, Lookups};
use super::socket::{Connecting, Socket};
use super::socket_copies::SocketCopies;
use super::tcp;
use super::truncate::truncate;
use super::unix::UnixSockets;
use crate::linux::call::{Call, Result};
use crate::linux::programs::Programs;
use crate::sys::SeccompListener;

struct Broker {
    address_map: Arc<AddressMap>,
    copies: SocketCopies,
    unix: UnixSockets,
    lookups: Lookups,
    /// The run's Landlock rules, where the kernel does not apply them to `truncate`.
    rulesets: Arc<[OwnedFd]>,
    /// Each call that has a thread of its own holds a count of it.
    waiters: Arc<()>,
}

const MAX_WAITERS: usize = 512;

pub(crate) fn start_broker(
    seccomp_listener: SeccompListener,
    address_map: Arc<AddressMap>,
    granted_sockets: &[PathBuf],
    rulesets: Arc<[OwnedFd]>,
    mut programs: Programs,
) -> io::Result<()> {
    let unix = UnixSockets::new(granted_sockets, address_map.unix_servers.clone());
    let (copies, lookups, waiters) = Default::default();
    let mut broker = Broker { address_map, copies, unix, lookups, rulesets, waiters };
    Call::serve_each(seccomp_listener, move |call| programs.serve(call).into_iter().for_each(|call| broker.serve(call)))
}

/// A type argument without its flags, the flags for the supervisor's socket, and whether the caller's
/// closes on `exec`.
fn socket_type(call: &Call) -> (SocketType, SocketFlags, bool) {
    let flags = SocketFlags::from_bits_truncate(call.argument(1) as u32 & !0xf);
    let own = flags & SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    (SocketType::from_raw(call.argument(1) as u32 & 0xf), own, flags.contains(SocketFlags::CLOEXEC))
}

impl Broker {
    fn serve(&mut self, call: Call) {
        let outcome = match call.number() {
            libc::SYS_socket => self.socket(&call),
            libc::SYS_socketpair => socket_pair(&call),
            libc::SYS_bind => return self.bind(call),
            libc::SYS_listen => self.listen(&call).map(|()| 0).inspect_err(|errno| self.note_failure(*errno)),
            libc::SYS_connect => return self.connect(call),
            // Whatever socket the descriptor names by now, to receive on it is harmless.
            libc::SYS_recvfrom => {
                let _ = self.lookups.name_sender(&call);
                return call.leave_unchecked();
            }
            libc::SYS_ioctl if call.argument(1) == libc::TIOCGPTPEER as i32 => open_terminal(&call),
            libc::SYS_ioctl => datagrams::ask_about_interface(&call),
            // The id is in a register, and stays the caller's for as long as that lives.
            libc::SYS_prlimit64 if call.process() == Some(call.argument(0)) => return call.leave_unchecked(),
            libc::SYS_prlimit64 => Err(Errno::PERM),
            libc::SYS_truncate => {
                let rulesets = self.rulesets.clone();
                return self.on_own_thread(call, move |call| truncate(call, &rulesets));
            }
            _ => Err(Errno::NOSYS),
        };
        call.answer(outcome);
    }

    fn socket(&mut self, call: &Call) -> Result<i32> {
        let (kind, flags, close_on_exec) = socket_type(call);
        let family = match (call.argument(0), kind, call.argument(2)) {
            (libc::AF_INET, SocketType::STREAM, 0 | libc::IPPROTO_TCP) => AddressFamily::INET,
            (libc::AF_INET6, SocketType::STREAM, 0 | libc::IPPROTO_TCP) => AddressFamily::INET6,
            (libc::AF_INET, SocketType::DGRAM, 0 | libc::IPPROTO_UDP) => AddressFamily::INET,
            (libc::AF_INET6, SocketType::DGRAM, 0 | libc::IPPROTO_UDP) => AddressFamily::INET6,
            (libc::AF_UNIX, SocketType::STREAM | SocketType::SEQPACKET | SocketType::DGRAM, _) => AddressFamily::UNIX,
            // Go asks for MPTCP, and takes this for "use TCP".
            (libc::AF_INET | libc::AF_INET6, SocketType::STREAM, _) => return Err(Errno::PROTONOSUPPORT),
            (libc::AF_INET | libc::AF_INET6 | libc::AF_UNIX, ..) => return Err(Errno::PERM),
            _ => return Err(Errno::AFNOSUPPORT),
        };
        // A real datagram socket could send anywhere, unseen.
        let made = self.copies.make_room().and_then(|()| match kind {
            SocketType::DGRAM => net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None),
            _ => net::socket_with(family, kind, flags, None),
        });
        let fd = made.inspect_err(|errno| self.note_failure(*errno))?;
        let (inode, number) = (fstat(&fd)?.st_ino, call.add_fd(fd.as_fd(), close_on_exec)?);
        let is_datagram = kind == SocketType::DGRAM && family != AddressFamily::UNIX;
        self.copies.keep(Socket { fd: Arc::new(fd), family, is_datagram, inode });
        Ok(number)
    }

    /// The caller would take the supervisor's lack of descriptors for its own.
    fn note_failure(&self, errno: Errno) {
        self.address_map.ran_out.fetch_or(matches!(errno, Errno::MFILE | Errno::NFILE), Relaxed);
    }

    fn bind(&mut self, call: Call) {
        let socket = call.socket().ok().and_then(|inode| self.copies.get(inode));
        let Some(socket) = socket.filter(|socket| socket.family != AddressFamily::UNIX) else {
            // A copy that the run has closed may still hold an abstract name.
            let is_named = |socket: &Socket| {
                let own = net::getsockname(&*socket.fd).and_then(net::SocketAddrUnix::try_from);
                own.is_ok_and(|own| own.abstract_name().is_some())
            };
            if self.copies.any(is_named) {
                self.copies.sweep();
            }
            // A Unix socket's file must be made under the run's Landlock. Whatever else is bound this
            // way reaches nobody, since listening and connecting are the supervisor's.
            return call.leave_unchecked();
        };
        if socket.is_datagram {
            self.address_map.wanted_datagrams.store(true, Relaxed);
            return call.answer(Err(Errno::PERM));
        }
        let bound = call.address().and_then(|address| match tcp::bind(&self.address_map, &socket, &address) {
            // Programs find a free port by binding it and closing it again.
            Err(Errno::ADDRINUSE) => {
                self.copies.sweep();
                tcp::bind(&self.address_map, &socket, &address)
            }
            bound => bound,
        });
        call.answer(bound.map(|()| 0).inspect_err(|errno| self.note_failure(*errno)));
    }

    fn listen(&mut self, call: &Call) -> Result<()> {
        let inode = call.socket()?;
        let Some(socket) = self.copies.get(inode) else {
            // To listen again only changes the length of the queue.
            return (self.address_map.has_server(inode) || crate::lock(&self.unix.servers).contains(&inode))
                .then_some(())
                .ok_or(Errno::INVAL);
        };
        if socket.is_datagram {
            return Err(Errno::OPNOTSUPP);
        } else if socket.family == AddressFamily::UNIX {
            net::listen(&*socket.fd, call.argument(1))?;
            crate::lock(&self.unix.servers).insert(inode);
        } else {
            tcp::listen(&self.address_map, &socket, call.argument(1))?;
        }
        self.copies.release(&socket);
        Ok(())
    }

    fn connect(&mut self, call: Call) {
        let begin = call.socket().and_then(|inode| {
            // One that has no copy was connected before. Programs ask again to see whether it is done.
            let (socket, address) = (self.copies.get(inode).ok_or(Errno::ISCONN)?, call.address()?);
            let connecting = match socket.family {
                AddressFamily::UNIX => self.unix.connect(&call, &socket, &address),
                _ if socket.is_datagram => {
                    let begun = self.lookups.connect(&self.address_map.resolver, &socket, address);
                    Ok(Connecting { begun, finish: Box::new(|| Err(Errno::AGAIN)) })
                }
                _ => tcp::connect(&self.address_map, &socket, &address),
            };
            connecting.map(|connecting| (socket, connecting))
        });
        let (socket, Connecting { begun, finish }) = match begin {
            Ok(begun) => begun,
            Err(errno) => {
                self.note_failure(errno);
                return call.answer(Err(errno));
            }
        };
        let must_wait = matches!(begun, Err(Errno::INPROGRESS | Errno::AGAIN)) && socket.blocks();
        if must_wait || matches!(begun, Ok(()) | Err(Errno::INPROGRESS)) {
            self.copies.release(&socket);
        }
        drop(socket);
        if !must_wait {
            drop(finish);
            return call.answer(begun.map(|()| 0));
        }
        self.on_own_thread(call, |_| finish().map(|()| 0));
    }

    fn on_own_thread(&self, call: Call, work: impl FnOnce(&Call) -> Result<i32> + Send + 'static) {
        if Arc::strong_count(&self.waiters) > MAX_WAITERS {
            return call.answer(Err(Errno::AGAIN));
        }
        let ((sender, receiver), counted) = (std::sync::mpsc::channel::<Call>(), self.waiters.clone());
        let waiter = std::thread::Builder::new().spawn(move || {
            let _counted = counted;
            receiver.recv().map(|call| {
                let outcome = work(&call);
                call.answer(outcome);
            })
        });
        match waiter {
            Ok(_) => drop(sender.send(call)),
            Err(_) => call.answer(Err(Errno::AGAIN)),
        }
    }
}

/// A datagram socket could send to any of the machine's. Sequenced packets do the same for a pair, and
/// reach nobody else.
fn socket_pair(call: &Call) -> Result<i32> {
    let (kind, flags, close_on_exec) = socket_type(call);
    if (call.argument(0), kind) != (libc::AF_UNIX, SocketType::DGRAM) {
        return Err(Errno::PERM);
    }
    let (one, other) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    let numbers = [call.add_fd(one.as_fd(), close_on_exec)?, call.add_fd(other.as_fd(), close_on_exec)?];
    call.write(3, numbers.map(i32::to_ne_bytes).as_flattened()).map(|()| 0)
}

/// Opens the other side of a terminal whose master the caller holds.
fn open_terminal(call: &Call) -> Result<i32> {
    let number = || {
        let about = std::fs::read_to_string(call.in_proc(&format!("fdinfo/{}", call.argument(0)))).ok()?;
        about.lines().find_map(|line| line.strip_prefix("tty-index:"))?.trim().parse::<u32>().ok()
    };
    let (first, asked) = (number().ok_or(Errno::NOTTY)?, OFlags::from_bits_truncate(call.argument(2) as u32));
    let flags = asked & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(format!("/dev/pts/{first}"), flags, Mode::empty())?;
    // A number is not given out again while its terminal is open, so now it can be trusted.
    (number() == Some(first)).then_some(()).ok_or(Errno::IO)?;
    call.add_fd(terminal.as_fd(), asked.contains(OFlags::CLOEXEC))
}
