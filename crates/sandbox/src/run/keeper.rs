//! The run's keeper. It builds the walls, starts the command, reaps orphans, and in the end leaves no
//! process behind. On the netns rung it is the run's process 1.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions};
use rustix::stdio;

use super::channel::{Channel, Order, Report, Wish};
use super::starter::Starter;
use super::wall::Wall;
use crate::error::Doing;
use crate::job::{self, Job};
use crate::sys::{self, SignalReader, Signals};
use crate::{Error, Exit, Launch, MountPlan, StopMethod};

/// If the start takes longer, as with a credential's or a posture's command, the walls are looked over first.
const FRESH: Duration = Duration::from_millis(25);

pub(super) struct Keeper {
    orders: Channel,
    wishes: Channel,
    job: Job,
    wall: Box<dyn Wall>,
    born: Instant,
    /// A failure to build is kept until the start, so that the supervisor's wishes are granted meanwhile.
    built: Option<io::Result<Starter>>,
    command: Option<Pid>,
    command_is_stopped: bool,
    /// Then no shell is told of the stop, and none can lift it.
    is_frozen: bool,
}

impl Keeper {
    pub(super) fn new(orders: Channel, wishes: Channel, job: Job, wall: Box<dyn Wall>) -> Self {
        Self {
            orders,
            wishes,
            job,
            wall,
            born: Instant::now(),
            built: None,
            command: None,
            command_is_stopped: false,
            is_frozen: false,
        }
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
        let (layout, descriptors) = self.wall.open()?;
        self.orders.send(&Report::Opened(layout), &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
        drop(descriptors);
        let children = Signals::of([libc::SIGCHLD]);
        children.apply(libc::SIG_BLOCK);
        let children = children.reader()?;
        loop {
            let [ordered, wished, reaped, urgent] = self.wait(&children)?;
            if urgent || self.wall.upkeep().is_some_and(|(_, timeout)| timeout.is_zero()) {
                let notices = self.wall.protect_again(urgent).doing("protecting a path again")?;
                // Before the start, a path lay open to nobody.
                for notice in notices.into_iter().filter(|_| self.command.is_some()) {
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
        let timeout = upkeep.and_then(|(_, timeout)| Timespec::try_from(timeout).ok());
        rustix::io::retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
        Ok(std::array::from_fn(|n| waiting.get(n).is_some_and(|fd| !fd.revents().is_empty())))
    }

    fn obey(&mut self) -> io::Result<()> {
        match (self.orders.receive()?.0, self.command) {
            (Order::Build(mount_plan), None) => self.built = Some(self.build(&mount_plan)),
            (Order::Start(launch), None) => self.start(&launch)?,
            (Order::AskIfStopped, _) => {
                self.reap()?;
                self.group_went_on();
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

    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<Starter> {
        self.wall.build(mount_plan)?;
        std::env::set_current_dir(&mount_plan.folder)
            .doing(format_args!("entering {}", mount_plan.folder.display()))?;
        Starter::fork(&*self.wall, &self.job, mount_plan, &self.orders)
    }

    fn start(&mut self, launch: &Launch) -> io::Result<()> {
        let starter = self.built.take().ok_or_else(|| io::Error::other("no walls were built"))??;
        if self.born.elapsed() > FRESH {
            self.wall.protect_again(false).doing("protecting a path again")?;
        }
        // What was sent to the group before the starter's fork has not reached it.
        self.forget(Job::passed_on());
        starter.start(launch)?;
        self.command = Some(starter.pid);
        job::release_streams(true)?;
        if let Some(failure) = starter.failure() {
            self.end(&failure);
        }
        // Nor has a stop that came before the `exec`.
        self.forget(Signals::of(job::STOPS));
        self.orders.send(&Report::Started, &[])
    }

    /// Keeps `signal` from thinking that a command in this group has had these already.
    fn forget(&self, signals: Signals) {
        if !self.job.own_group {
            signals.discard_pending();
        }
    }

    /// Takes the group's `SIGCONT`. A command that went on and is now exiting has no news for `wait`, so
    /// nothing else would show that it is stopped no longer.
    fn group_went_on(&mut self) -> bool {
        let went_on = sys::take_pending(libc::SIGCONT);
        self.command_is_stopped &= !went_on;
        went_on
    }

    fn signal(&mut self, command: Pid, order: &Order) {
        let (signal, whole_group) = match *order {
            // This process is in the supervisor's group, so it has the signal too if that whole group
            // was meant. A command that shares the group then has it already.
            Order::Signal { signal, whole_group } => match sys::take_pending(signal) {
                true if !self.job.own_group => return,
                // The group has gone on since, which withdrew the signal.
                false if job::STOPS.contains(&signal) && self.group_went_on() => return,
                to_the_group => (signal, whole_group || to_the_group),
            },
            Order::Continue { foreground } => {
                sys::take_pending(libc::SIGCONT);
                self.command_is_stopped = false;
                if foreground && self.job.own_group {
                    self.job.give_terminal(command);
                }
                (libc::SIGCONT, true)
            }
            Order::Build(_) | Order::Start(_) | Order::AskIfStopped => return,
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

    fn stop(&mut self, how: StopMethod) -> io::Result<()> {
        match (how, self.command) {
            (StopMethod::Kill, _) => {
                self.wall.close(self.command);
                self.wishes.send(&Ok::<(), i32>(()), &[])?;
                self.end(&Report::Exited(Exit::Signal(libc::SIGKILL)))
            }
            (_, None) => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            (StopMethod::Freeze, Some(command)) => {
                self.is_frozen = true;
                self.wall.freeze(command)
            }
            (StopMethod::Ask, Some(command)) => {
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
