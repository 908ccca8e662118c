//! A live run's control socket, in a folder that only its user can open and that no run can see.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use confine::by_short_path;
use policy::{List, Reason, Rule};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use settings::HaltChange;

use super::supervisor::Supervisor;
use super::{Clerks, Pull, Steward};
use crate::Reply;

const MOST_CLIENTS: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Ask {
    Status,
    /// Read the stored halts now. `unstored` changes those that the run keeps in memory, because they could not
    /// be stored. The answer has `unstored_changed`.
    Halts {
        unstored: Option<HaltChange>,
    },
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
    supervisor: Option<File>,
}

impl Control {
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

    /// Never returns.
    pub fn serve(listener: &UnixListener, steward: Arc<Steward>) {
        let answer = move |client: Arc<UnixStream>| drop(answer(&steward, &client));
        Clerks::new(MOST_CLIENTS, answer).take_all(listener.incoming());
    }

    /// What a client asks with `line`, or why it is not heard.
    pub fn hear(client: &UnixStream, line: &str) -> io::Result<Result<Ask, String>> {
        let ask = serde_json::from_str(line)?;
        // A run of another DOORWARD_HOME does not have this folder hidden.
        let is_confined = confine::is_confined_peer(client);
        Ok(if is_confined { Err("a run cannot be controlled from within a sandbox".into()) } else { Ok(ask) })
    }

    pub fn reply(mut client: &UnixStream, answer: &Answer) -> io::Result<()> {
        client.set_write_timeout(Some(Self::CLIENT_TIMEOUT))?;
        client.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        remove_socket(&self.socket);
    }
}

/// The file by which the socket's supervisor is found.
pub(super) fn lock_beside(socket: &Path) -> PathBuf {
    socket.with_file_name(format!(".{}.lock", socket.file_name().unwrap_or_default().display()))
}

/// One that is left behind is removed by whoever finds it dead.
pub(super) fn remove_socket(socket: &Path) {
    let _ = fs::remove_file(socket);
    let _ = fs::remove_file(lock_beside(socket));
}

fn answer(steward: &Arc<Steward>, client: &UnixStream) -> io::Result<()> {
    client.set_read_timeout(Some(Control::CLIENT_TIMEOUT))?;
    let mut line = String::new();
    BufReader::new(client.take(Control::MAX_REQUEST)).read_line(&mut line)?;
    let heard = Control::hear(client, &line)?;
    let (_answering, mut extra, user) = (steward.answering(), None, || confine::User::current().name);
    let outcome = heard.and_then(|ask| match ask {
        Ask::Status => Ok(()),
        Ask::Halts { unstored } => {
            extra = unstored.map(|change| ("unstored_changed", steward.change_unstored(&change).into()));
            steward.apply_halts();
            Ok(())
        }
        Ask::Refresh => steward.refresh(),
        Ask::Grant { list, rule, lasts } => Rule::parse(&rule, list, &mut Vec::new())
            .map_err(|mistake| mistake.to_string())
            .and_then(|rule| steward.grant(list, rule, lasts)),
        Ask::Answer { id, reply, via } => steward
            .answer(&id, reply, &via)
            .map(|file| extra = file.map(|file| ("edited", Value::from(file.to_string_lossy())))),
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
        extra.into_iter().for_each(|(key, value)| status[key] = value);
        status
    });
    Control::reply(client, &answer)
}
