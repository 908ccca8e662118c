//! The calls that only Linux has, or has its own way.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libc::{c_int, c_long};
use rustix::process::Pid;
use rustix::thread::CpuSet;

use super::unix::{ReceivedSignal, SignalReader, Signals, checked};

pub(crate) fn fork() -> io::Result<Option<Pid>> {
    fork_into(0)
}

/// Forks, with the child in new `namespaces`. Returns `None` in the child.
pub(crate) fn fork_into(namespaces: c_int) -> io::Result<Option<Pid>> {
    // With a second thread, the child could inherit a lock that nobody will release.
    let mut tries = 0..1000;
    while rustix::fs::stat("/proc/self/task")?.st_nlink > 3 {
        // One that was just joined is listed a moment longer.
        tries.next().ok_or_else(|| io::Error::other("a sandbox must be made before any thread starts"))?;
        std::thread::sleep(Duration::from_millis(2));
    }
    // SAFETY: without a new stack or shared memory this is `fork`, and the process has one thread.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, c_long::from(namespaces | libc::SIGCHLD), 0, 0, 0, 0) })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Moves this process into new `namespaces`.
pub(crate) fn unshare(namespaces: c_int) -> io::Result<()> {
    // SAFETY: namespaces change what names mean, and leave memory and descriptors as they are.
    checked(unsafe { libc::unshare(namespaces) }).map(drop)
}

/// Keeps every descriptor but the standard streams from reaching the next program.
pub(crate) fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: this only sets a flag; no descriptor is closed under its owner.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Makes a mount read-only, and with `recursive` every mount below it.
pub(crate) fn make_read_only(mount: BorrowedFd<'_>, recursive: bool) -> io::Result<()> {
    set_attributes(mount, libc::MOUNT_ATTR_RDONLY, recursive)
}

/// A nested sandbox remounts each mount that lacks one of these, and cannot find one that is a link.
pub(crate) fn restrict_link(mount: BorrowedFd<'_>) -> io::Result<()> {
    set_attributes(mount, libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV, false)
}

fn set_attributes(mount: BorrowedFd<'_>, attr_set: u64, recursive: bool) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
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

/// Puts the calling thread, and no other, under a Landlock ruleset.
pub(crate) fn restrict_thread(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

/// A `struct ifreq`.
type InterfaceRequest = [u8; size_of::<libc::ifreq>()];

/// Only for a `request` that reads an address into the structure.
pub(crate) fn ask_about_interface(
    socket: BorrowedFd<'_>,
    request: libc::c_ulong,
    mut question: InterfaceRequest,
) -> io::Result<InterfaceRequest> {
    // SAFETY: `question` is live, and has the size of the structure, in which these requests follow no pointer.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, question.as_mut_ptr()) }).map(|_| question)
}

/// Returns nothing if the name has no such record.
pub(crate) fn query_resolver(name: &std::ffi::CStr, record_type: u16) -> io::Result<Vec<u8>> {
    unsafe extern "C" {
        fn res_query(name: *const libc::c_char, class: c_int, kind: c_int, answer: *mut u8, room: c_int) -> c_int;
        safe fn __h_errno_location() -> *mut c_int;
    }
    const INTERNET: c_int = 1;
    const NO_SUCH_NAME_OR_DATA: [c_int; 2] = [1, 4];
    let mut answer = vec![0; u16::MAX.into()];
    // SAFETY: the name is a C string, `answer` has the room that is given, and the resolver's state is the thread's own.
    let length =
        unsafe { res_query(name.as_ptr(), INTERNET, record_type.into(), answer.as_mut_ptr(), u16::MAX.into()) };
    // SAFETY: it points at a variable of this thread's.
    if length < 0 && !NO_SUCH_NAME_OR_DATA.contains(&unsafe { *__h_errno_location() }) {
        return Err(io::ErrorKind::TimedOut.into());
    }
    answer.truncate(length.try_into().unwrap_or(0));
    Ok(answer)
}

pub(crate) fn install_filter(program: &[libc::sock_filter]) -> io::Result<()> {
    install_filter_with(program, 0).map(drop)
}

fn install_filter_with(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<c_long> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: `program` points at `len` instructions, which the kernel only copies.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })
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

/// Fills `bytes` from the memory of another process.
pub(crate) fn read_memory(thread: u32, address: u64, bytes: &mut [u8]) -> io::Result<()> {
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: bytes.len() };
    // SAFETY: the kernel writes only to `bytes`, which is live and has that length.
    let read = checked(
        unsafe { libc::process_vm_readv(thread as i32, &raw const ours, 1, &raw const theirs, 1, 0) } as c_long
    )?;
    (read as usize == bytes.len()).then_some(()).ok_or(io::Error::from_raw_os_error(libc::EFAULT))
}

/// Whether a blocked signal was pending. It no longer is.
pub(crate) fn take_pending(signal: c_int) -> bool {
    Signals::of([signal]).reader().is_ok_and(|pending| pending.next().is_some())
}

pub(crate) fn clock_is_synchronised() -> Option<bool> {
    // SAFETY: the structure is plain integers.
    let mut state: libc::timex = unsafe { std::mem::zeroed() };
    // SAFETY: `state` is live. With no mode set, the call only reads.
    checked(unsafe { libc::adjtimex(&raw mut state) }).ok().map(|clock| clock != libc::TIME_ERROR.into())
}

pub(crate) fn platform_signals() -> impl Iterator<Item = c_int> {
    (libc::SIGRTMIN()..=libc::SIGRTMAX()).chain([libc::SIGPWR])
}

impl Signals {
    /// A descriptor from which these signals can be read while they are blocked.
    pub(crate) fn reader(&self) -> io::Result<SignalReader> {
        // SAFETY: the set is initialised.
        let fd = checked(unsafe { libc::signalfd(-1, &raw const self.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(SignalReader(unsafe { OwnedFd::from_raw_fd(fd as c_int) }))
    }
}

impl SignalReader {
    pub(crate) fn next(&self) -> Option<ReceivedSignal> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the structure is plain integers, and `bytes` has its size.
        let info: libc::signalfd_siginfo = unsafe { std::ptr::read_unaligned(bytes.as_ptr().cast()) };
        Some(ReceivedSignal {
            signal: info.ssi_signo as c_int,
            from_kernel: info.ssi_code == libc::SI_KERNEL,
            sender: info.ssi_pid,
        })
    }
}

/// The supervisor's end of a filter that hands calls over.
#[derive(Debug)]
pub(crate) struct SeccompListener(pub OwnedFd);

impl SeccompListener {
    pub(crate) fn install(program: &[libc::sock_filter]) -> io::Result<Self> {
        // Without it, a signal could make a call start again that was carried out already.
        Self::with_flags(program, libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
    }

    /// For calls that may start again. Linux before 5.19 has this too.
    pub(crate) fn install_for_harmless_calls(program: &[libc::sock_filter]) -> io::Result<Self> {
        match Self::install(program) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Self::with_flags(program, 0),
            installed => installed,
        }
    }

    fn with_flags(program: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<Self> {
        let fd = install_filter_with(program, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as c_int) }))
    }

    /// Spares each call the wake-up of another processor, from Linux 6.6 on.
    pub(crate) fn wake_on_the_callers_cpu(&self) {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes a number, and no pointer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
    }

    /// # Safety
    /// `T` must be the structure that `request` takes.
    unsafe fn ask<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<c_long> {
        // SAFETY: `argument` is live, and the caller vouches for its type.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }

    pub(crate) fn receive(&self) -> io::Result<libc::seccomp_notif> {
        // SAFETY: the structure is plain integers.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: that is this request's structure.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }.map(|_| call)
    }

    /// Whether the caller still waits, so that its process id is still its own.
    pub(crate) fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: this request takes the id alone.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    pub(crate) fn answer(&self, mut answer: libc::seccomp_notif_resp) -> io::Result<()> {
        // SAFETY: that is this request's structure.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) }.map(drop)
    }

    /// Gives the caller a copy of `fd`, and returns its number there.
    pub(crate) fn add_fd(&self, id: u64, fd: BorrowedFd<'_>, close_on_exec: bool) -> io::Result<i32> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let mut request =
            libc::seccomp_notif_addfd { id, flags: 0, srcfd: fd.as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: that is this request's structure.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }.map(|number| number as i32)
    }
}

/// Has `command` start in a new session and user namespace, with `maps` written and under any `filter`.
pub(crate) fn start_in_user_namespace(
    command: &mut std::process::Command,
    maps: [(&'static str, String); 3],
    filter: Option<Vec<libc::sock_filter>>,
) {
    use rustix::fs::{Mode, OFlags, open};
    let enter = move || {
        rustix::process::setsid()?;
        // A shell has its background jobs ignore these, and the lab may be one.
        for signal in [libc::SIGINT, libc::SIGQUIT] {
            super::set_ignored(signal, false);
        }
        // SAFETY: this namespace changes nothing that the process holds.
        checked(unsafe { libc::unshare(libc::CLONE_NEWUSER) })?;
        for (file, text) in &maps {
            rustix::io::write(open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text.as_bytes())?;
        }
        filter.as_deref().map_or(Ok(()), |filter| {
            rustix::thread::set_no_new_privs(true)?;
            install_filter(filter)
        })
    };
    // SAFETY: the closure only makes system calls. It takes no lock, and such short paths need no allocation.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, enter) };
}

/// Unmaps this program's code and constants. What is used again comes back from the page cache, so a process that
/// has finished starting keeps resident only what it still needs.
pub(crate) fn release_program_pages() {
    unsafe extern "C" fn release(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> c_int {
        // SAFETY: the C library passes a valid description, which has that many headers.
        let (base, headers) = unsafe {
            ((*object).dlpi_addr as usize, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
        };
        // SAFETY: it has no preconditions.
        let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
        for header in headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0) {
            let start = base + header.p_vaddr as usize;
            let (start, end) = (start.next_multiple_of(page), (start + header.p_filesz as usize) / page * page);
            // SAFETY: these whole pages were never writable, so they read the same when they are mapped again.
            unsafe { libc::madvise(start as *mut _, end.saturating_sub(start), libc::MADV_DONTNEED) };
        }
        // The first object is the program. Libraries are shared with the rest of the machine.
        1
    }
    // SAFETY: the callback reads only what it is passed.
    unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
}

pub(crate) fn release_free_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(crate) fn schedule_as_batch(is_batch: bool) {
    let (policy, priority): (_, c_int) = (if is_batch { libc::SCHED_BATCH } else { libc::SCHED_OTHER }, 0);
    // SAFETY: the kernel's `sched_param` is that one integer. The calls are made directly, since musl's only fail.
    unsafe {
        if libc::syscall(libc::SYS_sched_getscheduler, libc::getpid()) == libc::SCHED_OTHER.into() {
            libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority);
        }
    }
}

/// The kernel often queues a new task behind its parent, although both have work. `allow` sets the task's CPUs.
fn move_to_another_cpu(allow: impl Fn(&CpuSet)) {
    if let Ok(allowed) = rustix::thread::sched_getaffinity(None) {
        let mut others = allowed;
        others.unset(rustix::thread::sched_getcpu());
        [others, allowed].iter().for_each(allow);
    }
}

/// If it fails, the start is only slower.
pub(crate) fn move_process_to_another_cpu(process: Pid) {
    move_to_another_cpu(|cpus| _ = rustix::thread::sched_setaffinity(Some(process), cpus));
}

/// The thread must not have ended.
pub(crate) fn move_thread_to_another_cpu<T>(thread: &std::thread::JoinHandle<T>) {
    let thread = std::os::unix::thread::JoinHandleExt::as_pthread_t(thread);
    // SAFETY: the handle keeps the thread's id valid, and the set is a mask of that size.
    move_to_another_cpu(|cpus| unsafe {
        libc::pthread_setaffinity_np(thread as _, size_of::<CpuSet>(), std::ptr::from_ref(cpus).cast());
    });
}
