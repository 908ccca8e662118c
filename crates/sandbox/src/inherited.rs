//! The descriptors that doorward's caller left open for it, beyond the standard streams.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{FileType, Stat, fstat};
use rustix::net::{self, SocketAddrAny, SocketAddrUnix, SocketType};
use rustix::stdio;

use crate::sys;

#[derive(Clone, Debug, Default)]
pub struct Inherited {
    /// Files and pipes, which the command gets under the same numbers.
    pub passed: Vec<BorrowedFd<'static>>,
    /// Each with what it is.
    pub kept_out: Vec<(i32, &'static str)>,
    /// Files and pipes that were most likely left open by mistake. They stay outside too.
    pub unnamed: Vec<i32>,
}

impl Inherited {
    pub fn find() -> Self {
        let mut found = Self::default();
        for fd in sys::inherited_descriptors() {
            let (Ok(stat), number) = (fstat(fd), fd.as_raw_fd()) else { continue };
            match (check(fd, &stat), is_meant(number)) {
                (Ok(()), true) => found.passed.push(fd),
                (Err(kind), true) => found.kept_out.push((number, kind)),
                (Ok(()), false) if FileType::from_raw_mode(stat.st_mode) != FileType::CharacterDevice => {
                    found.unnamed.push(number);
                }
                (_, false) => {}
            }
        }
        found
    }
}

/// People write the numbers up to 9. A shell or a program that picks a higher one must tell the command of it.
fn is_meant(number: i32) -> bool {
    let mut texts = std::env::args_os().chain(std::env::vars_os().map(|(_, value)| value));
    let digits = number.to_string();
    let names_it = |text: std::ffi::OsString| {
        text.as_encoded_bytes()
            .split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'.')
            .any(|it| it == digits.as_bytes())
    };
    number <= 9 || texts.any(names_it)
}

/// Only what carries bytes and nothing more may enter.
fn check(fd: BorrowedFd<'_>, stat: &Stat) -> Result<(), &'static str> {
    let is_same_device = |other: rustix::io::Result<Stat>| {
        other.is_ok_and(|other| (other.st_mode, other.st_rdev) == (stat.st_mode, stat.st_rdev))
    };
    let (may_enter, kind) = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => (false, "a folder"),
        FileType::Fifo | FileType::RegularFile => (!is_kernel_object(fd), "neither a plain file nor a pipe"),
        FileType::Socket => (is_one_of_a_pair(fd), "a socket"),
        _ => {
            let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
            // Every terminal's master has the same number, and would let the run type there.
            let is_master = stat.st_rdev == rustix::fs::stat("/dev/ptmx").map_or(0, |master| master.st_rdev);
            let is_known = streams.into_iter().map(fstat).chain([rustix::fs::stat("/dev/null")]).any(is_same_device);
            (is_known && !is_master, "a device")
        }
    };
    if may_enter { Ok(()) } else { Err(kind) }
}

/// Node and others make their pipes so.
fn is_one_of_a_pair(socket: BorrowedFd<'_>) -> bool {
    let is_unnamed = |address: SocketAddrAny| address.addr_len() <= 2 && SocketAddrUnix::try_from(address).is_ok();
    net::sockopt::socket_type(socket) == Ok(SocketType::STREAM)
        && net::getsockname(socket).is_ok_and(is_unnamed)
        && net::getpeername(socket).ok().flatten().is_some_and(is_unnamed)
}

/// A namespace, a process or its memory looks like a file, and so does a mere handle on a path.
#[cfg(target_os = "linux")]
fn is_kernel_object(fd: BorrowedFd<'_>) -> bool {
    // proc, sysfs, the two of cgroups, namespaces, processes, and the kernel's nameless inodes.
    const KINDS: [u32; 7] = [0x9fa0, 0x6265_6572, 0x27_e0eb, 0x6367_7270, 0x6e73_6673, 0x5049_4446, 0x0904_1934];
    rustix::fs::fcntl_getfl(fd).map_or(true, |flags| flags.contains(rustix::fs::OFlags::PATH))
        || rustix::fs::fstatfs(fd).map_or(true, |found| KINDS.contains(&(found.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_kernel_object(_: BorrowedFd<'_>) -> bool {
    false
}
