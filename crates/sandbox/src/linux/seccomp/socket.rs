//! One socket of the run's, by the supervisor's own descriptor for it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::ioctl_fionbio;
use rustix::net::AddressFamily;

use crate::linux::call::Result;

#[derive(Clone)]
pub(super) struct Socket {
    pub fd: Arc<OwnedFd>,
    /// As the run asked for it.
    pub family: AddressFamily,
    /// It stands in for a UDP socket.
    pub is_datagram: bool,
    pub inode: u64,
}

/// How a connection began, and how to wait for the rest if its socket blocks.
pub(super) struct Connecting {
    pub begun: Result<()>,
    pub finish: Box<dyn FnOnce() -> Result<()> + Send>,
}

impl Socket {
    pub(super) fn blocks(&self) -> bool {
        fcntl_getfl(&*self.fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
    }

    /// The broker must never wait: the server that it would wait for may be waiting for it.
    pub(super) fn without_blocking(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.blocks() {
            return act();
        }
        ioctl_fionbio(&*self.fd, true)?;
        let outcome = act();
        ioctl_fionbio(&*self.fd, false).and(outcome)
    }
}
