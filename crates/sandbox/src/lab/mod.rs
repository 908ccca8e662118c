//! What the lab of `prove` needs from the operating system. Only Linux can build one.

mod layout;
#[cfg(not(target_os = "linux"))]
mod unsupported;

pub use layout::LabLayout;
#[cfg(not(target_os = "linux"))]
pub use unsupported::*;

#[cfg(target_os = "linux")]
pub use crate::linux::lab::*;

/// The kernel's name and release.
pub fn kernel_release() -> String {
    let names = rustix::system::uname();
    format!("{} {}", names.sysname().to_string_lossy(), names.release().to_string_lossy())
}

/// From here on, this process ignores SIGTERM.
pub fn ignore_termination() {
    crate::sys::set_ignored(libc::SIGTERM, true);
}
