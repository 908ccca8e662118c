//! One call that the filter has handed over, and its waiting caller.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, stat};
use rustix::io::Errno;

use crate::lock;
use crate::sys::SeccompListener;

pub(super) type Result<T> = std::result::Result<T, Errno>;

pub(super) fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

pub(super) struct Call {
    seccomp_listener: Arc<SeccompListener>,
    notification: libc::seccomp_notif,
}

/// A signal fails a call with `EINTR` until it is received, which no program expects of `exec`. So while one thread
/// serves a call, a second receives the next ones.
struct Server {
    listener: Arc<SeccompListener>,
    /// With whether a thread is serving them.
    received: Mutex<(VecDeque<Call>, bool)>,
    first_caller: OnceLock<u32>,
    second_thread: Once,
    serve: Mutex<Box<dyn FnMut(Call) + Send>>,
}

impl Server {
    fn start_thread(self: Arc<Self>) -> std::io::Result<()> {
        std::thread::Builder::new().name("broker".into()).spawn(move || while self.take_turn().is_some() {}).map(drop)
    }

    /// `None` once no call can come.
    fn is_ready(&self, timeout: Option<&Timespec>) -> Option<bool> {
        let mut waiting = [PollFd::new(&self.listener.0, PollFlags::IN)];
        let ready = rustix::io::retry_on_intr(|| poll(&mut waiting, timeout)).ok()?;
        (!waiting[0].revents().contains(PollFlags::HUP)).then_some(ready > 0)
    }

    fn take_turn(self: &Arc<Self>) -> Option<()> {
        self.is_ready(None)?;
        let mut received = lock(&self.received);
        // The other thread may have taken it, and receiving would then wait. It fails if a signal has taken the caller away.
        if self.is_ready(Some(&Timespec::default()))?
            && let Ok(notification) = self.listener.receive()
        {
            received.0.push_back(Call { notification, seccomp_listener: self.listener.clone() });
        }
        if std::mem::replace(&mut received.1, true) {
            return Some(());
        }
        while let Some(call) = received.0.pop_front() {
            drop(received);
            // One caller waits for one call at a time. Without a thread, this one does it all.
            if *self.first_caller.get_or_init(|| call.thread()) != call.thread() {
                self.second_thread.call_once(|| drop(self.clone().start_thread()));
            }
            lock(&self.serve)(call);
            received = lock(&self.received);
        }
        received.1 = false;
        Some(())
    }
}

impl Call {
    /// In order and one at a time, until the last process under the filter has ended. If it ends sooner, every call fails.
    pub(super) fn serve_each(
        listener: SeccompListener,
        serve: impl FnMut(Self) + Send + 'static,
    ) -> std::io::Result<()> {
        listener.wake_on_the_callers_cpu();
        let ((received, first_caller), second_thread) = (Default::default(), Once::new());
        let (listener, serve) = (Arc::new(listener), Mutex::new(Box::new(serve) as _));
        Arc::new(Server { listener, received, first_caller, second_thread, serve }).start_thread()
    }

    /// The kernel's name for the caller's calling convention.
    pub(super) fn convention(&self) -> u32 {
        self.notification.data.arch
    }

    pub(super) fn thread(&self) -> u32 {
        self.notification.pid
    }

    pub(super) fn number(&self) -> i64 {
        self.notification.data.nr.into()
    }

    pub(super) fn argument(&self, place: usize) -> i32 {
        self.notification.data.args[place] as i32
    }

    pub(super) fn wide_argument(&self, place: usize) -> u64 {
        self.notification.data.args[place]
    }

    /// An entry of the calling thread's in /proc.
    pub(super) fn in_proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.notification.pid).into()
    }

    /// The id of the calling thread's process.
    pub(super) fn process(&self) -> Option<i32> {
        crate::Process::with_thread(self.notification.pid as i32).map(|process| process.id)
    }

    /// The inode of the socket that the first argument names.
    pub(super) fn socket(&self) -> Result<u64> {
        let found = stat(self.in_proc(&format!("fd/{}", self.argument(0)))).map_err(|_| Errno::BADF)?;
        (FileType::from_raw_mode(found.st_mode) == FileType::Socket).then_some(found.st_ino).ok_or(Errno::NOTSOCK)
    }

    fn memory(&self) -> Result<File> {
        let memory = File::options().read(true).write(true).open(self.in_proc("mem")).map_err(errno)?;
        self.seccomp_listener.is_waiting(self.notification.id).then_some(memory).ok_or(Errno::SRCH)
    }

    /// The supervisor's own copy of the address in the second and third arguments.
    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let length = usize::try_from(self.argument(2)).ok().filter(|length| (2..=128).contains(length));
        let mut address = vec![0; length.ok_or(Errno::INVAL)?];
        self.memory()?.read_exact_at(&mut address, self.notification.data.args[1]).map_err(|_| Errno::FAULT)?;
        Ok(address)
    }

    /// The call reads a process that has hidden its memory, which the file does not. Some containers forbid it.
    pub(super) fn read_at(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match crate::sys::read_memory(self.notification.pid, address, bytes).map_err(errno) {
            Err(Errno::PERM | Errno::NOSYS) => self.memory()?.read_exact_at(bytes, address).map_err(|_| Errno::FAULT),
            read => read,
        }
    }

    /// Reads where an argument points.
    pub(super) fn read<const N: usize>(&self, place: usize) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.memory()?.read_exact_at(&mut bytes, self.wide_argument(place)).map(|()| bytes).map_err(|_| Errno::FAULT)
    }

    pub(super) fn path(&self, place: usize) -> Result<CString> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        // The read is short where the caller's memory ends.
        let length = self.memory()?.read_at(&mut bytes, self.wide_argument(place)).map_err(|_| Errno::FAULT)?;
        CStr::from_bytes_until_nul(&bytes[..length]).map(CStr::to_owned).map_err(|_| Errno::NAMETOOLONG)
    }

    /// Writes where an argument points.
    pub(super) fn write(&self, place: usize, bytes: &[u8]) -> Result<()> {
        self.memory()?.write_all_at(bytes, self.notification.data.args[place]).map_err(|_| Errno::FAULT)
    }

    /// Returns the descriptor's number in the caller.
    pub(super) fn add_fd(&self, fd: BorrowedFd<'_>, close_on_exec: bool) -> Result<i32> {
        self.seccomp_listener.add_fd(self.notification.id, fd, close_on_exec).map_err(errno)
    }

    pub(super) fn answer(self, result: Result<i32>) {
        let (value, error) = result.map_or_else(|errno| (0, -errno.raw_os_error()), |value| (value, 0));
        self.send(value, error, 0);
    }

    /// Lets the kernel carry the call out. The caller can change its arguments until then, so this is
    /// only for a call that is harmless with any.
    pub(super) fn leave_unchecked(self) {
        self.send(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn send(self, value: i32, error: i32, flags: u32) {
        // It fails only if the caller has been killed.
        let _ = self.seccomp_listener.answer(libc::seccomp_notif_resp {
            id: self.notification.id,
            val: value.into(),
            error,
            flags,
        });
    }
}
