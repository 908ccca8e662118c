//! A live run's control socket, in a folder that only its user can open and that no run can see.

use std::fs::{self};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use confine::by_short_path;
use policy::{List, Reason, Rule};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Clerks, Pull, Steward};
use crate::Reply;

pub(super) const PATIENCE: Duration = Duration::from_secs(10);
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
        record::make_private_folder(&folder)?;
        // Under its own name only once it listens, or it could be taken for a dead run's.
        let (draft, socket) = (folder.join(format!(".{run}")), folder.join(run));
        let listener = by_short_path(&draft, |path| UnixListener::bind(path))?;
        fs::rename(draft, &socket)?;
        Ok((Self { socket }, listener))
    }

    /// Never returns.
    pub fn serve(listener: &UnixListener, steward: Arc<Steward>) {
        Clerks::new(MOST_CLIENTS, move |client| drop(answer(&steward, &client))).take_all(listener.incoming());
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
