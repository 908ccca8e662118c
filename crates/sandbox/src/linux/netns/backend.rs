//! What the keeper does on the netns rung.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitiesSecureBits as Bits};

use super::diagnose::{self, Stage};
use super::input::ReadOnlyInput;
use super::mount_watcher::{MachineSockets, MountWatcher};
use super::mounts::{self, Filesystems};
use super::network;
use crate::backend::{Backend, must_fail};
use crate::channel::{Channel, KeeperEvent, KeeperRequest};
use crate::error::Context;
use crate::linux::netlink::Netlink;
use crate::linux::restrict::{self, ProgramListener};
use crate::linux::{programs, sock_diag, tcp};
use crate::plan::RUN_FOLDER;
use crate::{Error, Kernel, Launch, Listeners, MountPlan, Notice, RunLayout, RunListener, sys};

pub(crate) struct NetnsBackend {
    kernel: Kernel,
    machine_sockets: Option<MachineSockets>,
    /// The user and group outside, until they are mapped. A child run has its parent's map.
    identity: Option<(u32, u32)>,
    opened: Option<Opened>,
    inputs: Vec<ReadOnlyInput>,
    mount_watcher: Option<MountWatcher>,
    /// Only in the command's process, until it knows its command.
    program_listener: Cell<Option<ProgramListener>>,
}

struct Opened {
    filesystems: Filesystems,
    rules: Netlink,
}

impl NetnsBackend {
    pub(crate) fn new(kernel: Kernel) -> Self {
        let identity = Some((process::geteuid().as_raw(), process::getegid().as_raw()));
        Self {
            kernel,
            machine_sockets: MachineSockets::open().ok(),
            identity,
            opened: None,
            inputs: Vec::new(),
            mount_watcher: None,
            program_listener: Cell::default(),
        }
    }

    fn map_user(&mut self) -> io::Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let Some((uid, gid)) = self.identity.take() else { return Ok(()) };
        fs::write("/proc/self/setgroups", "deny").context("mapping the user")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).context("mapping the user")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).context("mapping the group")?;
        // Without these bits, root would get every capability back at the command's `exec`.
        thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED).context("locking capabilities")?;
        // This process is a copy of the supervisor, with the secrets of its environment.
        Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }
}

impl Backend for NetnsBackend {
    fn fork(&mut self) -> Result<Option<Pid>, Error> {
        let user = if self.identity.is_some() { libc::CLONE_NEWUSER } else { 0 };
        let keeper = sys::fork_into(user | libc::CLONE_NEWPID).map_err(Stage::Namespaces.explain())?;
        keeper.filter(|_| self.identity.is_some()).into_iter().for_each(sys::move_process_to_another_cpu);
        Ok(keeper)
    }

    fn open(&mut self) -> Result<(RunLayout, Vec<OwnedFd>), Error> {
        (self.inputs, self.mount_watcher) = (Vec::new(), None);
        self.map_user().map_err(Stage::Namespaces.explain())?;
        // Not with the fork, for which the supervisor would have to wait.
        diagnose::enter_namespaces()?;
        let families = network::route_everything_to_lo().map_err(Stage::Namespaces.explain())?;
        let filesystems = Filesystems {
            inside: mounts::prepare().map_err(Stage::Mounts.explain())?,
            terminals: mounts::new_terminals().context("making terminals").map_err(Stage::Mounts.explain())?,
            dev: mounts::Dev::new().context("making /dev").map_err(Stage::Mounts.explain())?,
            proc: mounts::new_proc().map_err(Stage::Proc.explain())?,
        };
        let listeners = network::open_listeners(&families).context("opening the door");
        let mut descriptors = listeners.map_err(Stage::Namespaces.explain())?;
        descriptors.insert(0, filesystems.inside.try_clone()?);
        let rules = network::redirect_tcp_to_door(&families).map_err(Stage::Firewall.explain())?;
        self.opened = Some(Opened { filesystems, rules });
        Ok((RunLayout::default(), descriptors))
    }

    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<()> {
        let opened = self.opened.as_ref().ok_or(io::ErrorKind::NotFound)?;
        mounts::build(mount_plan, &opened.filesystems)?;
        let to_mask = match (self.kernel.scopes_sockets(mount_plan.nested_sandboxes), &self.machine_sockets) {
            (true, _) => None,
            (false, Some(sockets)) => Some(sockets.try_clone()?),
            (false, None) => return Err(io::Error::other("/proc/net/unix cannot be read")),
        };
        self.mount_watcher = Some(MountWatcher::new(mount_plan, to_mask)?);
        Ok(())
    }

    fn take_inherited(&mut self, inherited: &[BorrowedFd<'static>]) -> io::Result<()> {
        for &fd in [rustix::stdio::stdin()].iter().chain(inherited) {
            self.inputs.extend(ReadOnlyInput::replace(fd, mounts::open_read_only)?);
        }
        Ok(())
    }

    fn enter_early(&self, mount_plan: &MountPlan, shares_group: bool) -> io::Result<()> {
        self.program_listener.set(restrict::restrict_self(self.kernel, mount_plan, shares_group)?);
        must_fail("a read-only folder can be written", File::create(format!("{RUN_FOLDER}/check")))?;
        // Connecting a datagram socket sends nothing, and shows where the routes lead.
        let probe = UdpSocket::bind("0.0.0.0:0")?;
        probe.connect("192.0.2.1:9")?;
        must_fail("a route leads out", (!probe.local_addr()?.ip().is_loopback()).then_some(()).ok_or(()))
    }

    fn enter(&self, _: &MountPlan, launch: &Launch, _: bool, supervisor: &Channel) -> io::Result<()> {
        match self.program_listener.take() {
            Some(Ok(listener)) => {
                let program = programs::find(launch).map(Into::into);
                supervisor.send(&KeeperEvent::SeccompInstalled { program }, &[listener.0.as_fd()])
            }
            Some(Err(why)) => supervisor.send(&KeeperEvent::ProgramsUnavailable(why.to_string()), &[]),
            None => Ok(()),
        }
    }

    fn freeze(&self, _: Pid) -> io::Result<()> {
        // One call reaches them all, and none can fork meanwhile.
        if process::getpid().is_init() { sys::kill(-1, libc::SIGSTOP) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    fn close(&mut self, _: Option<Pid>) {
        // Ending the rest first spares the supervisor the wait for the namespaces' teardown. Only for a
        // process 1 is "every process" the run's.
        if process::getpid().is_init() {
            let _ = sys::kill(-1, libc::SIGKILL);
            while process::wait(WaitOptions::empty()).is_ok() {}
        }
        self.inputs.iter().for_each(ReadOnlyInput::restore_position);
    }

    fn mount_watcher(&self) -> Option<(&File, Duration)> {
        self.mount_watcher.as_ref().map(|mount_watcher| (&mount_watcher.mount_table, mount_watcher.next_check_in()))
    }

    fn protect_again(&mut self, urgently: bool) -> io::Result<Vec<Notice>> {
        self.mount_watcher
            .as_mut()
            .map_or(Ok(Vec::new()), |mount_watcher| mount_watcher.protect_again(urgently.then(Instant::now)))
    }

    fn refused_ports(&self) -> Vec<u16> {
        self.opened.as_ref().map(|opened| network::refused_ports(&opened.rules)).unwrap_or_default()
    }

    fn socket(&self, request: &KeeperRequest) -> io::Result<OwnedFd> {
        match *request {
            KeeperRequest::Listen(address) => tcp::listen(address, false),
            KeeperRequest::Connect(address) => tcp::connect(address),
            KeeperRequest::SocketTable => sock_diag::open().map(|netlink| netlink.0),
            KeeperRequest::Child | KeeperRequest::Exec | KeeperRequest::Stop(_) => {
                Err(io::ErrorKind::InvalidInput.into())
            }
        }
    }
}

/// In the supervisor, from the sockets that `open` made.
pub(crate) fn listeners(sockets: Vec<OwnedFd>) -> io::Result<Listeners> {
    let mut sockets = sockets.into_iter();
    let mut next = || sockets.next().ok_or_else(|| io::Error::other("too many open files"));
    let (stub_datagrams, stub_streams) = (UdpSocket::from(next()?), RunListener::plain(next()?)?);
    stub_datagrams.set_nonblocking(true)?;
    let doors = std::iter::once(next()?).chain(sockets).map(RunListener::plain).collect::<io::Result<_>>()?;
    Ok(Listeners { stub_datagrams: Some(stub_datagrams), stub_packets: None, stub_streams, doors })
}
