//! The system calls that rustix lacks or leaves unsafe, each behind a safe function.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_int, c_long};
use rustix::process::Pid;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Forks, with the child in new `namespaces`. Returns `None` in the child.
pub(crate) fn fork_into(namespaces: c_int) -> io::Result<Option<Pid>> {
    // With a second thread, the child could inherit a lock that nobody will release.
    if rustix::fs::stat("/proc/self/task")?.st_nlink > 3 {
        return Err(io::Error::other("a sandbox must be made before any thread starts"));
    }
    // SAFETY: without a new stack or shared memory this is `fork`, and the process has one thread.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, c_long::from(namespaces | libc::SIGCHLD), 0, 0, 0, 0) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Ends a forked child without running its parent's destructors or flushing its buffers.
pub(crate) fn exit_now(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Rust ignores SIGPIPE before `main`, so what the caller had is noted earlier still.
static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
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

/// Keeps every descriptor but the standard streams from reaching the next program.
pub(crate) fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: this only sets a flag; no descriptor is closed under its owner.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Makes a mount read-only, and with `recursive` every mount below it.
pub(crate) fn make_read_only(mount: BorrowedFd<'_>, recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and `attributes` is live and has the size that is given.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

pub(crate) fn landlock_abi() -> u32 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_VERSION) };
    abi.try_into().unwrap_or(0)
}

pub(crate) fn install_filter(program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: `program` points at `len` instructions, which the kernel only copies.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) }).map(drop)
}

/// Lets a listener take connections that were meant for other addresses.
pub(crate) fn set_transparent(socket: BorrowedFd<'_>, ipv6: bool) -> io::Result<()> {
    let (level, option) =
        if ipv6 { (libc::SOL_IPV6, libc::IPV6_TRANSPARENT) } else { (libc::SOL_IP, libc::IP_TRANSPARENT) };
    let on: c_int = 1;
    // SAFETY: `on` is live, and has the size that is given.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const on).cast(), size_of_val(&on) as u32)
    })
    .map(drop)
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

/// The id of the process at the other end of a Unix socket: 0 if it has none in our namespace.
pub(crate) fn peer_process(socket: BorrowedFd<'_>) -> Option<i32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as u32;
    // SAFETY: `peer` is live, and has the size that is given.
    checked(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut length,
        )
    })
    .ok()?;
    Some(peer.pid)
}

/// `kill(2)`, for any signal and any kind of target.
pub(crate) fn kill(target: i32, signal: c_int) -> io::Result<()> {
    // SAFETY: sending a signal touches no memory.
    checked(unsafe { libc::kill(target, signal) }).map(drop)
}

/// Lets `signal` take its default effect on this process. Returns if that is not death.
pub(crate) fn suffer(signal: c_int) {
    let mask = Signals::of([signal]).apply(libc::SIG_BLOCK);
    raise(signal);
    suffer_if_pending(signal);
    mask.apply(libc::SIG_SETMASK);
}

pub(crate) fn raise(signal: c_int) {
    // SAFETY: raising a signal touches no memory.
    unsafe { libc::raise(signal) };
}

/// Whether a blocked signal was pending. It no longer is.
pub(crate) fn take_pending(signal: c_int) -> bool {
    Signals::of([signal]).reader().is_ok_and(|pending| pending.next().is_some())
}

pub(crate) fn suffer_if_pending(signal: c_int) {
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

#[derive(Clone, Copy)]
pub(crate) struct Signals(libc::sigset_t);

impl Signals {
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

    /// A descriptor from which these signals can be read while they are blocked.
    pub(crate) fn reader(&self) -> io::Result<SignalReader> {
        // SAFETY: the set is initialised.
        let fd = checked(unsafe { libc::signalfd(-1, &raw const self.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(SignalReader(unsafe { OwnedFd::from_raw_fd(fd as c_int) }))
    }
}

pub(crate) struct SignalReader(OwnedFd);

pub(crate) struct Received {
    pub signal: c_int,
    /// The kernel sent it, as it does to the whole foreground group for a key or a resize.
    pub from_kernel: bool,
    pub sender: u32,
}

impl SignalReader {
    pub(crate) fn next(&self) -> Option<Received> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the structure is plain integers, and `bytes` has its size.
        let info: libc::signalfd_siginfo = unsafe { std::ptr::read_unaligned(bytes.as_ptr().cast()) };
        Some(Received {
            signal: info.ssi_signo as c_int,
            from_kernel: info.ssi_code == libc::SI_KERNEL,
            sender: info.ssi_pid,
        })
    }
}

impl AsFd for SignalReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
