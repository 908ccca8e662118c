//! The supervisor's access to a live run: its own folder, its localhost, and stopping it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Mutex;

use rustix::fs::{AtFlags, Mode, OFlags, RawMode, openat, renameat, unlinkat};

use crate::channel::{Channel, KeeperRequest};
use crate::system::Network;
use crate::{RunLayout, RunListener, StopMethod, lock};

#[derive(Debug)]
pub struct SandboxHandle {
    files: OwnedFd,
    pub(super) layout: RunLayout,
    requests: Mutex<Channel>,
    pub(super) network: Network,
    /// Opened when it is first needed.
    #[cfg(target_os = "linux")]
    socket_table: Mutex<Option<crate::system::SocketTable>>,
}

impl SandboxHandle {
    pub(super) fn new(files: OwnedFd, layout: RunLayout, requests: Channel, network: Network) -> Self {
        Self {
            files,
            layout,
            requests: requests.into(),
            network,
            #[cfg(target_os = "linux")]
            socket_table: Mutex::default(),
        }
    }

    pub fn layout(&self) -> &RunLayout {
        &self.layout
    }

    /// Puts a file in the run's own folder. A reader sees the old content or the new, whole.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = format!(".{name}.new");
        self.create_with(&draft, if content.starts_with(b"#!") { 0o755 } else { 0o644 })?.write_all(content)?;
        Ok(renameat(&self.files, &draft, &self.files, name)?)
    }

    /// An empty file there, to be filled before the command starts.
    pub fn create(&self, name: &str) -> io::Result<File> {
        self.create_with(name, 0o644)
    }

    fn create_with(&self, name: &str, mode: RawMode) -> io::Result<File> {
        // Only a new file: without mounts, a run that is granted /tmp could leave a link here.
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || openat(&self.files, name, flags, Mode::from_raw_mode(mode));
        Ok(create().or_else(|_| unlinkat(&self.files, name, AtFlags::empty()).and_then(|()| create()))?.into())
    }

    /// Gives a child the same files.
    pub fn copy_files_to(&self, child: &Self) -> io::Result<()> {
        for entry in std::fs::read_dir(self.own_path())?.flatten() {
            let name = entry.file_name();
            if entry.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) && !name.as_bytes().ends_with(b".new") {
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let mut content = Vec::new();
                File::from(openat(&self.files, &name, flags, Mode::empty())?)
                    .take(1 << 26)
                    .read_to_end(&mut content)?;
                child.write(&name.to_string_lossy(), &content)?;
            }
        }
        Ok(())
    }

    pub fn listen_for_the_run(&self) -> io::Result<UnixListener> {
        UnixListener::bind(self.own_path().join(crate::plan::SOCKET))
    }

    /// The run's own folder, as the supervisor finds it.
    fn own_path(&self) -> PathBuf {
        match cfg!(target_os = "linux") {
            true => format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.files)).into(),
            false => self.layout.folder.clone(),
        }
    }

    /// Whether the machine's other programs can reach what `listen` returns.
    pub fn shares_localhost(&self) -> bool {
        matches!(self.network, Network::Shared)
    }

    /// Listens on the run's loopback.
    pub fn listen(&self, address: SocketAddr) -> io::Result<RunListener> {
        match &self.network {
            #[cfg(target_os = "linux")]
            Network::Own => RunListener::plain(self.socket(&KeeperRequest::Listen(address))?),
            #[cfg(target_os = "linux")]
            Network::Brokered(address_map) => address_map.listen(address),
            Network::Shared => RunListener::plain(TcpListener::bind(address)?),
        }
    }

    /// Begins to connect to the run's loopback. The stream does not block.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "no rung there has a localhost of its own"))]
    pub fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        match &self.network {
            #[cfg(target_os = "linux")]
            Network::Own => self.socket(&KeeperRequest::Connect(address)).map(Into::into),
            #[cfg(target_os = "linux")]
            Network::Brokered(address_map) => address_map.connect(address).map(Into::into),
            Network::Shared => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// The process at the `client`'s end of a connection, if it still has that open. `likely` ones are tried first.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "no rung there sees programs"))]
    pub fn client_process(&self, client: SocketAddr, server: SocketAddr, likely: &[i32]) -> Option<i32> {
        #[cfg(target_os = "linux")]
        {
            let mut table = lock(&self.socket_table);
            if table.is_none() {
                let own = matches!(self.network, Network::Own).then(|| self.socket(&KeeperRequest::SocketTable));
                *table = own.transpose().and_then(crate::system::SocketTable::open).ok();
            }
            table.as_ref()?.client_process(client, server, likely)
        }
        #[cfg(not(target_os = "linux"))]
        None
    }

    /// Returns once that is done. Returns false if the command was not running.
    pub fn stop(&self, how: StopMethod) -> io::Result<bool> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match self.request(&KeeperRequest::Stop(how), &[]) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(false),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(false),
            done => done.map(|_| true),
        }
    }

    /// Whether the supervisor, which makes the run's sockets on the seccomp rung, had to refuse one for want of room.
    pub fn ran_out_of_descriptors(&self) -> bool {
        match &self.network {
            #[cfg(target_os = "linux")]
            Network::Brokered(address_map) => address_map.ran_out.load(std::sync::atomic::Ordering::Relaxed),
            _ => false,
        }
    }

    /// Whether the run was refused the use of a datagram socket, and has made no connection since.
    pub fn wanted_datagrams(&self) -> bool {
        match &self.network {
            #[cfg(target_os = "linux")]
            Network::Brokered(address_map) => address_map.wanted_datagrams.load(std::sync::atomic::Ordering::Relaxed),
            _ => false,
        }
    }

    #[cfg(target_os = "linux")]
    fn socket(&self, request: &KeeperRequest) -> io::Result<OwnedFd> {
        self.request(request, &[])?.pop().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }

    pub(super) fn request(&self, request: &KeeperRequest, descriptors: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let requests = lock(&self.requests);
        requests.send(request, descriptors)?;
        let (answer, socket): (Result<(), i32>, _) = requests.receive()?;
        answer.map(|()| socket).map_err(io::Error::from_raw_os_error)
    }
}
