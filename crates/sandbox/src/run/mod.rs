//! A run as the supervisor sees it, on any rung.

pub(crate) mod channel;
mod child;
pub(crate) mod folders;
mod inside;
mod keeper;
mod starter;
pub(crate) mod wall;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use channel::{Channel, Order, Report};
pub use child::RunSocket;
#[cfg(target_os = "linux")]
pub(crate) use inside::Arrivals;
pub(crate) use inside::Network;
pub use inside::{Listeners, OriginalDestination, RunListener, STUB, SandboxHandle, StopMethod};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use crate::job::{self, Job};
use crate::{Access, Error, Exit, Kernel, Launch, MountPlan, RunLayout, Rung, sys, system};

/// Dropping it ends every process of the run.
pub struct Sandbox {
    /// `None` for a child run's, which is not this process's child.
    keeper: Option<Pid>,
    orders: Channel,
    job: Job,
    layout: RunLayout,
    /// What the keeper has handed over, until it is taken.
    opened: Option<(Channel, Vec<OwnedFd>)>,
    network: Network,
    /// The Unix sockets that the run may connect to.
    granted: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A protected path was replaced or made, and lay open for at most `gap`.
    ProtectedAgain {
        #[serde(with = "crate::plan::any_path")]
        path: PathBuf,
        gap: Duration,
    },
}

impl Sandbox {
    pub(crate) fn open(rung: Rung, kernel: Kernel) -> Result<Self, Error> {
        let (job, mut wall) = (Job::new()?, system::wall(rung, kernel)?);
        let ((orders, their_orders), (wishes, their_wishes)) = (Channel::pair()?, Channel::pair()?);
        let Some(keeper) = wall.fork()? else {
            drop((orders, wishes));
            Job::passed_on().apply(libc::SIG_BLOCK);
            keeper::Keeper::new(their_orders, their_wishes, job, wall).live()
        };
        Ok(Self::new(Some(keeper), orders, wishes, job, rung))
    }

    fn new(keeper: Option<Pid>, orders: Channel, wishes: Channel, job: Job, rung: Rung) -> Self {
        let (layout, opened) = (RunLayout { rung, ..RunLayout::default() }, Some((wishes, Vec::new())));
        Self { keeper, orders, job, layout, opened, network: Network::Shared, granted: Vec::new() }
    }

    /// Waits until the keeper has found that its rung works here.
    pub(crate) fn await_layout(&mut self) -> Result<(), Error> {
        let ((Report::Opened(layout), descriptors), Some((_, kept))) = (self.report()?, &mut self.opened) else {
            return Err(out_of_turn());
        };
        (self.layout, *kept) = (layout, descriptors);
        Ok(())
    }

    pub fn layout(&self) -> &RunLayout {
        &self.layout
    }

    /// From here on, signals wait to be passed to the command, so call it before starting any thread
    /// that will last. There are listeners only on a rung that is transparent.
    pub fn take_listeners(&mut self) -> Result<(Option<Listeners>, SandboxHandle), Error> {
        Job::passed_on().apply(libc::SIG_BLOCK);
        let (wishes, mut descriptors) = self.opened.take().ok_or_else(out_of_turn)?;
        let sockets = descriptors.split_off(descriptors.len().min(1));
        let files = descriptors.pop().ok_or_else(|| Error::Failed("too many open files".into()))?;
        let listeners;
        (self.network, listeners) = system::network(self.layout.rung, sockets)?;
        Ok((listeners, SandboxHandle::new(files, self.layout.clone(), wishes, self.network.clone())))
    }

    /// Has the walls built while the caller goes on. The run's own files that they name must be there.
    pub fn build(&mut self, mount_plan: MountPlan) {
        let sockets = mount_plan.all_mounts().filter(|mount| mount.access == Access::Socket);
        self.granted =
            sockets.map(|mount| mount.path.clone()).chain([self.layout.folder.join(crate::plan::SOCKET)]).collect();
        self.order(&Order::Build(mount_plan));
    }

    /// Starts the command once the walls are seen to stand.
    pub fn start(&self, launch: Launch) -> Result<(), Error> {
        self.order(&Order::Start(launch));
        let outcome = loop {
            match self.report() {
                Ok((Report::Trapping, traps)) => system::serve_traps(&self.network, traps, &self.granted)?,
                Ok((Report::Started, _)) => return Ok(()),
                Ok((Report::ExecFailed(errno), _)) => break Error::Exec(io::Error::from_raw_os_error(errno)),
                Ok(_) => break out_of_turn(),
                Err(error) => break error,
            }
        };
        self.job.reclaim_terminal(self.job.began_in_foreground);
        Err(outcome)
    }

    /// Passes signals and stops along until the command and all its descendants have ended.
    /// Standard input and output are the command's alone from here on.
    pub fn wait(&self, mut on_notice: impl FnMut(Notice)) -> Result<Exit, Error> {
        job::release_streams(false)?;
        let signals = Job::passed_on().reader()?;
        let mut lent_terminal = self.job.began_in_foreground;
        let mut resume = || {
            lent_terminal = self.job.is_foreground();
            self.order(&Order::Continue { foreground: lent_terminal });
        };
        // A stop that the supervisor is about to share, so that the shell notices it.
        let mut stopping = None;
        let exit = loop {
            if stopping.is_none() && !first_is_ready(&self.orders, &signals)? {
                match signals.next().filter(|received| received.sender != std::process::id()) {
                    Some(received) if received.signal == libc::SIGCONT => resume(),
                    Some(received) => self.order(&Order::Signal { signal: received.signal, whole_group: false }),
                    None => {}
                }
                continue;
            }
            match self.report().map(|(report, _)| report) {
                Ok(Report::Exited(exit)) => break Ok(exit),
                Ok(Report::Notice(notice)) => on_notice(notice),
                Ok(Report::Stopped(signal)) if stopping.is_none() && self.job.shows_stop(signal) => {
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
                    self.order(&Order::AskIfStopped);
                }
                Ok(Report::IsStopped(stopped)) => {
                    match stopping.take() {
                        Some(libc::SIGSTOP) if stopped => sys::raise(libc::SIGSTOP),
                        Some(signal) if stopped => sys::suffer_if_pending(signal),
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
        exit
    }

    /// Has the keeper end the run's processes and clear up. It has done so already if the command has ended.
    pub fn close(&self) {
        // It fails only if the keeper is gone.
        let _ = rustix::net::shutdown(&self.orders, rustix::net::Shutdown::Both);
    }

    fn order(&self, order: &Order) {
        // If the keeper is gone, the next report says so.
        let _ = self.orders.send(order, &[]);
    }

    fn report(&self) -> Result<(Report, Vec<OwnedFd>), Error> {
        match self.orders.receive() {
            Ok((Report::Unavailable { cause, hint }, _)) => Err(Error::Unavailable { cause, hint }),
            Ok((Report::Failed(why), _)) => Err(Error::Failed(why)),
            Ok(report) => Ok(report),
            Err(_) => Err(Error::Failed("the run's keeper was killed".into())),
        }
    }
}

/// Waits until one of the two can be read.
fn first_is_ready(first: &impl AsFd, second: &impl AsFd) -> io::Result<bool> {
    let mut waiting = [PollFd::new(first, PollFlags::IN), PollFd::new(second, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
    Ok(!waiting[0].revents().is_empty())
}

fn out_of_turn() -> Error {
    Error::Failed("the run's keeper spoke out of turn".into())
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.close();
        // Only a child that is waited for adds its processor time, and so the command's, to this process's.
        self.keeper.map(|keeper| rustix::io::retry_on_intr(|| waitpid(Some(keeper), WaitOptions::empty())));
    }
}
