//! The process that becomes the command. It takes the walls on while the supervisor opens the record and
//! the door, and then waits for its word.

use std::io;
use std::process::Command;

use rustix::process::Pid;

use super::channel::{Channel, Report};
use super::wall::Wall;
use crate::error::Doing;
use crate::job::Job;
use crate::{Launch, MountPlan, sys};

/// As the keeper sees it. Once this is dropped, it ends without having started anything.
pub(super) struct Starter {
    pub pid: Pid,
    line: Channel,
}

impl Starter {
    pub(super) fn fork(wall: &dyn Wall, job: &Job, mount_plan: &MountPlan, supervisor: &Channel) -> io::Result<Self> {
        let (line, to_keeper) = Channel::pair()?;
        if let Some(pid) = sys::fork()? {
            return Ok(Self { pid, line });
        }
        drop(line);
        let entered = job.enter_group().and_then(|()| wall.enter_early(mount_plan, !job.own_group));
        if let Ok((launch, _)) = to_keeper.receive() {
            let entered = entered.and_then(|()| wall.enter(mount_plan, &launch, !job.own_group, supervisor));
            let failure = match entered.and_then(|()| close_inherited()) {
                Ok(()) => become_command(job, &launch),
                Err(error) => Report::Failed(error.to_string()),
            };
            let _ = to_keeper.send(&failure, &[]);
        }
        sys::exit_now(125)
    }

    pub(super) fn start(&self, launch: &Launch) -> io::Result<()> {
        self.line.send(launch, &[]).map_err(|_| io::Error::other("its process was killed before it began"))
    }

    /// Waits for the `exec`, which on success closes the other end without a word.
    pub(super) fn failure(self) -> Option<Report> {
        self.line.receive().ok().map(|(failure, _)| failure)
    }
}

fn close_inherited() -> io::Result<()> {
    if sabotage::breaks("I2") { Ok(()) } else { sys::close_others_on_exec().doing("closing inherited descriptors") }
}

/// Returns only if it fails.
fn become_command(job: &Job, launch: &Launch) -> Report {
    job.take_over();
    let Some((program, arguments)) = launch.command.split_first() else { return Report::ExecFailed(libc::ENOENT) };
    let error = sys::exec(Command::new(program).args(arguments).env_clear().envs(launch.environment.iter().cloned()));
    Report::ExecFailed(error.raw_os_error().unwrap_or(libc::EINVAL))
}
