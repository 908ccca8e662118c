//! Which Unix sockets the run may connect to: its own, and those that it was granted.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Statx, StatxFlags, open, statx};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use super::socket::{Connecting, Socket};
use crate::linux::call::{Call, Result, errno};
use crate::linux::sock_diag;
use crate::lock;

pub(super) struct UnixSockets {
    /// Opened at the start, so that no link can be put in one's place.
    granted: Vec<OwnedFd>,
    /// The inodes of the run's own listeners. A command from `exec` has a broker of its own, which shares them.
    pub servers: Arc<Mutex<HashSet<u64>>>,
}

fn open_place(path: &Path, more: OFlags) -> Result<OwnedFd> {
    open(path, OFlags::PATH | OFlags::CLOEXEC | more, Mode::empty())
}

fn describe(place: &OwnedFd) -> Result<Statx> {
    statx(place, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::INO | StatxFlags::MNT_ID)
}

/// The device of the file system itself, which on btrfs and overlays is not the one that a file shows.
fn device_of_mount(id: u64) -> Option<(u32, u32)> {
    let table = String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").ok()?).into_owned();
    let line = table.lines().find(|line| line.split(' ').next() == Some(&id.to_string()))?;
    let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
    major.parse().ok().zip(minor.parse().ok())
}

impl UnixSockets {
    pub(super) fn new(granted: &[PathBuf], servers: Arc<Mutex<HashSet<u64>>>) -> Self {
        let granted = granted.iter().filter_map(|path| open_place(path, OFlags::NOFOLLOW).ok()).collect();
        Self { granted, servers }
    }

    pub(super) fn connect(&mut self, call: &Call, socket: &Socket, address: &[u8]) -> Result<Connecting> {
        let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).ok_or(Errno::INVAL)?;
        let (address, place) = match name {
            [] => return Err(Errno::INVAL),
            [0, abstract_name @ ..] => match self.own_listeners()?.iter().any(|own| own.name == name) {
                true => (SocketAddrUnix::new_abstract_name(abstract_name)?, None),
                false => return Err(Errno::CONNREFUSED),
            },
            path => {
                // The file that was checked is the one that is connected to, whatever its name is by then.
                let place = self.checked_place(call, path)?;
                (SocketAddrUnix::new(format!("/proc/self/fd/{}", place.as_raw_fd()))?, Some(place))
            }
        };
        let begun = socket.without_blocking(|| net::connect(&*socket.fd, &address));
        let fd = socket.fd.clone();
        let finish = move || match place {
            Some(_kept_open) => net::connect(&*fd, &address),
            // Another's may have taken the name by then.
            None => Err(Errno::AGAIN),
        };
        Ok(Connecting { begun, finish: Box::new(finish) })
    }

    fn own_listeners(&mut self) -> Result<Vec<sock_diag::UnixListener>> {
        let mut servers = lock(&self.servers);
        if servers.is_empty() {
            return Ok(Vec::new());
        }
        let mut listeners = sock_diag::unix().map_err(errno)?;
        listeners.retain(|listener| servers.contains(&listener.inode));
        *servers = listeners.iter().map(|listener| listener.inode).collect();
        Ok(listeners)
    }

    fn checked_place(&mut self, call: &Call, path: &[u8]) -> Result<OwnedFd> {
        let path = Path::new(OsStr::from_bytes(path.split(|&byte| byte == 0).next().unwrap_or_default()));
        let path = path
            .strip_prefix("/proc/self")
            .map_or_else(|_| call.in_proc("cwd").join(path), |own| call.in_proc("").join(own));
        let place = open_place(&path, OFlags::empty())?;
        let found = describe(&place)?;
        let identity = |file: &Statx| ((file.stx_dev_major, file.stx_dev_minor), file.stx_ino);
        if FileType::from_raw_mode(found.stx_mode.into()) != FileType::Socket {
            return Err(Errno::CONNREFUSED);
        }
        if self.granted.iter().any(|granted| describe(granted).is_ok_and(|it| identity(&it) == identity(&found))) {
            return Ok(place);
        }
        let is_this_file = |(device, inode): ((u32, u32), u32)| {
            u64::from(inode) == found.stx_ino & 0xffff_ffff
                && (device == identity(&found).0 || Some(device) == device_of_mount(found.stx_mnt_id))
        };
        // Programs take this error for a socket that was left behind, which it may well be.
        let is_own = self.own_listeners()?.iter().any(|own| own.file.is_some_and(is_this_file));
        if is_own { Ok(place) } else { Err(Errno::CONNREFUSED) }
    }
}
