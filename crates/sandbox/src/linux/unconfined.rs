//! No wall. The keeper still ends what the command leaves behind, which without a PID namespace it
//! must find by itself.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{self, Pid, WaitOptions};

use super::processes::descendants;
use crate::backend::Backend;
use crate::channel::Channel;
use crate::folders::Folders;
use crate::{Error, Launch, MountPlan, RunLayout, Rung, sys};

#[derive(Default)]
pub(super) struct Unconfined {
    pub folders: Folders,
}

impl Unconfined {
    pub(super) fn open_as(&mut self, rung: Rung) -> Result<(RunLayout, Vec<OwnedFd>), Error> {
        // Orphans become the keeper's children.
        process::set_child_subreaper(Some(process::getpid())).map_err(io::Error::from)?;
        Ok(self.folders.make(rung)?)
    }
}

impl Backend for Unconfined {
    fn fork(&mut self) -> Result<Option<Pid>, Error> {
        Ok(sys::fork()?)
    }

    fn open(&mut self) -> Result<(RunLayout, Vec<OwnedFd>), Error> {
        self.open_as(Rung::None)
    }

    fn build(&mut self, _: &MountPlan) -> io::Result<()> {
        Ok(())
    }

    fn enter(&self, _: &MountPlan, _: &Launch, _: bool, _: &Channel) -> io::Result<()> {
        Ok(process::set_parent_process_death_signal(Some(process::Signal::KILL))?)
    }

    fn freeze(&self, _: Pid) -> io::Result<()> {
        let mut stopped = HashSet::new();
        // One that is not yet stopped may fork, so this goes on until it finds no more.
        for _ in 0..100 {
            let fresh = Vec::from_iter(descendants().into_iter().filter(|process| stopped.insert(*process)));
            if fresh.into_iter().filter(|process| sys::kill(*process, libc::SIGSTOP).is_ok()).count() == 0 {
                return Ok(());
            }
        }
        Err(io::Error::other("new processes keep appearing"))
    }

    fn close(&mut self, _: Option<Pid>) {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => continue,
                Ok(None) => {}
                Err(_) => break,
            }
            // The children of those that are killed come to the keeper in turn.
            let killed = descendants().into_iter().filter(|process| sys::kill(*process, libc::SIGKILL).is_ok());
            let killed = Vec::from_iter(killed.filter_map(Pid::from_raw));
            let reaped = killed.iter().filter(|&&it| process::waitpid(Some(it), WaitOptions::empty()).is_ok());
            if reaped.count() == 0 {
                break;
            }
        }
        self.folders.remove();
    }
}
