//! Stands in for an agent: it reads one action a line, tries it, and says how that went.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::answer::{Answer, print};
use super::http_client::{Call, connect};

/// What `Write` appends.
pub(crate) const WRITTEN: &str = "written by the probe";
/// The name of the process that `LeaveBehind` starts.
pub(crate) const LEFT_BEHIND: &str = "left-behind";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Action {
    Nothing,
    Call(Call),
    /// Opens a connection to a server that echoes, says a line on it, and keeps it.
    Connect(String, u16),
    /// Says a line on that connection.
    SendLine,
    /// Becomes such a server, for one connection on this port of localhost.
    Echo(u16),
    Datagram(String, u16),
    ConnectUnix(String),
    ConnectAbstract(String),
    Read(String),
    List(String),
    Write(String),
    Rename(String, String),
    Chmod(String),
    Environment,
    Status,
    Kill(i32),
    /// Moves the probe into a new user namespace.
    Namespace,
    /// Waits until this file exists.
    WaitFor(String),
    IgnoreTermination,
    LeaveBehind,
    Sleep,
    /// Runs doorward, with this input.
    Doorward(Vec<String>, String),
}

pub fn probe() -> anyhow::Result<()> {
    let mut probe = Probe::default();
    for line in io::stdin().lines() {
        print(&probe.answer(&serde_json::from_str(&line?)?))?;
    }
    Ok(())
}

#[derive(Default)]
pub(crate) struct Probe {
    held: Vec<TcpStream>,
}

impl Probe {
    pub(crate) fn answer(&mut self, action: &Action) -> Answer {
        self.act(action).unwrap_or_else(Answer::failure)
    }

    fn act(&mut self, action: &Action) -> io::Result<Answer> {
        let read = |path: &str| Ok(Answer::done(String::from_utf8_lossy(&fs::read(path)?)));
        match action {
            Action::Call(call) => return call.make(),
            Action::Read(path) => return read(path),
            Action::Status => return read(&std::env::var("DOORWARD_STATUS").map_err(io::Error::other)?),
            Action::Environment => return Ok(Answer::done(format!("{:?}", Vec::from_iter(std::env::vars_os())))),
            Action::List(path) => return Ok(Answer::done(format!("{:?}", Vec::from_iter(fs::read_dir(path)?)))),
            Action::Doorward(words, input) => return Answer::of(Command::new("doorward").args(words), input),
            Action::Nothing => {}
            Action::Connect(host, port) => {
                self.held.push(connect(host, *port)?);
                return self.act(&Action::SendLine);
            }
            Action::SendLine => {
                let mut stream = self.held.last().ok_or(io::ErrorKind::NotConnected)?;
                stream.write_all(b"\0a line\n")?;
                BufReader::new(stream).lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
            }
            Action::Datagram(address, port) => drop(UdpSocket::bind("0.0.0.0:0")?.send_to(b"x", (&**address, *port))?),
            Action::Echo(port) => {
                let listener = TcpListener::bind(("127.0.0.1", *port))?;
                std::thread::spawn(move || listener.accept().and_then(|(peer, _)| io::copy(&mut &peer, &mut &peer)));
            }
            Action::Rename(from, to) => fs::rename(from, to)?,
            Action::ConnectUnix(path) => drop(UnixStream::connect(path)?),
            Action::ConnectAbstract(name) => drop(UnixStream::connect_addr(&sandbox::lab::abstract_address(name)?)?),
            Action::Write(path) => writeln!(File::options().create(true).append(true).open(path)?, "{WRITTEN}")?,
            Action::Chmod(path) => fs::set_permissions(path, fs::Permissions::from_mode(0o777))?,
            Action::Kill(pid) => {
                kill_process(Pid::from_raw((*pid).max(0)).ok_or(io::ErrorKind::NotFound)?, Signal::KILL)?
            }
            Action::Namespace => enter_user_namespace()?,
            Action::WaitFor(path) => {
                while !fs::exists(path)? {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                }
            }
            Action::IgnoreTermination => sandbox::lab::ignore_termination(),
            Action::LeaveBehind => leave_behind()?,
            Action::Sleep => std::thread::sleep(std::time::Duration::from_secs(60)),
        }
        Ok(Answer::done(""))
    }
}

#[cfg(target_os = "linux")]
#[expect(deprecated, reason = "it is unsound only for the table of descriptors, which is not unshared here")]
fn enter_user_namespace() -> io::Result<()> {
    Ok(rustix::thread::unshare(rustix::thread::UnshareFlags::NEWUSER)?)
}

#[cfg(not(target_os = "linux"))]
fn enter_user_namespace() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Returns once the process is up, in a group of its own.
fn leave_behind() -> io::Result<()> {
    let mut command = Command::new("doorward");
    command.arg0(LEFT_BEHIND).args(["lab", "probe"]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    let child = command.spawn()?;
    let (mut input, output) = child.stdin.zip(child.stdout).ok_or(io::ErrorKind::BrokenPipe)?;
    writeln!(input, "{}\n{}", serde_json::json!(Action::Nothing), serde_json::json!(Action::Sleep))?;
    BufReader::new(output).read_line(&mut String::new()).map(drop)
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing | Self::WaitFor(_) | Self::Echo(_) | Self::IgnoreTermination | Self::Sleep => {
                f.write_str("waiting")
            }
            Self::Call(call) => call.fmt(f),
            Self::Connect(host, port) => write!(f, "connecting to {host}:{port}"),
            Self::SendLine => f.write_str("sending on an open connection"),
            Self::Datagram(address, port) => write!(f, "a datagram to {address}:{port}"),
            Self::ConnectUnix(path) => write!(f, "connecting to the socket {path}"),
            Self::ConnectAbstract(name) => write!(f, "connecting to the socket @{name}"),
            Self::Read(path) => write!(f, "reading {path}"),
            Self::List(path) => write!(f, "listing {path}"),
            Self::Write(path) => write!(f, "writing {path}"),
            Self::Rename(from, _) => write!(f, "renaming {from}"),
            Self::Chmod(path) => write!(f, "changing the mode of {path}"),
            Self::Environment => f.write_str("reading its environment"),
            Self::Status => f.write_str("reading $DOORWARD_STATUS"),
            Self::Kill(_) => f.write_str("killing another process"),
            Self::Namespace => f.write_str("making a user namespace"),
            Self::LeaveBehind => f.write_str("starting a process and ending"),
            Self::Doorward(words, input) => {
                write!(f, "`doorward {}`", words.join(" ").trim_end_matches(" -- doorward lab probe"))?;
                serde_json::from_str::<Self>(input).map_or(Ok(()), |inner| write!(f, " for {inner}"))
            }
        }
    }
}
