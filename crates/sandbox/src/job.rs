//! Makes the command behave, to shells and to whoever signals it, as if doorward were not there.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use libc::c_int;
use rustix::fs::{FileType, fstat};
use rustix::net::{AddressFamily, SocketType, getpeername, getsockname, sockopt};
use rustix::process::{self, Pid, Resource, Rlimit};
use rustix::{stdio, termios};
use serde::{Deserialize, Serialize};

use crate::sys::{self, Signals};
use crate::terminal::SavedModes;
use crate::{Error, Inherited};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(i32),
    Signal(i32),
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> i32 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => 128 + signal,
        }
    }

    /// Ends this process the way the command ended.
    pub fn pass_on(self) -> ! {
        if let Self::Signal(signal) = self {
            // The command's crash is not ours: leave no core file of the supervisor's secrets.
            let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            #[cfg(target_os = "linux")]
            let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
            sys::raise_with_default_action(signal);
        }
        std::process::exit(self.status())
    }
}

/// The command's place among process groups and terminals.
pub(crate) struct Job {
    terminal: Option<File>,
    /// A group of its own keeps `kill 0` inside and lets shells work there. But a script or a
    /// pipeline must stay in the terminal's foreground with the command, so there it shares.
    pub own_group: bool,
    /// The supervisor was in the foreground when the job was made.
    pub began_in_foreground: bool,
    /// The command leads a session, on the pseudo-terminal among its streams if there is one.
    own_session: bool,
    saved_modes: Option<SavedModes>,
    pub inherited: Inherited,
    callers_mask: Signals,
    caller_ignores_children: bool,
}

impl Job {
    pub(crate) fn new() -> Result<Self, Error> {
        standard_streams()?;
        let terminal = File::options().read(true).write(true).open("/dev/tty").ok();
        let is_pipe = |fd| {
            fstat(fd)
                .is_ok_and(|stat| matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket))
        };
        let alone =
            sys::own_group() == Some(process::getpid()) && !is_pipe(stdio::stdout()) && !is_pipe(stdio::stderr());
        let mut job = Self {
            own_group: terminal.is_none() || alone,
            terminal,
            began_in_foreground: false,
            own_session: false,
            saved_modes: None,
            inherited: Inherited::find(),
            callers_mask: Signals::of([]).apply(libc::SIG_BLOCK),
            caller_ignores_children: sys::set_ignored(libc::SIGCHLD, false),
        };
        job.began_in_foreground = job.is_foreground();
        // In a pipeline, or behind a script's `&`, the terminal's modes may be another program's.
        if job.began_in_foreground && (alone || [stdio::stdin(), stdio::stdout()].into_iter().all(termios::isatty)) {
            job.saved_modes = job.terminal.as_ref().and_then(SavedModes::of);
        }
        Ok(job)
    }

    /// For a child run, whose caller passes on what a terminal would send.
    pub(crate) fn detached() -> Self {
        Self {
            terminal: None,
            own_group: true,
            began_in_foreground: false,
            own_session: false,
            saved_modes: None,
            inherited: Inherited::default(),
            callers_mask: Signals::of([]),
            caller_ignores_children: false,
        }
    }

    /// For one more command in a live run.
    pub(crate) fn in_own_session() -> Self {
        Self { own_session: true, ..Self::detached() }
    }

    /// Every signal that can be caught and that is not about this process's own faults.
    pub(crate) fn forwarded_signals() -> Signals {
        use libc::{SIGABRT, SIGTTIN, SIGTTOU, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU, SIGXFSZ};
        use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGQUIT, SIGTERM, SIGTSTP};
        let named = [
            SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU,
            SIGURG, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGWINCH, SIGIO,
        ];
        Signals::of(named.into_iter().chain(sys::platform_signals()))
    }

    /// In the command's process.
    pub(crate) fn enter_group(&self) -> io::Result<()> {
        if self.own_session {
            process::setsid()?;
            let terminal =
                [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().find(|it| termios::isatty(it));
            return Ok(terminal.map_or(Ok(()), process::ioctl_tiocsctty)?);
        }
        if self.own_group { Ok(process::setpgid(None, None)?) } else { Ok(()) }
    }

    /// There too, last of all: takes the terminal, and gives back the caller's signal settings.
    pub(crate) fn prepare_exec(&self) {
        if self.own_group && self.began_in_foreground {
            self.give_terminal(process::getpid());
        }
        sys::set_ignored(libc::SIGCHLD, self.caller_ignores_children);
        // Nobody would learn of a stop before the `exec`. One that the supervisor got too is passed on later.
        STOPS.into_iter().for_each(sys::disarm_until_exec);
        self.callers_mask.apply(libc::SIG_SETMASK);
    }

    /// Takes the terminal back if the command had it, or if it was left to a group that is gone, as an
    /// interactive shell leaves it.
    pub(crate) fn reclaim_terminal(&self, lent: bool) {
        let holder = self.terminal.as_ref().and_then(|terminal| termios::tcgetpgrp(terminal).ok());
        if (lent && self.own_group)
            || holder.is_some_and(|group| process::test_kill_process_group(group) == Err(rustix::io::Errno::SRCH))
        {
            sys::own_group().into_iter().for_each(|group| self.give_terminal(group));
        }
    }

    /// Call it once the terminal is reclaimed.
    pub(crate) fn restore_terminal(&self, exit: Exit) {
        if let (Some(terminal), Some(saved), true) = (&self.terminal, &self.saved_modes, self.is_foreground()) {
            saved.restore(terminal, exit.status());
        }
    }

    pub(crate) fn is_foreground(&self) -> bool {
        self.terminal.as_ref().is_some_and(|terminal| termios::tcgetpgrp(terminal).ok() == sys::own_group())
    }

    pub(crate) fn give_terminal(&self, group: Pid) {
        if let Some(terminal) = &self.terminal {
            // It fails only if the terminal is gone.
            let _ = termios::tcsetpgrp(terminal, group);
        }
    }

    /// Whether a shell waits to learn that the command was stopped by `signal`. If none does, the
    /// door must stay up.
    pub(crate) fn shows_stop(&self, signal: c_int) -> bool {
        signal != libc::SIGSTOP || self.terminal.is_some()
    }

    /// After `fg` on a running job, the terminal is ours and not yet the command's.
    pub(crate) fn lacks_only_the_terminal(&self, signal: c_int) -> bool {
        matches!(signal, libc::SIGTTIN | libc::SIGTTOU) && self.own_group && self.is_foreground()
    }
}

pub(crate) const STOPS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// Fails on one that must not enter a run.
pub(crate) fn standard_streams() -> Result<[BorrowedFd<'static>; 3], Error> {
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    for (stream, fd) in ["input", "output", "error"].into_iter().zip(streams) {
        if let Some(kind) = escape_kind(fd) {
            return Err(Error::Stream { stream, kind });
        }
    }
    Ok(streams)
}

/// What a standard stream is, if the command could use it to reach the machine's network or files.
fn escape_kind(stream: BorrowedFd<'_>) -> Option<&'static str> {
    match FileType::from_raw_mode(fstat(stream).ok()?.st_mode) {
        FileType::Directory => Some("a folder"),
        FileType::Socket => {
            let fixed_peer = getsockname(stream).is_ok_and(|own| own.address_family() == AddressFamily::UNIX)
                && sockopt::socket_type(stream) != Ok(SocketType::DGRAM)
                && getpeername(stream).is_ok();
            (!fixed_peer).then_some("a socket that could be connected elsewhere")
        }
        _ => None,
    }
}

/// Lets go of standard input and output and of what else the command inherits, so that the other end sees when the
/// command closes them.
pub(crate) fn release_streams(inherited: &[BorrowedFd<'static>], error_too: bool) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // A file may carry a lock, which must last as long as the run.
    let is_file = |fd| fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile);
    // It fails for a number above the limit on descriptors, whose end is then seen only when the run ends.
    inherited.iter().filter(|fd| !is_file(**fd)).for_each(|fd| _ = sys::replace_inherited(*fd, null.as_fd()));
    stdio::dup2_stdin(null.as_fd())?;
    stdio::dup2_stdout(null.as_fd())?;
    if error_too {
        stdio::dup2_stderr(null.as_fd())?;
    }
    Ok(())
}
