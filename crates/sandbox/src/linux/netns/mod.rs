//! The netns rung: user, network, mount, IPC and PID namespaces whose only way out is a listener that
//! the supervisor accepts on. The keeper is their process 1, so the kernel ends them with it.

mod backend;
pub(super) mod diagnose;
mod input;
mod mount_watcher;
pub(super) mod mounts;
pub(super) mod network;

pub(super) use backend::{NetnsBackend, listeners};
