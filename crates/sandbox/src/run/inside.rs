//! The supervisor's reach into a run: its own folder, and its localhost.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::fs::{AtFlags, Mode, OFlags, RawMode, openat, renameat, unlinkat};

use super::channel::{Channel, Wish};
use crate::sockets::own_address;
use crate::{RunLayout, lock};

/// The stub resolver's address in a run.
pub const STUB: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);

/// What the transparent door and its resolver serve.
pub struct Listeners {
    pub stub_datagrams: Option<UdpSocket>,
    pub stub_streams: RunListener,
    pub doors: Vec<RunListener>,
}

/// A listener for the run. It does not block.
pub struct RunListener {
    pub listener: TcpListener,
    /// Where the run finds it.
    pub address: SocketAddr,
    pub original_destination: OriginalDestination,
}

/// Knows where a gate's clients meant to go.
#[derive(Clone, Debug, Default)]
pub struct OriginalDestination(pub(crate) Option<Arc<Arrivals>>);

/// Where the supervisor connects the run's sockets itself: each client's address, and its destination.
#[derive(Debug, Default)]
pub(crate) struct Arrivals(Mutex<Expected>);

#[derive(Debug, Default)]
struct Expected {
    by_client: HashMap<SocketAddr, SocketAddr>,
    /// A socket that gets its address by connecting, which the gate may hear of first.
    on_its_way: Option<(Arc<OwnedFd>, SocketAddr)>,
}

impl Expected {
    fn address_on_its_way(&self) -> Option<SocketAddr> {
        own_address(&self.on_its_way.as_ref()?.0).ok()
    }
}

impl Arrivals {
    /// No lock is held while `connect` runs: the run can make it block, and the door must not wait.
    #[cfg(target_os = "linux")]
    pub(crate) fn expect(&self, socket: Arc<OwnedFd>, wanted: SocketAddr, connect: impl FnOnce() -> bool) {
        lock(&self.0).on_its_way = Some((socket, wanted));
        let begun = connect();
        let mut expected = lock(&self.0);
        if let Some(client) = expected.address_on_its_way().filter(|_| begun) {
            expected.by_client.insert(client, wanted);
        }
        expected.on_its_way = None;
    }

    fn take(&self, client: SocketAddr) -> Option<SocketAddr> {
        let mut expected = lock(&self.0);
        let known = expected.by_client.remove(&client);
        match expected.address_on_its_way() == Some(client) {
            true => expected.on_its_way.take().map(|(_, wanted)| wanted),
            false => known,
        }
    }
}

impl OriginalDestination {
    /// `None` for a client that is not the run's. `local` gives the accepted connection's own address.
    pub fn destination(&self, peer: SocketAddr, local: impl FnOnce() -> io::Result<SocketAddr>) -> Option<SocketAddr> {
        match &self.0 {
            Some(arrivals) => arrivals.take(peer),
            None => local().ok(),
        }
    }
}

impl RunListener {
    /// For a listener in a network that tells the truth about addresses.
    pub fn plain(listener: impl Into<TcpListener>) -> io::Result<Self> {
        let listener = listener.into();
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, original_destination: OriginalDestination::default() })
    }
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum StopMethod {
    /// With SIGTERM.
    Ask,
    Freeze,
    Kill,
}

/// Whose the run's localhost is.
#[derive(Clone, Debug)]
pub(crate) enum Network {
    /// A namespace that the keeper is in.
    #[cfg(target_os = "linux")]
    Own,
    #[cfg(target_os = "linux")]
    Brokered(Arc<crate::linux::AddressMap>),
    /// The machine's.
    Shared,
}

#[derive(Debug)]
pub struct SandboxHandle {
    files: OwnedFd,
    pub(super) layout: RunLayout,
    wishes: Mutex<Channel>,
    network: Network,
}

impl SandboxHandle {
    pub(super) fn new(files: OwnedFd, layout: RunLayout, wishes: Channel, network: Network) -> Self {
        Self { files, layout, wishes: wishes.into(), network }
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
            Network::Own => RunListener::plain(self.socket(&Wish::Listen(address))?),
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
            Network::Own => self.socket(&Wish::Connect(address)).map(Into::into),
            #[cfg(target_os = "linux")]
            Network::Brokered(address_map) => address_map.visit(address).map(Into::into),
            Network::Shared => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Returns once that is done. Returns false if the command was not running.
    pub fn stop(&self, how: StopMethod) -> io::Result<bool> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match self.wish(&Wish::Stop(how), &[]) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(false),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(false),
            done => done.map(|_| true),
        }
    }

    /// Whether the run was refused a datagram socket, and has made no connection since.
    pub fn wanted_datagrams(&self) -> bool {
        match &self.network {
            #[cfg(target_os = "linux")]
            Network::Brokered(address_map) => address_map.wanted_datagrams.load(std::sync::atomic::Ordering::Relaxed),
            _ => false,
        }
    }

    #[cfg(target_os = "linux")]
    fn socket(&self, wish: &Wish) -> io::Result<OwnedFd> {
        self.wish(wish, &[])?.pop().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }

    pub(super) fn wish(&self, wish: &Wish, descriptors: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let wishes = lock(&self.wishes);
        wishes.send(wish, descriptors)?;
        let (answer, socket): (Result<(), i32>, _) = wishes.receive()?;
        answer.map(|()| socket).map_err(io::Error::from_raw_os_error)
    }
}
