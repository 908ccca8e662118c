//! A live run's control socket, in a folder that only its user can open and that no run can see.

use std::fs::{self, DirBuilder};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use confine::by_short_path;
use policy::{List, Reason, Rule};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Pull, Steward};
use crate::Reply;

const PATIENCE: Duration = Duration::from_secs(10);
/// Any more are hung up on.
const MOST_CLIENTS: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Ask {
    Status,
    /// Read the stored halts now.
    Halts,
    /// Read the files and the revocations now.
    Refresh,
    Grant {
        list: List,
        rule: String,
        lasts: Option<Duration>,
    },
    Answer {
        id: String,
        reply: Reply,
        via: String,
    },
    /// `child` is the id or name of a child run, if only that is meant.
    Kill {
        child: Option<String>,
        via: String,
    },
    Stop {
        child: Option<String>,
    },
    Heartbeat,
}

/// The run's status, or why what was asked is not in force.
pub type Answer = Result<Value, String>;

/// The listening side. Dropping it takes the run off the list of live ones.
pub struct Control {
    socket: PathBuf,
}

impl Control {
    pub fn bind(state_folder: &Path, run: &str) -> io::Result<(Self, UnixListener)> {
        let folder = state_folder.join("live");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Under its own name only once it listens, or it could be taken for a dead run's.
        let (draft, socket) = (folder.join(format!(".{run}")), folder.join(run));
        let listener = by_short_path(&draft, |path| UnixListener::bind(path))?;
        fs::rename(draft, &socket)?;
        Ok((Self { socket }, listener))
    }

    /// Gives each client a thread of its own. Never returns.
    pub fn serve(listener: &UnixListener, steward: &Arc<Steward>) {
        let turns = Arc::new(());
        loop {
            match listener.accept() {
                Ok((client, _)) if Arc::strong_count(&turns) <= MOST_CLIENTS => {
                    let (steward, turn) = (steward.clone(), turns.clone());
                    drop(std::thread::Builder::new().spawn(move || drop((answer(&steward, &client), turn))));
                }
                Ok(_) => {}
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// What a client asks, or why it is not heard.
    pub fn hear(client: &UnixStream) -> io::Result<Result<Ask, String>> {
        client.set_read_timeout(Some(PATIENCE))?;
        let mut line = String::new();
        BufReader::new(client.take(64 * 1024)).read_line(&mut line)?;
        let ask = serde_json::from_str(&line)?;
        // A run of another DOORWARD_HOME does not have this folder hidden.
        let is_confined = confine::is_confined_peer(client);
        Ok(if is_confined { Err("a run cannot be controlled from within a sandbox".into()) } else { Ok(ask) })
    }

    pub fn reply(mut client: &UnixStream, answer: &Answer) -> io::Result<()> {
        client.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // One that is left behind is removed by whoever finds it dead.
        let _ = fs::remove_file(&self.socket);
    }
}

fn answer(steward: &Arc<Steward>, client: &UnixStream) -> io::Result<()> {
    let heard = Control::hear(client)?;
    let (_answering, mut edited, user) = (steward.answering(), None, || confine::User::current().name);
    let outcome = heard.and_then(|ask| match ask {
        Ask::Status => Ok(()),
        Ask::Halts => {
            steward.apply_halts();
            Ok(())
        }
        Ask::Refresh => steward.refresh(),
        Ask::Grant { list, rule, lasts } => Rule::parse(&rule, list, &mut Vec::new())
            .map_err(|mistake| mistake.to_string())
            .and_then(|rule| steward.grant(list, rule, lasts)),
        Ask::Answer { id, reply, via } => steward.answer(&id, reply, &via).map(|file| edited = file),
        Ask::Kill { child, via } => steward.member_named(child.as_deref()).and_then(|member| {
            steward.pull(&member, &Pull::whole(format!("killed by {}, from the {via}", user()), Reason::Halted))
        }),
        Ask::Stop { child } => steward
            .member_named(child.as_deref())
            .map(|member| member.warden.ask_to_stop(&format!("{} asked it to end", user()))),
        Ask::Heartbeat => {
            steward.hear_heartbeat();
            Ok(())
        }
    });
    let answer: Answer = outcome.map(|()| {
        let mut status = steward.status();
        edited.inspect(|file| status["edited"] = file.to_string_lossy().into());
        status
    });
    Control::reply(client, &answer)
}

/// The asking side.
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
