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

use super::launcher::Launcher;
use crate::backend::Backend;
use crate::channel::{Channel, ControlMessage, KeeperEvent, KeeperRequest};
use crate::error::Context;
use crate::job::{self, Job};
use crate::sys::{self, SignalReader, Signals};
use crate::{Cgroup, Error, Exit, ExitReport, Launch, MountPlan, SETTLED_AFTER, StopMethod, Used, system};

/// If the start takes longer, as with a credential's or a posture's command, the mounts are checked again first.
const RECHECK_AFTER: Duration = Duration::from_millis(25);

pub(super) struct Keeper {
    control: Channel,
    requests: Channel,
    job: Job,
    backend: Box<dyn Backend>,
    created_at: Instant,
    /// A failure to build is kept until the start, so that the supervisor's requests are served meanwhile.
    built: Option<io::Result<Launcher>>,
    command: Option<Pid>,
    is_settling: bool,
    command_is_stopped: bool,
    /// Then no shell is told of the stop, and none can lift it.
    is_frozen: bool,
    /// It is a copy of the run's keeper that only looks after one more command. The walls are not its to touch.
    is_for_exec: bool,
    cgroup: Option<Cgroup>,
}

impl Keeper {
    pub(super) fn new(control: Channel, requests: Channel, job: Job, backend: Box<dyn Backend>) -> Self {
        Self {
            control,
            requests,
            job,
            backend,
            created_at: Instant::now(),
            built: None,
            command: None,
            is_settling: false,
            command_is_stopped: false,
            is_frozen: false,
            is_for_exec: false,
            cgroup: None,
        }
    }

    pub(super) fn run(&mut self) -> ! {
        let Err(error) = self.serve();
        self.end(&error.into())
    }

    fn end(&mut self, event: &KeeperEvent) -> ! {
        match (self.is_for_exec, event) {
            (false, _) => self.backend.close(self.command),
            // What it leaves behind is the run's.
            (true, KeeperEvent::Exited(_)) => {}
            (true, _) => _ = self.command.map(|command| sys::kill(-command.as_raw_pid(), libc::SIGKILL)),
        }
        // If these fail, the supervisor is gone and there is nobody to tell.
        if matches!(event, KeeperEvent::Exited(_)) {
            // The cgroup may go with its last process, which this is.
            let _ = self.control.send(&KeeperEvent::Used(Used::by_the_run(self.cgroup.as_ref())), &[]);
        }
        let _ = self.control.send(event, &[]);
        sys::exit_now(0)
    }

    fn end_with_command(&mut self, exit: Exit) -> ! {
        if !self.is_for_exec {
            // After a signal, the others are usually on their way out too.
            let killed = if matches!(exit, Exit::Status(_)) { system::running_descendants() } else { Vec::new() };
            let report = ExitReport { killed, refused_ports: self.backend.refused_ports().into_iter().collect() };
            if report != ExitReport::default() {
                // If this fails, so does the next.
                let _ = self.control.send(&KeeperEvent::Report(report), &[]);
            }
        }
        self.end(&KeeperEvent::Exited(exit))
    }

    fn mount_watcher(&self) -> Option<(&std::fs::File, Duration)> {
        self.backend.mount_watcher().filter(|_| !self.is_for_exec)
    }

    fn serve(&mut self) -> Result<Infallible, Error> {
        if !self.is_for_exec {
            let (layout, descriptors) = self.backend.open()?;
            self.control.send(&KeeperEvent::Opened(layout), &Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
        }
        let children = Signals::of([libc::SIGCHLD]);
        children.apply(libc::SIG_BLOCK);
        let children = children.reader()?;
        loop {
            let ready @ [has_control, has_request, has_child_status, urgent] = self.wait(&children)?;
            if !ready.contains(&true) && std::mem::take(&mut self.is_settling) {
                sys::release_program_pages();
            }
            if urgent || self.mount_watcher().is_some_and(|(_, timeout)| timeout.is_zero()) {
                let notices = self.backend.protect_again(urgent).context("protecting a path again")?;
                // Before the start, no command could have used the gap.
                for notice in notices.into_iter().filter(|_| self.command.is_some()) {
                    self.control.send(&KeeperEvent::Notice(notice), &[])?;
                }
            }
            if has_child_status {
                children.next();
                self.reap()?;
            }
            if has_request {
                self.handle_request()?;
            }
            if has_control {
                self.handle_control()?;
            }
        }
    }

    fn wait(&self, children: &SignalReader) -> io::Result<[bool; 4]> {
        let mut waiting = Vec::from(
            [self.control.as_fd(), self.requests.as_fd(), children.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
        );
        let mount_watcher = self.mount_watcher();
        waiting.extend(mount_watcher.map(|(file, _)| PollFd::new(file, PollFlags::PRI)));
        let timeouts = mount_watcher.map(|it| it.1).into_iter().chain(self.is_settling.then_some(SETTLED_AFTER));
        let timeout = timeouts.min().and_then(|timeout| Timespec::try_from(timeout).ok());
        rustix::io::retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
        Ok(std::array::from_fn(|n| waiting.get(n).is_some_and(|fd| !fd.revents().is_empty())))
    }

    fn handle_control(&mut self) -> io::Result<()> {
        match (self.control.receive()?.0, self.command) {
            (ControlMessage::Build(mount_plan), None) => self.built = Some(self.build(&mount_plan)),
            (ControlMessage::Start(launch), None) => self.start(&launch)?,
            (ControlMessage::AskIfStopped, _) => {
                self.reap()?;
                self.take_group_continue();
                self.control.send(&KeeperEvent::IsStopped(self.command_is_stopped), &[])?;
            }
            (message, Some(command)) if !self.is_frozen => self.signal(command, &message),
            // A frozen command cannot end by itself.
            (ControlMessage::Signal { signal: libc::SIGINT | libc::SIGTERM | libc::SIGHUP, .. }, Some(command)) => {
                _ = sys::kill(command.as_raw_pid(), libc::SIGKILL);
            }
            _ => {}
        }
        Ok(())
    }

    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<Launcher> {
        self.cgroup = mount_plan.cgroup.as_ref().and_then(|folder| Cgroup::open(folder.as_ref()).ok());
        if !self.is_for_exec {
            self.backend.take_inherited(&self.job.inherited.passed)?;
            self.backend.build(mount_plan)?;
        }
        std::env::set_current_dir(&mount_plan.folder)
            .context(format_args!("entering {}", mount_plan.folder.display()))?;
        Launcher::fork(&*self.backend, &self.job, mount_plan, &self.control)
    }

    fn start(&mut self, launch: &Launch) -> io::Result<()> {
        let launcher = self.built.take().ok_or_else(|| io::Error::other("no walls were built"))??;
        if self.created_at.elapsed() > RECHECK_AFTER && !self.is_for_exec {
            self.backend.protect_again(false).context("protecting a path again")?;
        }
        // What was sent to the group before the launcher's fork has not reached it.
        self.discard_pending(Job::forwarded_signals());
        launcher.start(launch)?;
        self.command = Some(launcher.pid);
        job::release_streams(&self.job.inherited.passed, true)?;
        if let Some(failure) = launcher.failure() {
            self.end(&failure);
        }
        // Nor has a stop that came before the `exec`.
        self.discard_pending(Signals::of(job::STOPS));
        self.is_settling = true;
        self.control.send(&KeeperEvent::Started, &[])
    }

    /// Drops these from the pending signals, lest `signal` think that a command in this group has had them already.
    fn discard_pending(&self, signals: Signals) {
        if self.job.own_group {
            return;
        }
        let pending = Signals::pending();
        for signal in (1..32).chain(sys::platform_signals()).filter(|it| pending.contains(*it) && signals.contains(*it))
        {
            while sys::take_pending(signal) {}
        }
    }

    /// Takes the group's `SIGCONT`. A command that was continued and is now exiting has no news for `wait`, so
    /// nothing else would show that it is stopped no longer.
    fn take_group_continue(&mut self) -> bool {
        let was_continued = sys::take_pending(libc::SIGCONT);
        self.command_is_stopped &= !was_continued;
        was_continued
    }

    fn signal(&mut self, command: Pid, message: &ControlMessage) {
        let (signal, whole_group) = match *message {
            // This process is in the supervisor's group, so it has the signal too if that whole group
            // was meant. A command that shares the group then has it already.
            ControlMessage::Signal { signal, whole_group } => match sys::take_pending(signal) {
                true if !self.job.own_group => return,
                // The group has been continued since, which withdrew the signal.
                false if job::STOPS.contains(&signal) && self.take_group_continue() => return,
                to_the_group => (signal, whole_group || to_the_group),
            },
            ControlMessage::Continue { foreground } => {
                sys::take_pending(libc::SIGCONT);
                self.command_is_stopped = false;
                if foreground && self.job.own_group {
                    self.job.give_terminal(command);
                }
                (libc::SIGCONT, true)
            }
            ControlMessage::Build(_) | ControlMessage::Start(_) | ControlMessage::AskIfStopped => return,
        };
        let command = command.as_raw_pid();
        // It fails only if the command has just ended.
        let _ = sys::kill(if whole_group && self.job.own_group { -command } else { command }, signal);
    }

    fn reap(&mut self) -> io::Result<()> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((child, status))) = process::wait(options) {
            if Some(child) != self.command {
                continue;
            }
            self.command_is_stopped = status.stopped();
            match (status.stopping_signal(), status.terminating_signal(), status.exit_status()) {
                (Some(_), ..) if self.is_frozen => {}
                (Some(signal), ..) => self.control.send(&KeeperEvent::Stopped(signal), &[])?,
                (_, Some(signal), _) => self.end_with_command(Exit::Signal(signal)),
                (.., Some(status)) => self.end_with_command(Exit::Status(status)),
                _ => {}
            }
        }
        Ok(())
    }

    fn handle_request(&mut self) -> io::Result<()> {
        let outcome = match self.requests.receive()? {
            (KeeperRequest::Child, descriptors) => self.fork_keeper(descriptors, false).map(|()| None),
            (KeeperRequest::Exec, _) if self.is_frozen => Err(io::Error::from_raw_os_error(libc::EBUSY)),
            (KeeperRequest::Exec, descriptors) => self.fork_keeper(descriptors, true).map(|()| None),
            (KeeperRequest::Stop(how), _) => self.stop(how).map(|()| None),
            (request, _) => self.backend.socket(&request).map(Some),
        };
        match outcome {
            Ok(socket) => self.requests.send(&Ok::<(), i32>(()), socket.as_ref().map(AsFd::as_fd).as_slice()),
            Err(error) => self.requests.send(&Err::<(), i32>(error.raw_os_error().unwrap_or(libc::EIO)), &[]),
        }
    }

    fn stop(&mut self, how: StopMethod) -> io::Result<()> {
        match (how, self.command) {
            (StopMethod::Kill, _) => {
                self.backend.close(self.command);
                self.requests.send(&Ok::<(), i32>(()), &[])?;
                self.end(&KeeperEvent::Exited(Exit::Signal(libc::SIGKILL)))
            }
            (_, None) => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            (StopMethod::Freeze, Some(command)) => {
                self.is_frozen = true;
                self.backend.freeze(command)
            }
            (StopMethod::Ask, Some(command)) => {
                let target = if self.job.own_group { -command.as_raw_pid() } else { command.as_raw_pid() };
                sys::kill(target, libc::SIGTERM)?;
                if self.is_frozen { Ok(()) } else { sys::kill(target, libc::SIGCONT) }
            }
        }
    }

    /// Forks the keeper of a child run, whose walls stand within this run's, or that of one more command.
    fn fork_keeper(&mut self, descriptors: Vec<OwnedFd>, is_for_exec: bool) -> io::Result<()> {
        let Ok([control, requests, input, output, error]) = <[OwnedFd; 5]>::try_from(descriptors) else {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        };
        let forked = if is_for_exec { sys::fork().ok() } else { self.backend.fork().ok() };
        if forked.ok_or(io::Error::from_raw_os_error(libc::EAGAIN))?.is_some() {
            return Ok(());
        }
        let streams = stdio::dup2_stdin(&input).and(stdio::dup2_stdout(&output)).and(stdio::dup2_stderr(&error));
        if streams.and(process::setsid()).is_err() {
            sys::exit_now(125);
        }
        drop((input, output, error));
        (self.control, self.requests) = (UnixStream::from(control).into(), UnixStream::from(requests).into());
        self.job = if is_for_exec { Job::in_own_session() } else { Job::detached() };
        (self.command, self.command_is_stopped, self.is_for_exec) = (None, false, is_for_exec);
        self.run()
    }
}
