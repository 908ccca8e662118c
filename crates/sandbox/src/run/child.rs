//! Child runs. A confined process cannot build walls, so the run's keeper builds the child's at the
//! supervisor's request, and the `doorward run` inside only lends its streams and passes signals on. `doorward exec`
//! works the same way from outside, with no new walls.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::stdio;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::SandboxHandle;
use super::relay::{self, TerminalRelay};
use super::sandbox::{Sandbox, first_is_ready};
use crate::channel::{Channel, ControlMessage, KeeperEvent, KeeperRequest};
use crate::job::{self, Job};
use crate::{Error, Exit, Notice, folder_of_this_run, sys};

/// Either end of a connection to the socket in the run's own folder.
pub struct RunSocket(Channel);

impl RunSocket {
    /// `None` outside a run.
    pub fn to_supervisor() -> Option<io::Result<Self>> {
        folder_of_this_run().map(|folder| UnixStream::connect(folder.join(crate::plan::SOCKET)).map(Self::from))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.0.send(message, &[])
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.0.receive()
    }

    /// Sends `request` with the standard streams, and passes signals on until the answer comes.
    pub fn follow<T: DeserializeOwned>(&self, request: &impl Serialize) -> io::Result<T> {
        Job::forwarded_signals().apply(libc::SIG_BLOCK);
        self.0.send(request, &[stdio::stdin(), stdio::stdout(), stdio::stderr()])?;
        self.await_answer(None)
    }

    /// The same from outside the run, which gets stand-ins for the streams that it must not keep.
    pub fn follow_from_outside<T: DeserializeOwned>(&self, request: &impl Serialize) -> io::Result<T> {
        Job::forwarded_signals().apply(libc::SIG_BLOCK);
        let (streams, terminal) = relay::stand_ins()?;
        self.0.send(request, &streams.iter().map(AsFd::as_fd).collect::<Vec<BorrowedFd<'_>>>())?;
        drop(streams);
        self.await_answer(terminal.as_ref())
    }

    fn await_answer<T: DeserializeOwned>(&self, terminal: Option<&TerminalRelay>) -> io::Result<T> {
        let signals = Job::forwarded_signals().reader()?;
        job::release_streams(&[], false)?;
        sys::release_program_pages();
        while !first_is_ready(&self.0, &signals)? {
            let Some(received) = signals.next() else { continue };
            if let (libc::SIGWINCH, Some(terminal)) = (received.signal, terminal) {
                terminal.resize();
                continue;
            }
            let stops = job::STOPS.contains(&received.signal);
            // The child has a session of its own, where only SIGSTOP stops.
            let whole_group = received.from_kernel || stops || received.signal == libc::SIGCONT;
            self.0.send(
                &ControlMessage::Signal { signal: if stops { libc::SIGSTOP } else { received.signal }, whole_group },
                &[],
            )?;
            if stops {
                sys::raise_with_default_action(received.signal);
                self.0.send(&ControlMessage::Continue { foreground: false }, &[])?;
            }
        }
        Ok(self.receive()?.0)
    }
}

impl From<UnixStream> for RunSocket {
    fn from(stream: UnixStream) -> Self {
        Self(stream.into())
    }
}

impl SandboxHandle {
    /// Walls within this run's, for a command with these standard streams.
    pub fn open_child(&self, streams: &[OwnedFd]) -> Result<Sandbox, Error> {
        let mut sandbox = self.fork_keeper(&KeeperRequest::Child, streams)?;
        sandbox.await_layout().map(|()| sandbox)
    }

    /// A place for one more command within this run's own walls. Build it with the run's own plan.
    pub fn open_exec(&self, streams: &[OwnedFd]) -> Result<Sandbox, Error> {
        let mut sandbox = self.fork_keeper(&KeeperRequest::Exec, streams)?;
        (sandbox.layout, sandbox.network) = (self.layout.clone(), self.network.clone());
        Ok(sandbox)
    }

    fn fork_keeper(&self, request: &KeeperRequest, streams: &[OwnedFd]) -> Result<Sandbox, Error> {
        let ((control, their_control), (requests, their_requests)) = (Channel::pair()?, Channel::pair()?);
        let [input, output, error] = streams else {
            return Err(Error::Failed("a command needs three standard streams".into()));
        };
        self.request(
            request,
            &[their_control.as_fd(), their_requests.as_fd(), input.as_fd(), output.as_fd(), error.as_fd()],
        )
        .map_err(|error| if error.kind() == io::ErrorKind::ResourceBusy { Error::Frozen } else { error.into() })?;
        Ok(Sandbox::new(None, control, requests, Job::detached(), self.layout.rung))
    }
}

impl Sandbox {
    /// Waits for a child run, passing on the signals that `caller` sends. It ends with its caller.
    pub fn wait_for(&self, caller: &RunSocket, mut on_notice: impl FnMut(Notice)) -> Result<Exit, Error> {
        loop {
            if !first_is_ready(&self.control, &caller.0)? {
                match caller.receive() {
                    Ok((message @ (ControlMessage::Signal { .. } | ControlMessage::Continue { .. }), _)) => {
                        self.send_control(&message)
                    }
                    _ => return Ok(Exit::Signal(libc::SIGKILL)),
                }
                continue;
            }
            match self.next_event()?.0 {
                KeeperEvent::Exited(exit) => return Ok(exit),
                KeeperEvent::Report(report) => _ = self.report.set(report),
                KeeperEvent::Notice(notice) => on_notice(notice),
                _ => {}
            }
        }
    }
}
