//! The run's process 1. It builds the walls, starts the command and reaps orphans. When it ends,
//! the kernel ends every other process of the run.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Instant;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions};

use rustix::stdio;

use super::channel::{Channel, Order, Report, Stage, Wish};
use super::upkeep::{MachineSockets, Upkeep};
use super::{mounts, network};
use crate::error::Doing;
use crate::job::{self, GuardedInput, Job};
use crate::sys::{self, SignalReader, Signals};
use crate::{Exit, Kernel, Launch, restrict};

pub(super) struct Init {
    pub orders: Channel,
    pub wishes: Channel,
    pub job: Job,
    pub kernel: Kernel,
    pub machine_sockets: Option<MachineSockets>,
    /// As they were outside. A child run has its parent's user namespace, and needs no map.
    pub identity: Option<(Uid, Gid)>,
    pub input: Option<GuardedInput>,
    pub command_is_stopped: bool,
}

type Failure = (Stage, io::Error);

impl Init {
    pub(super) fn live(&mut self) -> ! {
        let Err((stage, error)) = self.try_live();
        // If this fails too, the supervisor is gone and there is nobody to tell.
        let _ = self.orders.send(&Report::Failed(stage, error.to_string()), &[]);
        sys::exit_now(125)
    }

    fn try_live(&mut self) -> Result<Infallible, Failure> {
        let at = |stage| move |error| (stage, error);
        self.take_identity().map_err(at(Stage::Namespaces))?;
        let families = network::route_everything_to_lo().map_err(at(Stage::Namespaces))?;
        let inside = mounts::new_tmpfs("755").doing("mounting").map_err(at(Stage::Namespaces))?;
        self.hand_over(&inside, &families).map_err(at(Stage::Walls))?;
        let _rules = network::lead_tcp_to_the_door(&families).map_err(at(Stage::Firewall))?;
        self.supervise(&inside).map_err(at(Stage::Walls))
    }

    fn take_identity(&self) -> io::Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let Some((uid, gid)) = self.identity.map(|(uid, gid)| (uid.as_raw(), gid.as_raw())) else {
            return Ok(process::setsid().map(drop)?);
        };
        fs::write("/proc/self/setgroups", "deny").doing("mapping the user")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).doing("mapping the user")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).doing("mapping the group")?;
        // This process is a copy of the supervisor, with the secrets of its environment.
        Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    fn hand_over(&self, inside: &OwnedFd, families: &[network::Family]) -> io::Result<()> {
        let listeners = network::open_listeners(families).doing("opening the door")?;
        self.orders.send(&Report::Opened, &Vec::from_iter(std::iter::once(inside).chain(&listeners).map(AsFd::as_fd)))
    }

    fn supervise(&mut self, inside: &OwnedFd) -> io::Result<Infallible> {
        let children = Signals::of([libc::SIGCHLD]);
        children.apply(libc::SIG_BLOCK);
        let children = children.reader()?;
        let mut running: Option<(Pid, Upkeep)> = None;
        loop {
            let [ordered, wished, reaped, mount_changed] =
                self.wait(&children, running.as_ref().map(|(_, upkeep)| upkeep))?;
            if let Some((command, upkeep)) = &mut running {
                if mount_changed || upkeep.patience().is_zero() {
                    for notice in upkeep.mend(mount_changed.then(Instant::now)).doing("protecting a path again")? {
                        self.orders.send(&Report::Notice(notice), &[])?;
                    }
                }
                if reaped {
                    children.next();
                    self.reap(*command)?;
                }
            }
            if wished {
                self.grant_wish()?;
            }
            if ordered {
                match (self.orders.receive()?.0, &running) {
                    (Order::Start(launch), None) => running = Some(self.start(&launch, inside)?),
                    (Order::AskIfStopped, Some((command, _))) => {
                        self.reap(*command)?;
                        self.orders.send(&Report::IsStopped(self.command_is_stopped), &[])?;
                    }
                    (order, Some((command, _))) => self.signal(*command, &order),
                    (_, None) => {}
                }
            }
        }
    }

    fn wait(&self, children: &SignalReader, upkeep: Option<&Upkeep>) -> io::Result<[bool; 4]> {
        let mut waiting = Vec::from(
            [self.orders.as_fd(), self.wishes.as_fd(), children.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
        );
        waiting.extend(upkeep.map(|upkeep| PollFd::new(&upkeep.mount_table, PollFlags::PRI)));
        let patience = upkeep.and_then(|upkeep| Timespec::try_from(upkeep.patience()).ok());
        rustix::io::retry_on_intr(|| poll(&mut waiting, patience.as_ref()))?;
        Ok(std::array::from_fn(|n| waiting.get(n).is_some_and(|fd| !fd.revents().is_empty())))
    }

    fn start(&mut self, launch: &Launch, inside: &OwnedFd) -> io::Result<(Pid, Upkeep)> {
        self.input = GuardedInput::new(mounts::open_read_only);
        mounts::build(launch, inside)?;
        let to_mask = match self.kernel.scopes_sockets(launch.nested_sandboxes) {
            true => None,
            false => Some(
                self.machine_sockets
                    .as_ref()
                    .ok_or_else(|| io::Error::other("/proc/net/unix cannot be read"))?
                    .try_clone()?,
            ),
        };
        let upkeep = Upkeep::new(launch, to_mask)?;
        std::env::set_current_dir(&launch.folder).doing(format_args!("entering {}", launch.folder.display()))?;

        // A successful `exec` closes the child's end without a word.
        let (ours, theirs) = Channel::pair()?;
        let Some(command) = sys::fork_into(0)? else {
            let _ = theirs.send(&self.become_command(launch), &[]);
            sys::exit_now(125)
        };
        drop(theirs);
        job::release_streams(true)?;
        let report = ours.receive().map_or(Report::Started, |(failure, _)| failure);
        self.orders.send(&report, &[])?;
        Ok((command, upkeep))
    }

    /// Returns only if it fails.
    fn become_command(&self, launch: &Launch) -> Report {
        if let Err(error) =
            restrict::restrict_self(self.kernel, launch, !self.job.own_group).and_then(|()| self.job.enter())
        {
            return Report::Failed(Stage::Walls, error.to_string());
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

    fn reap(&mut self, command: Pid) -> io::Result<()> {
        while let Ok(Some((child, status))) =
            process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED)
        {
            if child != command {
                continue;
            }
            self.command_is_stopped = status.stopped();
            if status.continued() {
                continue;
            }
            if let Some(signal) = status.stopping_signal() {
                self.orders.send(&Report::Stopped(signal), &[])?;
                continue;
            }
            // Ending the rest first spares the supervisor the wait for the namespaces' teardown.
            while sys::kill(-1, libc::SIGKILL).is_ok() && process::wait(WaitOptions::empty()).is_ok() {}
            let exit =
                status.terminating_signal().map_or(Exit::Status(status.exit_status().unwrap_or(125)), Exit::Signal);
            self.input.iter().for_each(GuardedInput::give_back);
            self.orders.send(&Report::Exited(exit), &[])?;
            sys::exit_now(0);
        }
        Ok(())
    }

    fn grant_wish(&mut self) -> io::Result<()> {
        let granted = match self.wishes.receive()? {
            (Wish::Listen(address), _) => network::listen(address, false).map(Some),
            (Wish::Connect(address), _) => network::connect(address).map(Some),
            (Wish::Child, descriptors) => self.fork_child(descriptors).map(|()| None),
        };
        match granted {
            Ok(socket) => self.wishes.send(&Ok::<(), i32>(()), socket.as_ref().map(AsFd::as_fd).as_slice()),
            Err(error) => self.wishes.send(&Err::<(), i32>(error.raw_os_error().unwrap_or(libc::EIO)), &[]),
        }
    }

    /// Forks the process 1 of a child run, which starts from this run's view of the files.
    fn fork_child(&mut self, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let Ok([orders, wishes, input, output, error]) = <[OwnedFd; 5]>::try_from(descriptors) else {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        };
        if sys::fork_into(libc::CLONE_NEWNET | libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWPID)?.is_some() {
            return Ok(());
        }
        if stdio::dup2_stdin(&input).and(stdio::dup2_stdout(&output)).and(stdio::dup2_stderr(&error)).is_err() {
            sys::exit_now(125);
        }
        drop((input, output, error));
        (self.orders, self.wishes) = (UnixStream::from(orders).into(), UnixStream::from(wishes).into());
        (self.job, self.identity) = (Job::detached(), None);
        self.live()
    }
}
