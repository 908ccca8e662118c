//! Child runs. A confined process cannot build walls, so the run's keeper builds the child's at the
//! supervisor's request, and the `doorward run` inside only lends its streams and passes signals on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::stdio;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::SandboxHandle;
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

    /// With `streams`, the other end gets this process's standard streams too.
    pub fn send(&self, message: &impl Serialize, streams: bool) -> io::Result<()> {
        self.0.send(message, &[stdio::stdin(), stdio::stdout(), stdio::stderr()][..if streams { 3 } else { 0 }])
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        self.0.receive()
    }

    /// Sends `request` with the standard streams, and passes signals on until the answer comes.
    pub fn follow<T: DeserializeOwned>(&self, request: &impl Serialize) -> io::Result<T> {
        Job::forwarded_signals().apply(libc::SIG_BLOCK);
        let signals = Job::forwarded_signals().reader()?;
        self.send(request, true)?;
        job::release_streams(false)?;
        sys::release_program_pages();
        while !first_is_ready(&self.0, &signals)? {
            let Some(received) = signals.next() else { continue };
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
        let ((control, their_control), (requests, their_requests)) = (Channel::pair()?, Channel::pair()?);
        let [input, output, error] = streams else {
            return Err(Error::Failed("a child run needs three standard streams".into()));
        };
        self.request(
            &KeeperRequest::Child,
            &[their_control.as_fd(), their_requests.as_fd(), input.as_fd(), output.as_fd(), error.as_fd()],
        )?;
        let mut sandbox = Sandbox::new(None, control, requests, Job::detached(), self.layout.rung);
        // Until here the keeper's death could not be noticed.
        drop((their_control, their_requests));
        sandbox.await_layout().map(|()| sandbox)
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
                KeeperEvent::Notice(notice) => on_notice(notice),
                _ => {}
            }
        }
    }
}
