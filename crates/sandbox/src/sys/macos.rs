//! The calls that only macOS has, or has its own way.

use std::ffi::{CStr, CString, c_char};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use libc::c_int;
use rustix::process::Pid;

use super::unix::{ReceivedSignal, SignalReader, Signals, checked, kill};

// SAFETY: these are the signatures in <sandbox.h>.
unsafe extern "C" {
    fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
    fn sandbox_free_error(error: *mut c_char);
}

/// Returns `None` in the child. Call it while the process has one thread.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the supervisor forks before it starts a thread, and the keeper starts none.
    checked(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
}

/// Puts this process under a Seatbelt profile, for good.
pub(crate) fn enter_seatbelt(profile: &str) -> io::Result<()> {
    let (profile, mut error) = (CString::new(profile)?, null_mut());
    // SAFETY: `profile` is a C string, and `error` is live.
    if unsafe { sandbox_init(profile.as_ptr(), 0, &raw mut error) } == 0 {
        return Ok(());
    }
    // SAFETY: after a failure `error` is null, or a C string that is ours to free.
    let why = (!error.is_null()).then(|| unsafe {
        let why = CStr::from_ptr(error).to_string_lossy().into_owned();
        sandbox_free_error(error);
        why
    });
    Err(io::Error::other(why.unwrap_or_else(|| "the system gives no reason".into())))
}

/// What a process was started with, as `ps -E` reads it.
pub(crate) fn arguments_and_environment(process: Pid) -> io::Result<Vec<u8>> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, process.as_raw_nonzero().get()];
    // The kernel refuses more room than `ARG_MAX`, which is at least this.
    let mut found = vec![0; 256 << 10];
    let mut length = found.len();
    // SAFETY: `name` has three parts, `found` has `length` bytes, and nothing is set.
    checked(unsafe { libc::sysctl(name.as_mut_ptr(), 3, found.as_mut_ptr().cast(), &raw mut length, null_mut(), 0) })?;
    found.truncate(length);
    Ok(found)
}

/// Keeps every descriptor but the standard streams from reaching the next program.
pub(crate) fn close_others_on_exec() -> io::Result<()> {
    let open = std::fs::read_dir("/dev/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for fd in open.filter(|fd: &c_int| *fd > 2) {
        // SAFETY: this only sets a flag; no descriptor is closed under its owner.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Whether a blocked signal was pending. It no longer is.
pub(crate) fn take_pending(signal: c_int) -> bool {
    let (mut pending, mut taken) = (Signals::of([]), 0);
    // SAFETY: both sets are initialised and live.
    unsafe {
        libc::sigpending(&raw mut pending.0);
        libc::sigismember(&raw const pending.0, signal) == 1
            && libc::sigwait(&Signals::of([signal]).0, &raw mut taken) == 0
    }
}

/// The id of the process at the other end of a Unix socket.
pub(crate) fn peer_process(socket: std::os::fd::BorrowedFd<'_>) -> Option<i32> {
    let (mut peer, mut length) = (0, size_of::<i32>() as u32);
    // SAFETY: `peer` is live, and has the size that is given.
    let asked = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_LOCAL,
            libc::LOCAL_PEERPID,
            (&raw mut peer).cast(),
            &raw mut length,
        )
    };
    (asked == 0).then_some(peer)
}

pub(crate) fn landlock_abi() -> u32 {
    0
}

pub(crate) fn clock_is_synchronised() -> Option<bool> {
    None
}

pub(crate) fn platform_signals() -> impl Iterator<Item = c_int> {
    [libc::SIGINFO].into_iter()
}

fn event(signal: c_int, flags: u16) -> libc::kevent {
    libc::kevent { ident: signal as usize, filter: libc::EVFILT_SIGNAL, flags, fflags: 0, data: 0, udata: null_mut() }
}

impl Signals {
    /// A descriptor from which these signals can be read while they are blocked.
    pub(crate) fn reader(&self) -> io::Result<SignalReader> {
        // SAFETY: `kqueue` takes nothing, and nothing else owns the descriptor that it returns.
        let queue = unsafe { OwnedFd::from_raw_fd(checked(libc::kqueue())? as c_int) };
        // SAFETY: the set is initialised.
        for signal in (1..32).filter(|signal| unsafe { libc::sigismember(&raw const self.0, *signal) } == 1) {
            // SAFETY: there is one change, and no room for events is claimed.
            checked(unsafe {
                libc::kevent(queue.as_raw_fd(), &event(signal, libc::EV_ADD), 1, null_mut(), 0, null())
            })?;
            // The queue hears only of what comes from now on.
            if take_pending(signal) {
                kill(std::process::id() as i32, signal)?;
            }
        }
        Ok(SignalReader(queue))
    }
}

impl SignalReader {
    pub(crate) fn next(&self) -> Option<ReceivedSignal> {
        let (mut found, at_once) = (event(0, 0), libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: there is room for the one event that is asked for.
        let count = unsafe { libc::kevent(self.0.as_raw_fd(), null(), 0, &raw mut found, 1, &raw const at_once) };
        let signal = (count == 1).then_some(found.ident as c_int)?;
        // These never become pending. Any other that is not has been taken already, or withdrawn.
        let is_dropped = [libc::SIGCHLD, libc::SIGWINCH, libc::SIGCONT, libc::SIGURG, libc::SIGIO, libc::SIGINFO];
        (take_pending(signal) || is_dropped.contains(&signal)).then_some(ReceivedSignal {
            signal,
            from_kernel: false,
            sender: 0,
        })
    }
}

/// Only Linux counts a program's clean pages against its processes.
pub(crate) fn release_program_pages() {}

/// Its allocator does that by itself.
pub(crate) fn release_free_memory() {}

pub(crate) fn schedule_as_batch(_: bool) {}

/// No rung here has a resolver of the run's own that would ask.
pub(crate) fn query_resolver(_: &std::ffi::CStr, _: u16) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}

/// It has no call for that.
pub(crate) fn move_thread_to_another_cpu<T>(_: &std::thread::JoinHandle<T>) {}
