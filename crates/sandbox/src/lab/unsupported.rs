//! Only Linux can build a lab.

use std::io;
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::layout::LabLayout;
use crate::{Error, Exit};

fn unsupported<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn enter(_: &mut Command, _: Duration) -> Result<Exit, Error> {
    Err(Error::unavailable("only Linux has the namespaces that it is made of", "measure on Linux"))
}

pub fn seal(_: &LabLayout<'_>) -> io::Result<()> {
    unsupported()
}

pub fn mount_small_disk(_: &Path) -> io::Result<()> {
    unsupported()
}

pub fn as_user(_: &mut Command, _: u32, _: bool) {}

pub fn abstract_address(_: &str) -> io::Result<SocketAddr> {
    unsupported()
}
