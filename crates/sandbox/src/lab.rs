//! What the lab of `prove` needs from the operating system. Only Linux can build one.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

#[cfg(target_os = "linux")]
pub use crate::linux::lab::*;
#[cfg(not(target_os = "linux"))]
pub use elsewhere::*;

/// How a lab is furnished.
pub struct LabLayout<'a> {
    /// A new folder in `/run`. It gets `bin/doorward`, and `authority.pem`.
    pub root: &'a Path,
    pub doorward: &'a Path,
    /// The one address of the lab's machine, beside loopback.
    pub own_address: Ipv4Addr,
    /// The blocks in which the lab's servers listen.
    pub world: &'a [(IpAddr, u8)],
    /// The files of `/etc` that the lab decides, and their content.
    pub etc: &'a [(&'a str, String)],
    /// The only authority that the lab's machine trusts, in PEM.
    pub authority: &'a str,
    /// For tests, which use the machine's programs: the rest of `/etc` shows through, and the machine's
    /// files stay writable.
    pub borrows_machine: bool,
}

/// The kernel's name and release.
pub fn kernel_release() -> String {
    let names = rustix::system::uname();
    format!("{} {}", names.sysname().to_string_lossy(), names.release().to_string_lossy())
}

/// From here on, this process outlives a request to end.
pub fn ignore_termination() {
    crate::sys::set_ignored(libc::SIGTERM, true);
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::io;
    use std::os::unix::net::SocketAddr;
    use std::path::Path;
    use std::process::Command;
    use std::time::Duration;

    use crate::{Error, Exit};

    fn unsupported<T>() -> io::Result<T> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn enter(_: &mut Command, _: Duration) -> Result<Exit, Error> {
        Err(Error::unavailable("only Linux has the namespaces that it is made of", "measure on Linux"))
    }

    pub fn seal(_: &super::LabLayout<'_>) -> io::Result<()> {
        unsupported()
    }

    pub fn mount_small_disk(_: &Path) -> io::Result<()> {
        unsupported()
    }

    pub fn as_user(_: &mut Command, _: u32, _: bool) {}

    pub fn abstract_address(_: &str) -> io::Result<SocketAddr> {
        unsupported()
    }
}
