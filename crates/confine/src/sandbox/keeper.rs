//! The run's keeper. It builds the walls, starts the command, reaps orphans, and in the end leaves no
//! process behind. On the netns rung it is the run's process 1.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions};
use rustix::stdio;

use super::Notice;
use super::channel::{Channel, Order, Report, Wish};
use crate::error::Doing;
use crate::job::{self, Job};
use crate::sys::{self, SignalReader, Signals};
use crate::{Error, Exit, Ground, Launch, Stopping};

/// What a rung does in the keeper.
pub(crate) trait Wall {
    /// Forks a keeper for this run, or for a child run. Returns `None` in the new process.
    fn fork(&mut self) -> Result<Option<Pid>, Error>;
    /// All that depends on the machine alone. Returns the run's own folder, then any sockets.
    fn open(&mut self) -> Result<(Ground, Vec<OwnedFd>), Error>;
    fn build(&mut self, launch: &Launch) -> io::Result<()>;
    /// In the command's process: takes the walls on, and checks that they stand.
    fn enter(&self, launch: &Launch, shares_group: bool, supervisor: &Channel) -> io::Result<()>;
    /// Stops every process of the run where it stands.
    fn freeze(&self, command: Pid) -> io::Result<()>;
    /// Ends every process of the run.
    fn close(&mut self, command: Option<Pid>);

    /// When to call `mend`: at an urgent condition on the descriptor, or after that time.
    fn upkeep(&self) -> Option<(&std::fs::File, Duration)> {
        None
    }

    fn mend(&mut self, _urgently: bool) -> io::Result<Vec<Notice>> {
        Ok(Vec::new())
    }

    /// A socket in a network that only the keeper is in.
    fn socket(&self, _wish: &Wish) -> io::Result<OwnedFd> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// A step of the check that a wall stands.
pub(crate) fn must_fail<T, E>(hole: &str, attempt: Result<T, E>) -> io::Result<()> {
    attempt.map_or(Ok(()), |_| Err(io::Error::other(format!("its wall does not stand: {hole}"))))
}

pub(super) struct Keeper {
    orders: Channel,
    wishes: Channel,
    job: Job,
    wall: Box<dyn Wall>,
    command: Option<Pid>,
    command_is_stopped: bool,
    /// Then no shell is told of the stop, and none can lift it.
    is_frozen: bool,
}

impl Keeper {
    pub(super) fn new(orders: Channel, wishes: Channel, job: Job, wall: Box<dyn Wall>) -> Self {
        Self { orders, wishes, job, wall, command: None, command_is_stopped: false, is_frozen: false }
    }

    pub(super) fn live(&mut self) -> ! {
        let Err(error) = self.try_live();
        self.end(&error.into())
    }

    fn end(&mut self, report: &Report) -> ! {
        self.wall.close(self.command);
        // If this fails, the supervisor is gone and there is nobody to tell.
        let _ = self.orders.send(report, &[]);
        sys::exit_now(0)
    }

    fn try_live(&mut self) -> Result<Infallible, Error> {
        let (ground, descriptors) = self.wall.open()?;
        self.orders.send(&Report::Opened(ground), &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
        drop(descriptors);
        let children = Signals::of([libc::SIGCHLD]);
        children.apply(libc::SIG_BLOCK);
        let children = children.reader()?;
        loop {
            let [ordered, wished, reaped, urgent] = self.wait(&children)?;
            if urgent || self.wall.upkeep().is_some_and(|(_, patience)| patience.is_zero()) {
                for notice in self.wall.mend(urgent).doing("protecting a path again")? {
                    self.orders.send(&Report::Notice(notice), &[])?;
                }
            }
            if reaped {
                children.next();
                self.reap()?;
            }
            if wished {
                self.grant_wish()?;
            }
            if ordered {
                self.obey()?;
            }
        }
    }

    fn wait(&self, children: &SignalReader) -> io::Result<[bool; 4]> {
        let mut waiting = Vec::from(
            [self.orders.as_fd(), self.wishes.as_fd(), children.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
        );
        let upkeep = self.wall.upkeep();
        waiting.extend(upkeep.map(|(file, _)| PollFd::new(file, PollFlags::PRI)));
        let patience = upkeep.and_then(|(_, patience)| Timespec::try_from(patience).ok());
        rustix::io::retry_on_intr(|| poll(&mut waiting, patience.as_ref()))?;
        Ok(std::array::from_fn(|n| waiting.get(n).is_some_and(|fd| !fd.revents().is_empty())))
    }

    fn obey(&mut self) -> io::Result<()> {
        match (self.orders.receive()?.0, self.command) {
            (Order::Start(launch), None) => self.start(&launch)?,
            (Order::AskIfStopped, _) => {
                self.reap()?;
                self.orders.send(&Report::IsStopped(self.command_is_stopped), &[])?;
            }
            (order, Some(command)) if !self.is_frozen => self.signal(command, &order),
            // A frozen command cannot end by itself.
            (Order::Signal { signal: libc::SIGINT | libc::SIGTERM | libc::SIGHUP, .. }, Some(command)) => {
                _ = sys::kill(command.as_raw_pid(), libc::SIGKILL);
            }
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, launch: &Launch) -> io::Result<()> {
        self.wall.build(launch)?;
        std::env::set_current_dir(&launch.folder).doing(format_args!("entering {}", launch.folder.display()))?;
        // A successful `exec` closes the child's end without a word.
        let (ours, theirs) = Channel::pair()?;
        self.command = sys::fork()?;
        if self.command.is_none() {
            let _ = theirs.send(&self.become_command(launch), &[]);
            sys::exit_now(125)
        }
        drop(theirs);
        job::release_streams(true)?;
        match ours.receive() {
            Ok((failure, _)) => self.end(&failure),
            Err(_) => self.orders.send(&Report::Started, &[]),
        }
    }

    /// Returns only if it fails.
    fn become_command(&self, launch: &Launch) -> Report {
        let entered = (self.wall.enter(launch, !self.job.own_group, &self.orders))
            .and_then(|()| {
                if sabotage::breaks("I2") {
                    Ok(())
                } else {
                    sys::close_others_on_exec().doing("closing inherited descriptors")
                }
            })
            .and_then(|()| self.job.enter());
        if let Err(error) = entered {
            return Report::Failed(error.to_string());
        }
        let Some((program, arguments)) = launch.command.split_first() else { return Report::ExecFailed(libc::ENOENT) };
        let error =
            sys::exec(Command::new(program).args(arguments).env_clear().envs(launch.environment.iter().cloned()));
        Report::ExecFailed(error.raw_os_error().unwrap_or(libc::EINVAL))
    }

    fn signal(&self, command: Pid, order: &Order) {
        let (signal, whole_group) = match *order {
            // This process is in the supervisor's group, so it has the signal too if that whole group
            // was meant. A command that shares the group then has it already.
            Order::Signal { signal, whole_group } => match sys::take_pending(signal) {
                true if !self.job.own_group => return,
                // The group has gone on since, which withdrew the signal.
                false if job::is_stop(signal) && sys::take_pending(libc::SIGCONT) => return,
                to_the_group => (signal, whole_group || to_the_group),
            },
            Order::Continue { foreground } => {
                sys::take_pending(libc::SIGCONT);
                if foreground && self.job.own_group {
                    self.job.give_terminal(command);
                }
                (libc::SIGCONT, true)
            }
            Order::Start(_) | Order::AskIfStopped => return,
        };
        let command = command.as_raw_pid();
        // It fails only if the command has just ended.
        let _ = sys::kill(if whole_group && self.job.own_group { -command } else { command }, signal);
    }

    fn reap(&mut self) -> io::Result<()> {
        let news = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((child, status))) = process::wait(news) {
            if Some(child) != self.command {
                continue;
            }
            self.command_is_stopped = status.stopped();
            match (status.stopping_signal(), status.terminating_signal(), status.exit_status()) {
                (Some(_), ..) if self.is_frozen => {}
                (Some(signal), ..) => self.orders.send(&Report::Stopped(signal), &[])?,
                (_, Some(signal), _) => self.end(&Report::Exited(Exit::Signal(signal))),
                (.., Some(status)) => self.end(&Report::Exited(Exit::Status(status))),
                _ => {}
            }
        }
        Ok(())
    }

    fn grant_wish(&mut self) -> io::Result<()> {
        let granted = match self.wishes.receive()? {
            (Wish::Child, descriptors) => self.fork_child(descriptors).map(|()| None),
            (Wish::Stop(how), _) => self.stop(how).map(|()| None),
            (wish, _) => self.wall.socket(&wish).map(Some),
        };
        match granted {
            Ok(socket) => self.wishes.send(&Ok::<(), i32>(()), socket.as_ref().map(AsFd::as_fd).as_slice()),
            Err(error) => self.wishes.send(&Err::<(), i32>(error.raw_os_error().unwrap_or(libc::EIO)), &[]),
        }
    }

    fn stop(&mut self, how: Stopping) -> io::Result<()> {
        match (how, self.command) {
            (Stopping::Kill, _) => {
                self.wall.close(self.command);
                self.wishes.send(&Ok::<(), i32>(()), &[])?;
                self.end(&Report::Exited(Exit::Signal(libc::SIGKILL)))
            }
            (_, None) => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            (Stopping::Freeze, Some(command)) => {
                self.is_frozen = true;
                self.wall.freeze(command)
            }
            (Stopping::Ask, Some(command)) => {
                let target = if self.job.own_group { -command.as_raw_pid() } else { command.as_raw_pid() };
                sys::kill(target, libc::SIGTERM)?;
                if self.is_frozen { Ok(()) } else { sys::kill(target, libc::SIGCONT) }
            }
        }
    }

    /// Forks the keeper of a child run, whose walls stand within this run's.
    fn fork_child(&mut self, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let Ok([orders, wishes, input, output, error]) = <[OwnedFd; 5]>::try_from(descriptors) else {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        };
        if self.wall.fork().map_err(|_| io::Error::from_raw_os_error(libc::EAGAIN))?.is_some() {
            return Ok(());
        }
        let streams = stdio::dup2_stdin(&input).and(stdio::dup2_stdout(&output)).and(stdio::dup2_stderr(&error));
        if streams.and(process::setsid()).is_err() {
            sys::exit_now(125);
        }
        drop((input, output, error));
        (self.orders, self.wishes) = (UnixStream::from(orders).into(), UnixStream::from(wishes).into());
        (self.job, self.command, self.command_is_stopped) = (Job::detached(), None, false);
        self.live()
    }
}
