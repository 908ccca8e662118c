//! The netns rung, as the supervisor sees it: user, network, mount, IPC and PID namespaces whose
//! only way out is a listener that the supervisor accepts on.

mod channel;
mod child;
mod diagnose;
mod init;
mod mounts;
mod netlink;
mod network;
mod upkeep;

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use channel::{Channel, Order, Report, Stage, Wish};
pub use child::{Line, is_confined_peer, serve_each, stop_serving};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, openat, renameat};
use rustix::process::{self, Pid};
use serde::{Deserialize, Serialize};

use crate::job::{self, Job};
use crate::{Error, Exit, Kernel, Launch, sys};

/// A run's namespaces. Dropping it ends everything in them.
pub struct Sandbox {
    /// `None` for a child run's, which ends when `orders` closes.
    init: Option<Pid>,
    orders: Channel,
    wishes: Option<Channel>,
    job: Job,
}

/// Sockets in the run's network, for the supervisor to serve.
pub struct Listeners {
    pub stub_datagrams: UdpSocket,
    pub stub_streams: TcpListener,
    /// A connection's local address is the one that the client asked for.
    pub doors: Vec<TcpListener>,
}

/// The supervisor's reach into a run.
#[derive(Debug)]
pub struct Inside {
    files: OwnedFd,
    wishes: Mutex<Channel>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A protected path was replaced or made, and lay open for at most `gap`.
    ProtectedAgain {
        #[serde(with = "crate::plan::any_path")]
        path: PathBuf,
        gap: Duration,
    },
}

impl Sandbox {
    pub const RUNG: &str = "netns";
    pub const RESOLVER: Ipv4Addr = network::STUB;

    /// Forks the run's process 1, which sets up while the caller prepares. Call it before any
    /// thread starts, and before any secret is read or key made.
    pub fn open(kernel: Kernel) -> Result<Self, Error> {
        use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER};
        let job = Job::new()?;
        let ((orders, their_orders), (wishes, their_wishes)) = (Channel::pair()?, Channel::pair()?);
        let machine_sockets = upkeep::MachineSockets::open().ok();
        let identity = (process::geteuid(), process::getegid());
        match sys::fork_into(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWPID) {
            Ok(Some(init)) => Ok(Self { init: Some(init), orders, wishes: Some(wishes), job }),
            Ok(None) => {
                drop((orders, wishes));
                Job::passed_on().apply(libc::SIG_BLOCK);
                init::Init {
                    orders: their_orders,
                    wishes: their_wishes,
                    job,
                    kernel,
                    machine_sockets,
                    identity: Some(identity),
                    input: None,
                    command_is_stopped: false,
                }
                .live()
            }
            Err(error) => Err(diagnose::explain(Stage::Namespaces, &error.to_string())),
        }
    }

    /// Waits until the run's network stands. From here on, signals wait to be passed to the command,
    /// so call it before starting any thread that will last.
    pub fn take_listeners(&mut self) -> Result<(Listeners, Inside), Error> {
        Job::passed_on().apply(libc::SIG_BLOCK);
        let (Report::Opened, descriptors) = self.report()? else { return Err(out_of_turn()) };
        let mut descriptors = descriptors.into_iter();
        let mut next = || descriptors.next().ok_or_else(|| Error::Failed("too many open files".into()));
        let inside = Inside { files: next()?, wishes: Mutex::new(self.wishes.take().ok_or_else(out_of_turn)?) };
        let (stub_datagrams, stub_streams) = (UdpSocket::from(next()?), next()?.into());
        stub_datagrams.set_nonblocking(true)?;
        let doors = std::iter::once(next()?).chain(descriptors).map(Into::into).collect();
        Ok((Listeners { stub_datagrams, stub_streams, doors }, inside))
    }

    /// Builds the walls and starts the command within them.
    pub fn start(&self, launch: Launch) -> Result<(), Error> {
        // If process 1 is gone, its last report says why.
        let _ = self.orders.send(&Order::Start(launch), &[]);
        let outcome = match self.report() {
            Ok((Report::Started, _)) => return Ok(()),
            Ok((Report::ExecFailed(errno), _)) => Error::Exec(io::Error::from_raw_os_error(errno)),
            Ok(_) => out_of_turn(),
            Err(error) => error,
        };
        self.job.reclaim_terminal(self.job.began_in_foreground);
        Err(outcome)
    }

    /// Passes signals and stops along until the command and all its descendants have ended.
    /// Standard input and output are the command's alone from here on.
    pub fn wait(&self, mut on_notice: impl FnMut(Notice)) -> Result<Exit, Error> {
        job::release_streams(false)?;
        let signals = Job::passed_on().reader()?;
        let mut lent_terminal = self.job.began_in_foreground;
        let mut resume = || {
            lent_terminal = self.job.is_foreground();
            self.order(&Order::Continue { foreground: lent_terminal });
        };
        // A stop that the supervisor is about to share, so that the shell notices it.
        let mut stopping = None;
        let exit = loop {
            if stopping.is_none() && !first_is_ready(&self.orders, &signals)? {
                match signals.next().filter(|received| received.sender != std::process::id()) {
                    Some(received) if received.signal == libc::SIGCONT => resume(),
                    Some(received) => self.order(&Order::Signal { signal: received.signal, whole_group: false }),
                    None => {}
                }
                continue;
            }
            match self.report().map(|(report, _)| report) {
                Ok(Report::Exited(exit)) => break Ok(exit),
                Ok(Report::Notice(notice)) => on_notice(notice),
                Ok(Report::Stopped(signal)) if stopping.is_none() && self.job.shows_stop(signal) => {
                    if sys::take_pending(libc::SIGCONT) || self.job.lacks_only_the_terminal(signal) {
                        resume();
                        continue;
                    }
                    // The shell may continue the job at any moment. If it does so before this signal
                    // is pending, the command shows that; if after, the kernel withdraws the signal.
                    if signal != libc::SIGSTOP {
                        sys::raise(signal);
                    }
                    stopping = Some(signal);
                    self.order(&Order::AskIfStopped);
                }
                Ok(Report::IsStopped(stopped)) => {
                    match stopping.take() {
                        Some(libc::SIGSTOP) if stopped => sys::raise(libc::SIGSTOP),
                        Some(signal) if stopped => sys::suffer_if_pending(signal),
                        other => while other.is_some_and(sys::take_pending) {},
                    }
                    sys::take_pending(libc::SIGCONT);
                    resume();
                }
                Ok(_) => {}
                Err(error) => break Err(error),
            }
        };
        self.job.reclaim_terminal(lent_terminal);
        exit
    }

    fn order(&self, order: &Order) {
        // If process 1 is gone, the next report says so.
        let _ = self.orders.send(order, &[]);
    }

    fn report(&self) -> Result<(Report, Vec<OwnedFd>), Error> {
        match self.orders.receive() {
            Ok((Report::Failed(stage, error), _)) => Err(diagnose::explain(stage, &error)),
            Ok(report) => Ok(report),
            Err(_) => Err(Error::Failed("the run's process 1 was killed".into())),
        }
    }
}

/// Waits until one of the two can be read.
fn first_is_ready(first: &impl AsFd, second: &impl AsFd) -> io::Result<bool> {
    let mut waiting = [PollFd::new(first, PollFlags::IN), PollFd::new(second, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
    Ok(!waiting[0].revents().is_empty())
}

fn out_of_turn() -> Error {
    Error::Failed("the run's process 1 spoke out of turn".into())
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // It is our child and not yet reaped, so the id is still its own.
        let _ = self.init.map(|init| sys::kill(init.as_raw_pid(), libc::SIGKILL));
    }
}

impl Inside {
    /// Puts a file in [`INSIDE`](crate::INSIDE). A reader sees the old content or the new, whole.
    pub fn write(&self, name: &str, parts: &[&[u8]]) -> io::Result<()> {
        let draft = format!(".{name}.new");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        let is_script = parts.first().is_some_and(|start| start.starts_with(b"#!"));
        let mode = Mode::from_raw_mode(if is_script { 0o755 } else { 0o644 });
        let mut file = File::from(openat(self.files.as_fd(), &draft, flags, mode)?);
        parts.iter().try_for_each(|part| file.write_all(part))?;
        Ok(renameat(&self.files, &draft, &self.files, name)?)
    }

    /// Listens on the run's loopback. The listener does not block.
    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.socket(&Wish::Listen(address)).map(Into::into)
    }

    /// Begins to connect to the run's loopback. The stream does not block.
    pub fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        self.socket(&Wish::Connect(address)).map(Into::into)
    }

    fn socket(&self, wish: &Wish) -> io::Result<OwnedFd> {
        self.wish(wish, &[])?.pop().ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }

    fn wish(&self, wish: &Wish, descriptors: &[std::os::fd::BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let wishes = self.wishes.lock().unwrap_or_else(PoisonError::into_inner);
        wishes.send(wish, descriptors)?;
        let (answer, socket): (Result<(), i32>, _) = wishes.receive()?;
        answer.map(|()| socket).map_err(io::Error::from_raw_os_error)
    }
}
