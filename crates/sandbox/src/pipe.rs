//! Relaying by `splice`, which only Linux has.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Moves bytes from one socket to another without copying them. Neither call blocks.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "there is none to be had"))]
pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

#[cfg(target_os = "linux")]
impl Pipe {
    const SIZE: usize = 256 * 1024;

    pub fn new() -> Option<Self> {
        use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // A smaller pipe is only slower.
        let _ = fcntl_setpipe_size(&writer, Self::SIZE);
        Some(Self { reader, writer })
    }

    pub fn fill(&self, from: &impl AsFd) -> io::Result<usize> {
        Self::splice(from, &self.writer, Self::SIZE)
    }

    pub fn drain(&self, to: &impl AsFd, length: usize) -> io::Result<usize> {
        Self::splice(&self.reader, to, length)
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
