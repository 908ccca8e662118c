//! The process that becomes the command. It applies the walls while the supervisor opens the record and
//! the door, and then waits to be started.

use std::io;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Pid;

use crate::backend::Backend;
use crate::channel::{Channel, KeeperEvent};
use crate::error::Context;
use crate::job::Job;
use crate::{Launch, MountPlan, sys};

/// As the keeper sees it. Once this is dropped, it ends without having started anything.
pub(super) struct Launcher {
    pub pid: Pid,
    channel: Channel,
}

impl Launcher {
    pub(super) fn fork(
        backend: &dyn Backend,
        job: &Job,
        mount_plan: &MountPlan,
        supervisor: &Channel,
    ) -> io::Result<Self> {
        let (channel, to_keeper) = Channel::pair()?;
        if let Some(pid) = sys::fork()? {
            return Ok(Self { pid, channel });
        }
        drop(channel);
        let entered = job.enter_group().and_then(|()| backend.enter_early(mount_plan, !job.own_group));
        if let Ok((launch, _)) = to_keeper.receive() {
            let entered = entered.and_then(|()| backend.enter(mount_plan, &launch, !job.own_group, supervisor));
            let failure = match entered.and_then(|()| close_inherited(job)) {
                Ok(()) => exec_command(job, &launch),
                Err(error) => KeeperEvent::Failed(error.to_string()),
            };
            let _ = to_keeper.send(&failure, &[]);
        }
        sys::exit_now(125)
    }

    pub(super) fn start(&self, launch: &Launch) -> io::Result<()> {
        self.channel.send(launch, &[]).map_err(|_| io::Error::other("its process was killed before it began"))
    }

    /// Waits for the `exec`, which on success closes the other end with no message.
    pub(super) fn failure(self) -> Option<KeeperEvent> {
        self.channel.receive().ok().map(|(failure, _)| failure)
    }
}

fn close_inherited(job: &Job) -> io::Result<()> {
    if !sabotage::breaks("I2") {
        sys::close_others_on_exec().context("closing inherited descriptors")?;
    }
    Ok(job.inherited.passed.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?)
}

/// Returns only if it fails.
fn exec_command(job: &Job, launch: &Launch) -> KeeperEvent {
    job.prepare_exec();
    let Some((program, arguments)) = launch.command.split_first() else { return KeeperEvent::ExecFailed(libc::ENOENT) };
    let error = sys::exec(Command::new(program).args(arguments).env_clear().envs(launch.environment.iter().cloned()));
    KeeperEvent::ExecFailed(error.raw_os_error().unwrap_or(libc::EINVAL))
}
