//! Answers a local run's control socket. Once they are started, its threads need neither the door's nor the main one.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use control::{ControlSocket, Request, ThreadPerClient};
use tokio::runtime::Handle;

use crate::doors::start_after;
use crate::exec::ExecServer;
use crate::local_state::LocalState;

const MAX_CLIENTS: usize = 256;
/// Until then, clients wait in the socket's queue.
const SERVE_AFTER: Duration = Duration::from_millis(10);

/// Counts the answers that are under way.
#[derive(Clone, Default)]
pub(crate) struct Answering(Arc<AtomicUsize>);

pub(crate) struct Answer(Answering);

impl Answering {
    pub(crate) fn begin(&self) -> Answer {
        self.0.fetch_add(1, SeqCst);
        Answer(self.clone())
    }

    /// Lets whoever ended the run hear that it worked, before the supervisor is gone.
    pub(crate) fn finish(&self) {
        for _ in (0..200).take_while(|_| self.0.load(SeqCst) > 0) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

/// `doorward exec` waits until the returned cell is filled, which is for when the command has started.
pub(crate) fn serve(
    listener: UnixListener,
    runtime: &Handle,
    state: Arc<LocalState>,
    answering: Answering,
) -> Arc<OnceLock<ExecServer>> {
    let exec_server = Arc::<OnceLock<ExecServer>>::default();
    let to_fill = exec_server.clone();
    let answer = move |client: &UnixStream| {
        client.set_read_timeout(Some(ControlSocket::CLIENT_TIMEOUT))?;
        let mut line = String::new();
        BufReader::new(client.take(ControlSocket::MAX_REQUEST)).read_line(&mut line)?;
        let (answer, mut takes_command) = (answering.begin(), false);
        ControlSocket::reply(client, &line, |request| {
            takes_command = matches!(request, Request::Exec);
            state.carry_out(if takes_command { Request::Status } else { request })
        })?;
        drop(answer);
        if takes_command { exec_server.wait().serve(&client.try_clone()?.into()) } else { Ok(()) }
    };
    let threads = ThreadPerClient::new(MAX_CLIENTS, move |client: Arc<UnixStream>| drop(answer(&client)));
    let served = Arc::new((threads, listener));
    start_after(runtime, SERVE_AFTER, move || served.0.take_all(served.1.incoming()));
    to_fill
}
