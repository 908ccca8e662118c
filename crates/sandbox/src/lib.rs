//! The rungs that confine a command. This is the only crate that knows the operating system, and
//! `sys` is its only module with `unsafe`.
//!
//! `run` is what all rungs share: the supervisor forks a keeper, which starts the command and
//! outlives it. Each rung gives the keeper a `Backend`.

mod backend;
mod cgroup;
mod channel;
mod controls;
mod error;
mod folders;
mod inherited;
mod job;
mod keys;
pub mod lab;
#[cfg(target_os = "linux")]
mod linux;
mod listeners;
mod lock;
pub mod machine;
#[cfg(target_os = "macos")]
mod macos;
mod pipe;
mod plan;
mod programs;
mod run;
mod rung;
#[cfg(any(target_os = "macos", test))]
mod seatbelt_profile;
mod selector;
mod sockets;
#[allow(unsafe_code)]
mod sys;
mod terminal;
mod user;

pub use cgroup::{Cgroup, ResourceLimits, Used};
pub use channel::{ExitReport, Notice, StopMethod};
pub use controls::{Control, Kernel};
pub use error::Error;
pub use inherited::Inherited;
pub use job::Exit;
pub use keys::Keys;
#[cfg(target_os = "linux")]
use linux as system;
pub use listeners::{Listeners, OriginalDestination, RunListener, STUB};
pub use lock::lock;
#[cfg(target_os = "macos")]
use macos as system;
pub use pipe::Pipe;
pub use plan::{Access, KEEPER_FOLDER, Launch, Mount, MountPlan, RunLayout, folder_of_this_run};
pub use programs::{Process, ProgramObserver, ProgramStart};
pub use run::{RunSocket, Sandbox, SandboxHandle, SideThread};
pub use rung::Rung;
pub use selector::{Refused, RungSelector};
pub use sockets::{
    by_short_path, delay_acknowledgements, has_hung_up, query_resolver, raise_descriptor_limit, send_last, signal_peer,
};
pub use system::{is_confined_peer, local_servers};
pub use user::User;

/// Lets git replace a file that has an [`Access::Copy`] over it. It is empty where no rung has mounts.
pub const HELD_FILES_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/held-files.so"));

/// A flag for opening a file that may turn out to be a pipe.
pub const DO_NOT_BLOCK: i32 = libc::O_NONBLOCK;

/// How long after its command's start a process unmaps its code. A command that is over at once is spared that.
pub const SETTLED_AFTER: std::time::Duration = std::time::Duration::from_millis(4);

/// Unmaps this program's code, so that a process which has finished starting keeps resident only what it still uses.
pub fn release_program_pages() {
    sys::release_program_pages();
}

/// Gives the kernel back the memory that has been freed in the middle of the heap.
pub fn release_free_memory() {
    sys::release_free_memory();
}

/// Whether the calling thread, when it wakes, waits for its turn on a CPU. Its share of the CPU stays the same. It does
/// nothing if the user has chosen another scheduling policy for the process.
pub fn schedule_as_batch(is_batch: bool) {
    sys::schedule_as_batch(is_batch);
}
