//! A run as the supervisor sees it, on any rung.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::handle::SandboxHandle;
use super::keeper::Keeper;
use crate::channel::{Channel, ControlMessage, KeeperEvent};
use crate::job::{self, Job};
use crate::programs::Launched;
use crate::system::{self, Network};
use crate::{
    Access, Cgroup, Error, Exit, ExitReport, Kernel, Launch, Listeners, MountPlan, Notice, ProgramObserver,
    ResourceLimits, RunLayout, Rung, Used, sys,
};

/// Dropping it ends every process of the run.
pub struct Sandbox {
    /// `None` for a child run's, which is not this process's child.
    keeper: Option<Pid>,
    pub(super) control: Channel,
    job: Job,
    pub(super) layout: RunLayout,
    /// What the keeper has handed over, until it is taken.
    opened: Option<(Channel, Vec<OwnedFd>)>,
    pub(super) network: Network,
    pub(super) report: OnceCell<ExitReport>,
    /// The Unix sockets that the run may connect to.
    granted: Vec<PathBuf>,
    /// The command's working folder.
    folder: PathBuf,
    used: OnceCell<Used>,
}

impl Sandbox {
    pub(crate) fn open(rung: Rung, kernel: Kernel) -> Result<Self, Error> {
        let (job, mut backend) = (Job::new()?, system::backend(rung, kernel)?);
        let ((control, their_control), (requests, their_requests)) = (Channel::pair()?, Channel::pair()?);
        let Some(keeper) = backend.fork()? else {
            drop((control, requests));
            Job::forwarded_signals().apply(libc::SIG_BLOCK);
            Keeper::new(their_control, their_requests, job, backend).run()
        };
        Ok(Self::new(Some(keeper), control, requests, job, rung))
    }

    pub(super) fn new(keeper: Option<Pid>, control: Channel, requests: Channel, job: Job, rung: Rung) -> Self {
        let (layout, opened) = (RunLayout { rung, ..RunLayout::default() }, Some((requests, Vec::new())));
        let (report, granted, folder, used) = Default::default();
        Self { keeper, control, job, layout, opened, network: Network::Shared, report, granted, folder, used }
    }

    /// Waits until the keeper has found that its rung works here.
    pub(crate) fn await_layout(&mut self) -> Result<(), Error> {
        let ((KeeperEvent::Opened(layout), descriptors), Some((_, kept))) = (self.next_event()?, &mut self.opened)
        else {
            return Err(unexpected_event());
        };
        (self.layout, *kept) = (layout, descriptors);
        Ok(())
    }

    pub fn layout(&self) -> &RunLayout {
        &self.layout
    }

    pub fn inherited(&self) -> &crate::Inherited {
        &self.job.inherited
    }

    /// From here on, signals wait to be passed to the command, so call it before starting any thread that will last.
    pub fn hold_signals(&self) {
        Job::forwarded_signals().apply(libc::SIG_BLOCK);
    }

    /// There are listeners only on a rung that is transparent.
    pub fn take_listeners(&mut self) -> Result<(Option<Listeners>, SandboxHandle), Error> {
        let (requests, mut descriptors) = self.opened.take().ok_or_else(unexpected_event)?;
        let sockets = descriptors.split_off(descriptors.len().min(1));
        let files = descriptors.pop().ok_or_else(|| Error::Failed("too many open files".into()))?;
        let listeners;
        (self.network, listeners) = system::network(self.layout.rung, sockets)?;
        Ok((listeners, SandboxHandle::new(files, self.layout.clone(), requests, self.network.clone())))
    }

    /// Puts the keeper, and so all that it will start, under `limits`. Call it before `build`. `busctl` is asked for
    /// only where systemd must make the cgroup.
    pub fn limit(&self, limits: ResourceLimits, busctl: impl FnOnce() -> io::Result<Command>) -> io::Result<Cgroup> {
        Cgroup::make(self.keeper.ok_or(io::ErrorKind::Unsupported)?.as_raw_pid(), limits, busctl)
    }

    /// Has the walls built while the caller goes on. The run's own files that they name must be there.
    pub fn build(&mut self, mount_plan: MountPlan) {
        let sockets = mount_plan.all_mounts().filter(|mount| mount.access == Access::Socket);
        self.granted =
            sockets.map(|mount| mount.path.clone()).chain([self.layout.folder.join(crate::plan::SOCKET)]).collect();
        self.folder.clone_from(&mount_plan.folder);
        self.send_control(&ControlMessage::Build(mount_plan));
    }

    /// Starts the command once the walls have passed their self-test.
    pub fn start(&self, launch: Launch, observer: Option<Arc<dyn ProgramObserver>>) -> Result<(), Error> {
        let mut arguments = Vec::from_iter(launch.command.iter().map(|word| word.to_string_lossy().into_owned()));
        self.send_control(&ControlMessage::Start(launch.naming(self.layout())));
        let outcome = loop {
            match self.next_event() {
                Ok((KeeperEvent::SeccompInstalled { program }, descriptors)) => {
                    let (arguments, folder) = (std::mem::take(&mut arguments), self.folder.clone());
                    let first = program.map(|program| Launched { program: program.into(), arguments, folder });
                    system::start_broker(&self.network, descriptors, &self.granted, (observer.clone(), first))?
                }
                Ok((KeeperEvent::ProgramsUnavailable(why), _)) => observer.iter().for_each(|it| it.unavailable(&why)),
                Ok((KeeperEvent::Started, _)) => return Ok(()),
                Ok((KeeperEvent::ExecFailed(errno), _)) => break Error::Exec(io::Error::from_raw_os_error(errno)),
                Ok(_) => break unexpected_event(),
                Err(error) => break error,
            }
        };
        self.job.reclaim_terminal(self.job.began_in_foreground);
        Err(outcome)
    }

    /// Passes signals and stops along until the command and all its descendants have ended.
    /// Standard input and output are the command's alone from here on.
    pub fn wait(&self, mut on_notice: impl FnMut(Notice)) -> Result<Exit, Error> {
        job::release_streams(&self.job.inherited.passed, false)?;

        let signals = Job::forwarded_signals().reader()?;
        let mut lent_terminal = self.job.began_in_foreground;
        let mut resume = || {
            lent_terminal = self.job.is_foreground();
            self.send_control(&ControlMessage::Continue { foreground: lent_terminal });
        };
        // A stop that the supervisor is about to share, so that the shell notices it.
        let mut stopping = None;
        let exit = loop {
            if stopping.is_none() && !first_is_ready(&self.control, &signals)? {
                match signals.next().filter(|received| received.sender != std::process::id()) {
                    Some(received) if received.signal == libc::SIGCONT => resume(),
                    Some(received) => {
                        self.send_control(&ControlMessage::Signal { signal: received.signal, whole_group: false })
                    }
                    None => {}
                }
                continue;
            }
            match self.next_event().map(|(next_event, _)| next_event) {
                Ok(KeeperEvent::Exited(exit)) => break Ok(exit),
                Ok(KeeperEvent::Report(report)) => _ = self.report.set(report),
                Ok(KeeperEvent::Used(used)) => _ = self.used.set(used),
                Ok(KeeperEvent::Notice(notice)) => on_notice(notice),
                Ok(KeeperEvent::Stopped(signal)) if stopping.is_none() && self.job.shows_stop(signal) => {
                    if sys::take_pending(libc::SIGCONT) || self.job.lacks_only_the_terminal(signal) {
                        resume();
                        continue;
                    }
                    // The shell may continue the job at any moment. If it does so before this signal
                    // is pending, the command shows that; if after, the kernel withdraws the signal.
                    if signal != libc::SIGSTOP {
                        sys::raise(signal);
                    }
                    stopping = Some(signal);
                    self.send_control(&ControlMessage::AskIfStopped);
                }
                Ok(KeeperEvent::IsStopped(stopped)) => {
                    match stopping.take() {
                        Some(libc::SIGSTOP) if stopped => sys::raise(libc::SIGSTOP),
                        Some(signal) if stopped => sys::deliver_with_default_action(signal),
                        other => while other.is_some_and(sys::take_pending) {},
                    }
                    sys::take_pending(libc::SIGCONT);
                    resume();
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            }
        };
        self.job.reclaim_terminal(lent_terminal);
        self.job.restore_terminal(*exit.as_ref().unwrap_or(&Exit::Signal(libc::SIGKILL)));
        exit
    }

    /// Call it once the command has ended.
    pub fn exit_report(&self) -> ExitReport {
        let mut report = self.report.get().cloned().unwrap_or_default();
        report.refused_ports.extend(self.network.refused_ports());
        report
    }

    /// `None` unless `wait` has seen the command end.
    pub fn used(&self) -> Option<Used> {
        self.used.get().copied()
    }

    /// Has the keeper end the run's processes and clear up. It has done so already if the command has ended.
    pub fn close(&self) {
        // It fails only if the keeper is gone.
        let _ = rustix::net::shutdown(&self.control, rustix::net::Shutdown::Both);
    }

    pub(super) fn send_control(&self, message: &ControlMessage) {
        // If the keeper is gone, the next event says so.
        let _ = self.control.send(message, &[]);
    }

    pub(super) fn next_event(&self) -> Result<(KeeperEvent, Vec<OwnedFd>), Error> {
        match self.control.receive() {
            Ok((KeeperEvent::Unavailable { cause, hint }, _)) => Err(Error::Unavailable { cause, hint }),
            Ok((KeeperEvent::Failed(why), _)) => Err(Error::Failed(why)),
            Ok(next_event) => Ok(next_event),
            Err(_) => Err(Error::Failed("the run's keeper was killed".into())),
        }
    }
}

/// Waits until one of the two can be read.
pub(super) fn first_is_ready(first: &impl AsFd, second: &impl AsFd) -> io::Result<bool> {
    let mut waiting = [PollFd::new(first, PollFlags::IN), PollFd::new(second, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
    Ok(!waiting[0].revents().is_empty())
}

fn unexpected_event() -> Error {
    Error::Failed("the run's keeper spoke out of turn".into())
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.close();
        // Only a child that is waited for adds its processor time, and so the command's, to this process's.
        self.keeper.map(|keeper| rustix::io::retry_on_intr(|| waitpid(Some(keeper), WaitOptions::empty())));
    }
}
