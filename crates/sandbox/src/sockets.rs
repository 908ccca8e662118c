//! What the other crates need of sockets, and each system does in its own way.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::sys;

/// Lets data carry the acknowledgements, which saves packets. Elsewhere the door is only slower.
pub fn delay_acknowledgements(socket: &impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_quickack(socket, false);
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}

/// Sends bytes that a shutdown is about to follow. On Linux they wait for it.
pub fn send_last(socket: &impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(target_os = "linux")]
    let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
    #[cfg(not(target_os = "linux"))]
    let flags = SendFlags::empty();
    Ok(rustix::net::send(socket, bytes, flags)?)
}

/// Whether the peer has ended its side, even if what it sent before is still unread.
pub fn has_hung_up(socket: &impl AsFd) -> bool {
    #[cfg(target_os = "linux")]
    let wanted = PollFlags::RDHUP;
    #[cfg(not(target_os = "linux"))]
    let wanted = PollFlags::IN;
    let mut watched = [PollFd::new(socket, wanted)];
    poll(&mut watched, Some(&Timespec::default())).is_ok() && !watched[0].revents().difference(PollFlags::IN).is_empty()
}

/// With a mapped IPv4 address as that.
pub(crate) fn own_address(socket: &OwnedFd) -> rustix::io::Result<SocketAddr> {
    let address = SocketAddr::try_from(rustix::net::getsockname(socket)?)?;
    Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
}

/// A Unix socket's path may be only about 100 bytes long. On Linux its open folder is a way round.
pub fn by_short_path<T>(socket: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if socket.as_os_str().len() < 100 || !cfg!(target_os = "linux") {
        return act(socket);
    }
    let folder = std::fs::File::open(socket.parent().unwrap_or(socket))?;
    let short = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder));
    act(&Path::new(&short).join(socket.file_name().unwrap_or_default()))
}

/// Lets the supervisor hold as many connections as the system allows.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // At worst the old limit stays, and connections past it are refused.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Continues the process at the other end if it is suspended, or with `kill` ends it.
pub fn signal_peer(stream: &UnixStream, kill: bool) -> io::Result<()> {
    let peer = sys::peer_process(stream.as_fd()).filter(|peer| *peer > 1).ok_or(io::ErrorKind::NotFound)?;
    sys::kill(peer, if kill { libc::SIGKILL } else { libc::SIGCONT })
}

/// The machine's resolver's whole answer about one type of record, or nothing if there is no such record. It blocks.
pub fn query_resolver(name: &str, record_type: u16) -> io::Result<Vec<u8>> {
    sys::query_resolver(&std::ffi::CString::new(name)?, record_type)
}
