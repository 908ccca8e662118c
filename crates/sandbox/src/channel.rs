//! Messages, with descriptors, between the supervisor and the run's keeper.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Exit, Launch, MountPlan, RunLayout};

/// From the supervisor's main thread, which drives the command.
#[derive(Serialize, Deserialize)]
pub(crate) enum ControlMessage {
    /// Not answered: `Start` is, with any failure of this.
    Build(MountPlan),
    Start(Launch),
    Signal {
        signal: i32,
        whole_group: bool,
    },
    Continue {
        foreground: bool,
    },
    AskIfStopped,
}

/// From the keeper, on the same channel.
#[derive(Serialize, Deserialize)]
pub(crate) enum KeeperEvent {
    /// With the folder for the run's files, and any sockets that the rung has made.
    Opened(RunLayout),
    /// From the command's own process, with the descriptor on which seccomp reports its calls, and then any
    /// Landlock rulesets that the supervisor needs.
    SeccompInstalled {
        /// The file that it will start, if its memory is hidden.
        program: Option<std::ffi::OsString>,
    },
    ProgramsUnavailable(String),
    /// It comes before `Exited`.
    Used(crate::Used),
    Started,
    Unavailable {
        cause: String,
        hint: String,
    },
    Failed(String),
    ExecFailed(i32),
    Stopped(i32),
    IsStopped(bool),
    Notice(Notice),
    /// It comes before `Exited`, unless it would be empty.
    Report(ExitReport),
    /// The command has ended, and so has every other process of the run.
    Exited(Exit),
}

impl From<Error> for KeeperEvent {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable { cause, hint } => Self::Unavailable { cause, hint },
            Error::Failed(why) => Self::Failed(why),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// From any of the supervisor's threads, on a channel of its own. The answer is `Result<(), errno>`, with the socket
/// if one was asked for.
#[derive(Serialize, Deserialize)]
pub(crate) enum KeeperRequest {
    Listen(SocketAddr),
    Connect(SocketAddr),
    /// A socket on which to ask about the others.
    SocketTable,
    /// With the child's ends of its two channels, and its three standard streams.
    Child,
    /// The same, for one more command within this run's own walls.
    Exec,
    Stop(StopMethod),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum StopMethod {
    /// With SIGTERM.
    Ask,
    Freeze,
    Kill,
}

/// What the person may want to know about a run whose command has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExitReport {
    /// The command lines of the processes that were still running, and so were killed.
    pub killed: Vec<String>,
    /// The ports of the run's localhost to which it tried to connect while nothing listened there.
    pub refused_ports: BTreeSet<u16>,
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

#[cfg(target_os = "linux")]
const RECEIVING: net::RecvFlags = net::RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVING: net::RecvFlags = net::RecvFlags::empty();
pub(crate) const MAX_DESCRIPTORS: usize = 8;
/// A run can send messages too.
const MAX_MESSAGE: u32 = 8 << 20;

#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    pub(crate) fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let framed = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut room);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let sent = net::sendmsg(&self.0, &[IoSlice::new(&framed)], &mut control, net::SendFlags::empty())?;
        (&self.0).write_all(&framed[sent..])
    }

    /// Fails with `UnexpectedEof` once the other side is gone.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let got = rustix::io::retry_on_intr(|| {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, RECEIVING)
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        // Those that did not fit under the limit are lost, and a part must not pass for the whole.
        if got.flags.contains(net::ReturnFlags::CTRUNC) {
            descriptors.clear();
        }
        #[cfg(not(target_os = "linux"))]
        for descriptor in &descriptors {
            rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC)?;
        }
        (&self.0).read_exact(&mut length[got.bytes..])?;
        let length = Some(u32::from_le_bytes(length)).filter(|length| *length <= MAX_MESSAGE);
        let mut body = vec![0; length.ok_or_else(|| io::Error::other("the message is longer than 8 MiB"))? as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
