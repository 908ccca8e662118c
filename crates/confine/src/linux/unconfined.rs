//! No wall. The keeper still ends what the command leaves behind, which without a PID namespace it
//! must find by itself.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{self, Pid, WaitOptions};

use crate::sandbox::channel::Channel;
use crate::sandbox::folders::Folders;
use crate::sandbox::keeper::Wall;
use crate::{Error, Ground, Launch, Rung, sys};

#[derive(Default)]
pub(super) struct Unconfined {
    pub folders: Folders,
}

impl Unconfined {
    pub(super) fn open_as(&mut self, rung: Rung) -> Result<(Ground, Vec<OwnedFd>), Error> {
        // Orphans become the keeper's children.
        process::set_child_subreaper(Some(process::getpid())).map_err(io::Error::from)?;
        Ok(self.folders.make(rung)?)
    }
}

impl Wall for Unconfined {
    fn fork(&mut self) -> Result<Option<Pid>, Error> {
        Ok(sys::fork()?)
    }

    fn open(&mut self) -> Result<(Ground, Vec<OwnedFd>), Error> {
        self.open_as(Rung::None)
    }

    fn build(&mut self, _: &Launch) -> io::Result<()> {
        Ok(())
    }

    fn enter(&self, _: &Launch, _: bool, _: &Channel) -> io::Result<()> {
        Ok(process::set_parent_process_death_signal(Some(process::Signal::KILL))?)
    }

    fn close(&mut self, _: Option<Pid>) {
        // A child's id is its own until it is reaped. Its children then come to the keeper in turn.
        while let Ok(ended) = process::wait(WaitOptions::NOHANG) {
            if ended.is_none() {
                let killed = children().into_iter().filter(|child| sys::kill(*child, libc::SIGKILL).is_ok()).count();
                if killed == 0 || process::wait(WaitOptions::empty()).is_err() {
                    break;
                }
            }
        }
        self.folders.remove();
    }
}

fn children() -> Vec<i32> {
    let own = std::process::id().to_string();
    let is_child = |process: &i32| {
        let stat = std::fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
        // Its name comes before, and may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        after_name.split(|&byte| byte == b' ').nth(2) == Some(own.as_bytes())
    };
    processes().filter(is_child).collect()
}

pub(super) fn processes() -> impl Iterator<Item = i32> {
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
