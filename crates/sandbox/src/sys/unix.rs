//! The calls that Linux and macOS share.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_int, c_long};

pub(super) fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Ends a forked child without running its parent's destructors or flushing its buffers.
pub(crate) fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Rust ignores SIGPIPE before `main`, so what the caller had is noted earlier still.
static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        let was_ignored = set_ignored(libc::SIGPIPE, true);
        CALLER_IGNORES_SIGPIPE.store(was_ignored, Relaxed);
    }
    note
};

/// Becomes `command`, with SIGPIPE as the caller had it.
pub(crate) fn exec(command: &mut std::process::Command) -> io::Error {
    use std::os::unix::process::CommandExt;
    let restore = || {
        set_ignored(libc::SIGPIPE, CALLER_IGNORES_SIGPIPE.load(Relaxed));
        Ok(())
    };
    // SAFETY: the closure makes one system call, and there is no fork between it and `exec`.
    unsafe { command.pre_exec(restore) }.exec()
}

/// This user's name, home and shell, from wherever the machine keeps its users.
pub(crate) fn account() -> Option<[String; 3]> {
    let (mut entry, mut room, mut found) = (MaybeUninit::<libc::passwd>::uninit(), [0; 4096], std::ptr::null_mut());
    // SAFETY: every pointer is live for the call, and `room` has the length that is given.
    unsafe { libc::getpwuid_r(libc::getuid(), entry.as_mut_ptr(), room.as_mut_ptr(), room.len(), &raw mut found) };
    // SAFETY: if `found` is not null it points at `entry`, whose texts are C strings in `room`.
    unsafe {
        let texts = found.as_ref().map(|entry| [entry.pw_name, entry.pw_dir, entry.pw_shell])?;
        Some(texts.map(|text| {
            text.as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()).unwrap_or_default()
        }))
    }
}

/// The day of the week from Monday, and the minute of the day, in the machine's time zone.
pub(crate) fn local_time() -> Option<(u32, u32)> {
    let mut local = MaybeUninit::<libc::tm>::uninit();
    // SAFETY: both pointers are live, and the result is null or points at `local`.
    let local = unsafe { libc::localtime_r(&libc::time(std::ptr::null_mut()), local.as_mut_ptr()).as_ref() }?;
    Some(((local.tm_wday as u32 + 6) % 7, (local.tm_hour * 60 + local.tm_min) as u32))
}

/// `None` if the group's leader is outside this PID namespace.
pub(crate) fn own_group() -> Option<rustix::process::Pid> {
    // SAFETY: it takes no argument and cannot fail.
    rustix::process::Pid::from_raw(unsafe { libc::getpgrp() })
}

/// Its master and its slave.
pub(crate) fn open_pseudo_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    use std::os::fd::FromRawFd;
    use std::ptr::null_mut;
    let (mut master, mut slave) = (0, 0);
    // SAFETY: both numbers are live, and the other arguments may be null.
    checked(unsafe { libc::openpty(&raw mut master, &raw mut slave, null_mut(), null_mut(), null_mut()) })?;
    // SAFETY: the descriptors are new, so nothing else owns them.
    Ok(unsafe { (OwnedFd::from_raw_fd(master), OwnedFd::from_raw_fd(slave)) })
}

/// `kill(2)`, for any signal and any kind of target.
pub(crate) fn kill(target: i32, signal: c_int) -> io::Result<()> {
    // SAFETY: sending a signal touches no memory.
    checked(unsafe { libc::kill(target, signal) }).map(drop)
}

/// Lets `signal` take its default effect on this process. Returns if that is not death.
pub(crate) fn raise_with_default_action(signal: c_int) {
    let mask = Signals::of([signal]).apply(libc::SIG_BLOCK);
    raise(signal);
    deliver_with_default_action(signal);
    mask.apply(libc::SIG_SETMASK);
}

pub(crate) fn raise(signal: c_int) {
    // SAFETY: raising a signal touches no memory.
    unsafe { libc::raise(signal) };
}

pub(crate) fn deliver_with_default_action(signal: c_int) {
    // SAFETY: the default action runs no code of ours.
    let handler = unsafe { libc::signal(signal, libc::SIG_DFL) };
    let mask = Signals::of([signal]).apply(libc::SIG_UNBLOCK);
    mask.apply(libc::SIG_SETMASK);
    if handler != libc::SIG_ERR {
        // SAFETY: this puts back what was there a moment ago.
        unsafe { libc::signal(signal, handler) };
    }
}

/// Sets a signal to be ignored or not, and says whether it was.
pub(crate) fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: neither action runs code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

/// Has `signal` do nothing until the next `exec`, which gives it back its former effect.
pub(crate) fn disarm_until_exec(signal: c_int) {
    extern "C" fn nothing(_: c_int) {}
    // SAFETY: the handler does nothing.
    if unsafe { libc::signal(signal, nothing as extern "C" fn(c_int) as libc::sighandler_t) } == libc::SIG_IGN {
        set_ignored(signal, true);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Signals(pub(super) libc::sigset_t);

impl Signals {
    /// The blocked signals that wait for delivery.
    pub(crate) fn pending() -> Self {
        let mut pending = Self::of([]);
        // SAFETY: `pending` is live.
        unsafe { libc::sigpending(&raw mut pending.0) };
        pending
    }

    pub(crate) fn contains(&self, signal: c_int) -> bool {
        // SAFETY: the set is initialised; a number out of range is refused.
        unsafe { libc::sigismember(&raw const self.0, signal) == 1 }
    }

    pub(crate) fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: a set of zeros is the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for signal in signals {
            // SAFETY: `set` is initialised; a number out of range is refused.
            unsafe { libc::sigaddset(&raw mut set, signal) };
        }
        Self(set)
    }

    /// Changes this thread's mask, and returns the old one.
    pub(crate) fn apply(&self, how: c_int) -> Self {
        let mut old = Self::of([]);
        // SAFETY: both sets are initialised and live.
        unsafe { libc::pthread_sigmask(how, &raw const self.0, &raw mut old.0) };
        old
    }
}

pub(crate) struct ReceivedSignal {
    pub signal: c_int,
    /// The kernel sent it, as it does to the whole foreground group for a key or a resize.
    pub from_kernel: bool,
    pub sender: u32,
}

pub(crate) struct SignalReader(pub(super) OwnedFd);

impl AsFd for SignalReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Those beyond the standard streams that stay open across an `exec`. All that doorward opens itself close then, so
/// these are its caller's.
pub(crate) fn inherited_descriptors() -> Vec<BorrowedFd<'static>> {
    let open = std::fs::read_dir(if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" });
    let numbers = open.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: this only reads a flag.
    let inherited = numbers.filter(|&fd: &c_int| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0);
    // SAFETY: nothing in this process owns such a descriptor, so nothing closes it.
    inherited.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }).collect()
}

/// Puts another file under the number of a standard stream or of an inherited descriptor.
pub(crate) fn replace_inherited(inherited: BorrowedFd<'static>, with: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the number stays open, and has no owner that relies on its file.
    checked(unsafe { libc::dup2(with.as_raw_fd(), inherited.as_raw_fd()) }).map(drop)
}

/// Of the descendants that have ended: their processor time, and the most bytes that one of them had resident.
pub(crate) fn used_by_children() -> (std::time::Duration, u64) {
    // SAFETY: the structure is plain integers.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `used` is live.
    unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut used) };
    let time = |time: libc::timeval| std::time::Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (
        time(used.ru_utime) + time(used.ru_stime),
        used.ru_maxrss as u64 * if cfg!(target_os = "linux") { 1024 } else { 1 },
    )
}
