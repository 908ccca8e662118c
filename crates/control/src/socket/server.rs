//! The listening side of a control socket.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox::by_short_path;

use super::protocol::{Outcome, Request, Response};
use super::supervisor_lock::Supervisor;
use crate::ControlError;

/// Dropping it takes the run off the list of live ones.
pub struct ControlSocket {
    socket: PathBuf,
    supervisor: Option<File>,
}

impl ControlSocket {
    /// How long a client may take to ask, and to take its answer.
    pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
    pub const MAX_REQUEST: u64 = 64 * 1024;

    /// For a supervisor, which `doorward kill` may end by a signal.
    pub fn bind(state_folder: &Path, run: &str) -> io::Result<(Self, UnixListener)> {
        let (mut control, listener) = Self::bind_for_daemon(state_folder, run)?;
        // On a file system without locks, the socket alone must do.
        control.supervisor = Supervisor::register(&lock_beside(&control.socket)).ok();
        Ok((control, listener))
    }

    pub fn bind_for_daemon(state_folder: &Path, run: &str) -> io::Result<(Self, UnixListener)> {
        let folder = state_folder.join("live");
        record::make_private_folder(&folder)?;
        // Under its own name only once it listens, or it could be taken for a dead run's.
        let (draft, socket) = (folder.join(format!(".{run}")), folder.join(run));
        let listener = by_short_path(&draft, |path| UnixListener::bind(path))?;
        fs::rename(draft, &socket)?;
        Ok((Self { socket, supervisor: None }, listener))
    }

    /// Says that a daemon answers here for all its runs.
    pub fn mark_as_daemons(&self) -> io::Result<()> {
        File::create(beside(&self.socket, DAEMON_MARK)).map(drop)
    }

    /// Answers the request that `client` has sent as `line`.
    pub fn reply(
        mut client: &UnixStream,
        line: &str,
        answer: impl FnOnce(Request) -> Result<Response, ControlError>,
    ) -> io::Result<()> {
        let request = serde_json::from_str(line)?;
        // A run of another DOORWARD_HOME does not have this folder hidden.
        let answered =
            if sandbox::is_confined_peer(client) { Err(ControlError::AskedFromSandbox) } else { answer(request) };
        let outcome =
            answered.map_or_else(|error| Outcome::Err(error.to_string()), |response| Outcome::Ok(response.into()));
        client.set_write_timeout(Some(Self::CLIENT_TIMEOUT))?;
        client.write_all(format!("{}\n", serde_json::to_string(&outcome)?).as_bytes())
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        remove_socket(&self.socket);
    }
}

/// The file by which the socket's supervisor is found.
pub(super) fn lock_beside(socket: &Path) -> PathBuf {
    beside(socket, ".lock")
}

pub(super) const DAEMON_MARK: &str = ".daemon";

fn beside(socket: &Path, ending: &str) -> PathBuf {
    socket.with_file_name(format!(".{}{ending}", socket.file_name().unwrap_or_default().display()))
}

/// One that is left behind is removed by whoever finds it dead.
pub(super) fn remove_socket(socket: &Path) {
    let _ = fs::remove_file(socket);
    let _ = fs::remove_file(lock_beside(socket)).or_else(|_| fs::remove_file(beside(socket, DAEMON_MARK)));
}
