//! Where the daemon listens: a TCP port or a Unix socket.

use std::fs::{self, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use config::{OwnListener, Places};
use policy::UserError;

/// The kernel cuts it to its own limit.
const BACKLOG: u32 = 65_535;

#[derive(Clone, Debug, derive_more::Display)]
pub enum Address {
    Tcp(SocketAddr),
    #[display("unix:{}", _0.display())]
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) =
            text.strip_prefix("unix:").or(text.contains('/').then_some(text)).filter(|path| !path.contains("://"))
        {
            return Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let on_loopback = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
        let address = on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address
            .map(Self::Tcp)
            .map_err(|_| "write a port, an address such as 0.0.0.0:3128, or unix:/run/doorward/http.sock")
    }
}

impl Address {
    /// Whether other machines can reach it.
    pub fn is_exposed(&self) -> bool {
        matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }

    /// Call it within a runtime.
    pub(crate) fn bind(&self, flag: &str, places: &Places) -> Result<Bound, UserError> {
        let bound = match self {
            Self::Tcp(address) => bind_tcp(*address, places),
            Self::Unix(path) => bind_unix(path),
        };
        bound.map_err(|error| {
            UserError::new(format!("cannot listen on {self}: {error}"), format!("give `{flag}` another address"))
        })
    }
}

pub(crate) struct Bound {
    /// With the port that was chosen for 0.
    pub address: Address,
    pub socket: Socket,
    pub claim: Claim,
}

pub(crate) enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// Keeps runs from the port, or removes the socket's file when it is dropped.
pub(crate) enum Claim {
    Port { _forbidden: OwnListener },
    File(PathBuf),
}

fn bind_tcp(wanted: SocketAddr, places: &Places) -> io::Result<Bound> {
    let socket = if wanted.is_ipv6() { tokio::net::TcpSocket::new_v6() } else { tokio::net::TcpSocket::new_v4() }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(wanted)?;
    let (address, listener) = (socket.local_addr()?, socket.listen(BACKLOG)?.into_std()?);
    // Clients speak first and are answered at once, so the answer can carry the acknowledgement.
    sandbox::delay_acknowledgements(&listener);
    let claim = Claim::Port { _forbidden: OwnListener::register(&places.state, address.port())? };
    Ok(Bound { address: Address::Tcp(address), socket: Socket::Tcp(listener), claim })
}

fn bind_unix(path: &Path) -> io::Result<Bound> {
    let is_socket = path.symlink_metadata().is_ok_and(|there| there.file_type().is_socket());
    let connected = || sandbox::by_short_path(path, |path| UnixStream::connect(path));
    if is_socket && connected().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let listener = sandbox::by_short_path(path, |path| UnixListener::bind(path))?;
    let claim = Claim::File(path.into());
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    listener.set_nonblocking(true)?;
    Ok(Bound { address: Address::Unix(path.into()), socket: Socket::Unix(listener), claim })
}

impl Socket {
    /// For the current runtime.
    pub(crate) fn listener(&self) -> io::Result<proxy::Listener> {
        Ok(match self {
            Self::Tcp(listener) => proxy::Listener::Tcp(tokio::net::TcpListener::from_std(listener.try_clone()?)?),
            Self::Unix(listener) => proxy::Listener::Unix(tokio::net::UnixListener::from_std(listener.try_clone()?)?),
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Self::File(path) = self {
            // One that is left behind is replaced at the next start.
            let _ = fs::remove_file(path);
        }
    }
}
