//! The asking side of a live run's control socket.

use super::control::{Answer, Ask, PATIENCE};
use confine::by_short_path;
use std::fs::{self};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

pub struct Peer {
    pub run: String,
    stream: UnixStream,
}

impl Peer {
    /// `None` if the run has ended.
    pub fn of(state_folder: &Path, run: &str) -> Option<Self> {
        let socket = state_folder.join("live").join(run);
        let connected = by_short_path(&socket, |path| UnixStream::connect(path));
        if connected.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(&socket);
        }
        connected.ok().map(|stream| Self { run: run.to_owned(), stream })
    }

    /// Asks every live run at once, so that none waits for another.
    pub fn ask_all(state_folder: &Path, ask: &Ask) -> Vec<(String, Answer)> {
        // A daemon may hold thousands.
        confine::raise_descriptor_limit();
        let names = fs::read_dir(state_folder.join("live"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let peers = names.filter(|name| !name.starts_with('.')).filter_map(|run| Self::of(state_folder, &run));
        let asked = Vec::from_iter(peers.filter(|peer| peer.send(ask).is_ok()));
        let deadline = std::time::Instant::now() + PATIENCE / 2;
        asked.into_iter().filter_map(|peer| Some((peer.run.clone(), peer.receive(deadline)?))).collect()
    }

    pub fn ask(self, ask: &Ask) -> Answer {
        let answer = self.send(ask).ok().and_then(|()| self.receive(std::time::Instant::now() + 4 * PATIENCE));
        answer.unwrap_or_else(|| Err("it has just ended".into()))
    }

    /// Asks even a supervisor that is suspended. One that will not answer at all is killed, and its run
    /// ends with it.
    pub(crate) fn insist(self, ask: &Ask) -> Result<(), String> {
        if self.send(ask).is_err() {
            return Ok(());
        }
        for (patience, kill) in [(Duration::from_millis(30), false), (PATIENCE / 2, true)] {
            let _ = self.stream.set_read_timeout(Some(patience));
            let mut reader = BufReader::new(&self.stream);
            if !reader.fill_buf().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                let _ = self.stream.set_read_timeout(Some(PATIENCE));
                // Without an answer, the run has ended by itself.
                let answer = reader.lines().next().and_then(|line| serde_json::from_str::<Answer>(&line.ok()?).ok());
                return answer.transpose().map(drop);
            }
            confine::signal_peer(&self.stream, kill)
                .map_err(|error| format!("it does not answer, and cannot be signalled: {error}"))?;
        }
        Err("it did not answer, so its supervisor was killed, and its record is not sealed".into())
    }

    fn send(&self, ask: &Ask) -> io::Result<()> {
        (&self.stream).write_all(format!("{}\n", serde_json::json!(ask)).as_bytes())
    }

    /// `None` if the run ended meanwhile.
    fn receive(&self, deadline: std::time::Instant) -> Option<Answer> {
        self.stream
            .set_read_timeout(Some(
                deadline.saturating_duration_since(std::time::Instant::now()).max(Duration::from_millis(1)),
            ))
            .ok()?;
        let mut line = String::new();
        match BufReader::new(&self.stream).read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Some(Err("it does not answer, and may be suspended; it catches up when it goes on".into()))
            }
            _ => serde_json::from_str(&line).ok(),
        }
    }
}
