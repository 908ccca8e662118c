//! What differs between systems about a socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;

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

/// Moves bytes from one socket to another without copying them. Neither call blocks.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "there is none to be had"))]
pub struct Pipe {
    exit: OwnedFd,
    entrance: OwnedFd,
}

#[cfg(target_os = "linux")]
impl Pipe {
    const SIZE: usize = 256 * 1024;

    pub fn new() -> Option<Self> {
        use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
        let (exit, entrance) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // A smaller pipe is only slower.
        let _ = fcntl_setpipe_size(&entrance, Self::SIZE);
        Some(Self { exit, entrance })
    }

    pub fn fill(&self, from: &impl AsFd) -> io::Result<usize> {
        Self::splice(from, &self.entrance, Self::SIZE)
    }

    pub fn drain(&self, to: &impl AsFd, length: usize) -> io::Result<usize> {
        Self::splice(&self.exit, to, length)
    }

    fn splice(from: impl AsFd, to: impl AsFd, length: usize) -> io::Result<usize> {
        use rustix::pipe::{SpliceFlags, splice};
        Ok(splice(from, None, to, None, length, SpliceFlags::NONBLOCK | SpliceFlags::MOVE)?)
    }
}

#[cfg(not(target_os = "linux"))]
impl Pipe {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn fill(&self, _: &impl AsFd) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn drain(&self, _: &impl AsFd, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
