//! The rung that macOS has. It is experimental: it compiles, and has never been run.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::{Pid, Signal, getppid, kill_process, kill_process_group};
use rustix::stdio;

use crate::backend::{Backend, must_fail};
use crate::channel::Channel;
use crate::error::Context;
use crate::folders::Folders;
use crate::programs::Launched;
use crate::seatbelt_profile::FileRules;
use crate::{Error, Kernel, Launch, Listeners, MountPlan, Process, ProgramObserver, RunLayout, Rung, sys};

/// Whose the run's localhost is. Here it is always the machine's.
#[derive(Clone, Debug)]
pub(crate) enum Network {
    Shared,
}

impl Network {
    pub(crate) fn refused_ports(&self) -> Vec<u16> {
        Vec::new()
    }
}

/// Nothing here hands orphans to the keeper, so it knows of none.
pub(crate) fn running_descendants() -> Vec<String> {
    Vec::new()
}

impl Process {
    /// No rung here sees programs, so none is looked up.
    pub fn with_thread(_: i32) -> Option<Self> {
        None
    }
}

/// They are not listed here.
pub fn local_servers() -> Vec<u16> {
    Vec::new()
}

struct SeatbeltBackend {
    /// With [`Rung::None`] it applies no profile.
    rung: Rung,
    folders: Folders,
    /// A child's keeper is forked with its parent's, and has those until `build`.
    files: Option<FileRules>,
    /// A server outside the walls, which the self-test must fail to reach.
    outside_server: Option<TcpListener>,
}

pub(crate) fn backend(rung: Rung, _: Kernel) -> Result<Box<dyn Backend>, Error> {
    match rung {
        Rung::Netns | Rung::Seccomp => Err(Error::unavailable("it needs Linux, and this is macOS", "use another rung")),
        Rung::Seatbelt | Rung::None => {
            Ok(Box::new(SeatbeltBackend { rung, folders: Folders::default(), files: None, outside_server: None }))
        }
    }
}

pub(crate) fn network(_: Rung, _: Vec<OwnedFd>) -> io::Result<(Network, Option<Listeners>)> {
    Ok((Network::Shared, None))
}

pub(crate) fn start_broker(
    _: &Network,
    _: Vec<OwnedFd>,
    _: &[PathBuf],
    _: (Option<Arc<dyn ProgramObserver>>, Option<Launched>),
) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A run's profile keeps it from every socket that it was not granted.
pub fn is_confined_peer(_: &UnixStream) -> bool {
    false
}

impl SeatbeltBackend {
    /// With a control, so that a profile that lets nothing at all through is found too.
    #[expect(clippy::disallowed_methods, reason = "this is the command's process, trying its own wall on the loopback")]
    fn self_test(&self, launch: &Launch) -> io::Result<()> {
        must_fail("a read-only folder can be written", File::create(self.folders.layout.folder.join("check")))?;
        let outside_server = self.outside_server.as_ref().ok_or(io::ErrorKind::NotFound)?.local_addr()?;
        must_fail("the machine's own servers can be reached", TcpStream::connect(outside_server))?;
        // The keeper has the supervisor's environment, with the real credentials.
        let keeper = getppid().ok_or(io::ErrorKind::NotFound)?;
        must_fail("another process's environment can be read", sys::arguments_and_environment(keeper))?;
        let reach =
            |port: &u16| TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).map(drop).context("reaching the door");
        launch.door_ports.iter().try_for_each(reach)
    }
}

impl Backend for SeatbeltBackend {
    fn fork(&mut self) -> Result<Option<Pid>, Error> {
        Ok(sys::fork()?)
    }

    fn open(&mut self) -> Result<(RunLayout, Vec<OwnedFd>), Error> {
        Ok(self.folders.make(self.rung)?)
    }

    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<()> {
        let home = std::env::home_dir().filter(|home| home.parent().is_some()).and_then(|it| it.canonicalize().ok());
        self.files = Some(FileRules::new(mount_plan, &self.folders.layout, home.as_deref(), self.files.as_ref()));
        self.outside_server = Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        Ok(())
    }

    fn enter(&self, _: &MountPlan, launch: &Launch, _: bool, _: &Channel) -> io::Result<()> {
        if self.rung == Rung::None {
            return Ok(());
        }
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
        let terminal = streams.into_iter().find_map(|stream| rustix::termios::ttyname(stream, Vec::new()).ok());
        let terminal = terminal.as_ref().map(|name| Path::new(OsStr::from_bytes(name.as_bytes())));
        let profile = self.files.as_ref().ok_or(io::ErrorKind::NotFound)?.profile(&launch.door_ports, terminal)?;
        sys::enter_seatbelt(&profile).context("applying the profile")?;
        self.self_test(launch)
    }

    fn freeze(&self, command: Pid) -> io::Result<()> {
        Ok(kill_process_group(command, Signal::STOP).or_else(|_| kill_process(command, Signal::STOP))?)
    }

    fn close(&mut self, command: Option<Pid>) {
        // Nothing here hands orphans to the keeper, so only the command's group can be found.
        command
            .map(|command| kill_process_group(command, Signal::KILL).or_else(|_| kill_process(command, Signal::KILL)));
        self.folders.remove();
    }
}
