//! The asking side of a live run's control socket. Nothing here blocks, so one deadline bounds any number of runs.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use config::Places;
use record::{FindError, Run, Runs};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use sandbox::by_short_path;

use super::protocol::{LiveStatus, Outcome, Request, Response};
use super::server::{DAEMON_MARK, lock_beside, remove_socket};
use super::supervisor_lock::Supervisor;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// For what loads a policy, which may run a credential's command.
const LOAD_TIMEOUT: Duration = Duration::from_secs(40);
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Peer {
    pub run: String,
    socket: PathBuf,
    record: Run,
    /// The socket is a daemon's own, which answers for `run` wherever that has its chains.
    is_served: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("it has just ended")]
    Ended,
    /// It was not asked.
    #[error("it is suspended\n    hint: `fg` continues it, and `doorward kill` ends it")]
    Suspended,
    #[error("it does not answer, and may do what was asked later\n    hint: it may be suspended or busy")]
    Silent,
    #[error("its control socket cannot be reached: {0}")]
    Unreachable(io::Error),
    /// Its own answer.
    #[error("{0}")]
    Refused(String),
    #[error("it did not answer, so its supervisor was killed, and its record is not sealed")]
    SupervisorKilled,
    #[error("the kill is not confirmed: {0}")]
    KillUnconfirmed(Box<Self>),
}

/// The id of a run that has ended.
pub struct EndedRun(pub String);

impl Peer {
    fn new(state_folder: &Path, run: String) -> Self {
        let (socket, record) = (state_folder.join("live").join(&run), Runs::new(state_folder).run(run.clone()));
        Self { run, socket, record, is_served: false }
    }

    /// The live run that an id, the start of one, a name or `last` means.
    pub fn find(places: &Places, wanted: &str) -> Result<Result<Self, EndedRun>, FindError> {
        let found = places.runs().find(wanted);
        let here = found.as_ref().ok().and_then(|run| Self::of(&places.state, &run.id));
        match here.or_else(|| Some(Self::served(places, wanted)?.0)) {
            Some(peer) => Ok(Ok(peer)),
            None => Ok(Err(EndedRun(found?.id))),
        }
    }

    /// The same among the runs of the daemons here and of their other nodes, with its status on all of them.
    pub fn served(places: &Places, wanted: &str) -> Option<(Self, LiveStatus)> {
        let daemons = Some(Self::daemons(&places.state)).filter(|daemons| !daemons.is_empty())?;
        // The name may have passed to a run that has no chain here.
        let run = match places.runs().find(wanted) {
            Ok(chain) => chain.part_of().map(|id| chain.name().filter(|name| name == wanted).unwrap_or(id))?,
            Err(_) => wanted.into(),
        };
        daemons.into_iter().find_map(|daemon| {
            let peer = Self { run: run.clone(), is_served: true, ..daemon };
            let status = peer.ask(&Request::Status).ok()?.status;
            Some((Self { run: status.own.run.clone(), ..peer }, status))
        })
    }

    /// The daemons that have this state folder.
    pub fn daemons(state_folder: &Path) -> Vec<Self> {
        let names =
            config::files::entries_of(&state_folder.join("live")).filter_map(|it| it.file_name().into_string().ok());
        names.filter_map(|name| Self::of(state_folder, name.strip_prefix('.')?.strip_suffix(DAEMON_MARK)?)).collect()
    }

    /// `None` if the run has ended.
    pub fn of(state_folder: &Path, run: &str) -> Option<Self> {
        let peer = Self::new(state_folder, run.into());
        let is_live = peer.socket.exists() && peer.record.is_live() || !matches!(peer.connect(), Err(PeerError::Ended));
        is_live.then_some(peer)
    }

    /// Asks every live run at once, so that none waits for another.
    pub fn ask_all(state_folder: &Path, ask: &Request) -> Vec<(String, Result<Response, PeerError>)> {
        // A daemon may hold thousands.
        sandbox::raise_descriptor_limit();
        let entries = match fs::read_dir(state_folder.join("live")) {
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return vec![("*".into(), Err(PeerError::Unreachable(error)))];
            }
            entries => entries.into_iter().flatten().flatten(),
        };
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let peers = Vec::from_iter(names.filter(|name| !name.starts_with('.')).map(|run| Self::new(state_folder, run)));
        let (mut calls, mut answers) = (Vec::from_iter(peers.iter().map(Call::to)), Vec::new());
        retry(ANSWER_TIMEOUT, || {
            calls.retain_mut(|call| {
                call.poll(ask).map(|answer| answers.push((call.peer.run.clone(), answer))).is_none()
            });
            calls.is_empty().then_some(())
        });
        answers.extend(calls.iter().map(|call| (call.peer.run.clone(), Err(PeerError::Silent))));
        answers.retain(|(_, answer)| !matches!(answer, Err(PeerError::Ended)));
        answers
    }

    /// A supervisor that is suspended is continued to end its run, and otherwise left alone.
    pub fn ask(&self, ask: &Request) -> Result<Response, PeerError> {
        let loads = matches!(ask, Request::Grant { .. } | Request::Withdraw { .. } | Request::Answer { .. });
        let for_run = self.is_served.then(|| Request::For { run: self.run.clone(), request: ask.clone().into() });
        let ask = for_run.as_ref().unwrap_or(ask);
        let timeout = if loads { LOAD_TIMEOUT } else { ANSWER_TIMEOUT };
        let (mut call, was_suspended) = (Call::to(self), self.supervisor().and_then(|it| it.is_suspended()));
        let status = retry(timeout, || call.poll(ask)).unwrap_or(Err(PeerError::Silent))?;
        // Left alone, it might be suspended again before its grace is over.
        if was_suspended == Some(true) && matches!(ask, Request::Stop { child: None }) {
            self.await_exit();
        }
        Ok(status)
    }

    /// A connection on which its supervisor waits for one more command. It blocks.
    pub fn open_exec(&self) -> Result<UnixStream, PeerError> {
        let mut call = Call::to(self);
        retry(ANSWER_TIMEOUT, || call.poll(&Request::Exec)).unwrap_or(Err(PeerError::Silent))?;
        let stream = call.stream.ok_or(PeerError::Ended)?;
        stream.set_nonblocking(false).map(|()| stream).map_err(PeerError::Unreachable)
    }

    /// Succeeds only if the run says that it is killed, or its supervisor is gone. A supervisor that will not
    /// answer is killed, and its run ends with it. A daemon never is.
    pub fn kill(&self, via: &str) -> Result<(), PeerError> {
        let is_supervised = self.supervisor().is_some();
        match (self.ask(&Request::Kill { child: None, via: via.into() }), self.supervisor()) {
            (Ok(_), _) => {
                // Its processes have ended. Only an export can still take long.
                _ = self.is_served || self.await_exit();
                Ok(())
            }
            (Err(refused @ PeerError::Refused(_)), _) => Err(refused),
            (Err(PeerError::Ended), _) if is_supervised && self.await_exit() => Ok(()),
            (Err(_), Some(supervisor)) if supervisor.kill().is_ok() && self.await_exit() => {
                Err(PeerError::SupervisorKilled)
            }
            (Err(error), _) => Err(PeerError::KillUnconfirmed(error.into())),
        }
    }

    /// Whether the record was closed in time.
    fn await_exit(&self) -> bool {
        let has_exited = || {
            self.supervisor().inspect(Supervisor::wake);
            (!self.record.is_live()).then_some(())
        };
        retry(EXIT_TIMEOUT, has_exited).is_some()
    }

    /// A daemon's run has none of its own.
    fn supervisor(&self) -> Option<Supervisor> {
        Supervisor::find(&lock_beside(&self.socket))
    }

    /// `None` while the socket's queue is full.
    fn connect(&self) -> Result<Option<UnixStream>, PeerError> {
        let connected = by_short_path(&self.socket, |path| {
            let stream = UnixStream::from(rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?);
            rustix::io::fcntl_setfd(&stream, rustix::io::FdFlags::CLOEXEC)?;
            stream.set_nonblocking(true)?;
            rustix::net::connect(&stream, &SocketAddrUnix::new(path)?)?;
            Ok(stream)
        });
        connected.map(Some).or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => Ok(None),
            // That is how macOS says that the queue is full.
            ErrorKind::ConnectionRefused if self.record.is_live() => Ok(None),
            ErrorKind::ConnectionRefused => {
                remove_socket(&self.socket);
                Err(PeerError::Ended)
            }
            ErrorKind::NotFound => Err(PeerError::Ended),
            _ => Err(PeerError::Unreachable(error)),
        })
    }
}

/// One request on its way.
struct Call<'a> {
    peer: &'a Peer,
    stream: Option<UnixStream>,
    received: Vec<u8>,
}

impl<'a> Call<'a> {
    fn to(peer: &'a Peer) -> Self {
        Self { peer, stream: None, received: Vec::new() }
    }

    /// Goes as far as it can without waiting. A run that hangs up without an answer is asked again.
    fn poll(&mut self, ask: &Request) -> Option<Result<Response, PeerError>> {
        let (supervisor, ends_it) =
            (self.peer.supervisor(), matches!(ask.inner(), Request::Kill { .. } | Request::Stop { .. }));
        if self.stream.is_none() {
            if !ends_it && supervisor.as_ref().and_then(Supervisor::is_suspended) == Some(true) {
                return Some(Err(PeerError::Suspended));
            }
            let request = format!("{}\n", serde_json::json!(ask));
            self.received.clear();
            self.stream = match self.peer.connect() {
                Ok(stream) => stream.filter(|mut stream: &UnixStream| stream.write_all(request.as_bytes()).is_ok()),
                Err(error) => return Some(Err(error)),
            };
        }
        // Each time, since a command that reads its terminal suspends the run again.
        match (supervisor, &self.stream) {
            (Some(supervisor), _) if ends_it => supervisor.wake(),
            (None, Some(stream)) if ends_it => drop(sandbox::signal_peer(stream, false)),
            _ => {}
        }
        let read = self.stream.as_ref()?.read_to_end(&mut self.received);
        if self.received.ends_with(b"\n") {
            return Some(match serde_json::from_slice(&self.received) {
                Ok(Outcome::Ok(response)) => Ok(*response),
                Ok(Outcome::Err(why)) => Err(PeerError::Refused(why)),
                Err(error) => Err(PeerError::Unreachable(error.into())),
            });
        }
        self.stream.take_if(|_| !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
        None
    }
}

/// Calls `attempt` until it gives something or `timeout` has passed, less often as time goes by.
fn retry<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        let (waited, outcome) = (began.elapsed(), attempt());
        if outcome.is_some() || waited > timeout {
            return outcome;
        }
        std::thread::sleep((waited / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}
