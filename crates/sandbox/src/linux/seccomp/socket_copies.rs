//! The supervisor's copies of the run's sockets, kept until each connects or listens.

use std::collections::{HashMap, HashSet};

use rustix::io::Errno;

use super::socket::Socket;
use crate::linux::call::Result;
use crate::linux::processes;

const FIRST_SWEEP: usize = 128;
/// The run must not use up the descriptors that the door needs.
const MAX_COPIES: usize = 4096;

#[derive(Default)]
pub(super) struct SocketCopies {
    by_inode: HashMap<u64, Socket>,
    after_last_sweep: usize,
}

impl SocketCopies {
    pub(super) fn make_room(&mut self) -> Result<()> {
        if self.by_inode.len() >= (2 * self.after_last_sweep).clamp(FIRST_SWEEP, MAX_COPIES) {
            self.sweep();
        }
        if self.by_inode.len() < MAX_COPIES { Ok(()) } else { Err(Errno::NFILE) }
    }

    pub(super) fn keep(&mut self, socket: Socket) {
        self.by_inode.insert(socket.inode, socket);
    }

    pub(super) fn get(&self, inode: u64) -> Option<Socket> {
        self.by_inode.get(&inode).cloned()
    }

    /// From now on the run's close is the socket's end.
    pub(super) fn release(&mut self, socket: &Socket) {
        self.by_inode.remove(&socket.inode);
    }

    pub(super) fn any(&self, test: impl Fn(&Socket) -> bool) -> bool {
        self.by_inode.values().any(test)
    }

    /// Drops those that the run has closed. No call tells of that, so its processes are searched.
    pub(super) fn sweep(&mut self) {
        let open = |process: i32| std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        let inode = |entry: std::fs::DirEntry| {
            entry.path().read_link().ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        };
        let others = processes::all().filter(|process| *process as u32 != std::process::id());
        let held: HashSet<u64> = others.flat_map(open).filter_map(inode).collect();
        self.by_inode.retain(|inode, _| held.contains(inode));
        self.after_last_sweep = self.by_inode.len();
    }
}
