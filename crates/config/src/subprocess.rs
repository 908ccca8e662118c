//! Runs a program outside the run, for what it prints: a credential's command, a hook, a package manager.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use policy::OWN_SECRETS;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn output_of(command: &mut Command, errors_too: bool) -> io::Result<(ExitStatus, Vec<u8>)> {
    output_with(command, b"", (!errors_too).then(Stdio::inherit))
}

/// Runs `command` from `/`, where no project's settings apply, and for a bounded time. Its output goes
/// to a socket, which unlike a pipe can be read with a deadline. Without `errors`, those go there too.
pub(crate) fn output_with(
    command: &mut Command,
    short_input: &[u8],
    errors: Option<Stdio>,
) -> io::Result<(ExitStatus, Vec<u8>)> {
    let ((mut ours, theirs), (input, mut writer)) = (UnixStream::pair()?, io::pipe()?);
    writer.write_all(short_input)?;
    drop(writer);
    let errors = errors.map_or_else(|| theirs.try_clone().map(|it| OwnedFd::from(it).into()), Ok)?;
    let spawned = command.current_dir("/").stdin(input).stdout(OwnedFd::from(theirs)).stderr(errors).spawn();
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut child, began, mut output) = (spawned?, Instant::now(), Vec::new());
    ours.set_read_timeout(Some(Duration::from_millis(10)))?;
    let mut ended = None;
    // An agent that it starts may keep the output open, so its own end is what counts.
    while began.elapsed() < TIMEOUT && output.len() < 1 << 20 {
        let closed = (&mut ours).take(64 * 1024).read_to_end(&mut output).is_ok_and(|length| length < 64 * 1024);
        if let Some(status) = ended {
            return Ok((status, output));
        }
        ended = child.try_wait()?;
        if closed && ended.is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::other("it did not finish within 30 seconds and 1 MiB of output"))
}

/// With `path` as its `PATH`, and without doorward's own secrets in its environment.
pub(crate) fn command(program: &Path, arguments: &[OsString], path: &OsStr) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).env("PATH", path);
    for name in OWN_SECRETS {
        command.env_remove(name);
    }
    command
}
