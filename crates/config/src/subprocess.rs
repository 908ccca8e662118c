//! Runs a program outside the run, for what it prints: a credential's command, a hook, a package manager. The
//! run must not be able to change what it does.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use policy::{OWN_SECRETS, UserError};

use crate::RunScope;
use crate::paths::find_program;
use crate::places::variable;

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

impl RunScope {
    /// Finds the program and expands its arguments. Fails if the run can write the program, or a file that they name.
    pub(crate) fn vet_command(&self, words: &[String]) -> Result<(PathBuf, Vec<OsString>), UserError> {
        let program = self.program(&words[0])?;
        let arguments = Vec::from_iter(words[1..].iter().map(|word| {
            let in_home = word.starts_with("~/").then(|| self.places.expand(word).ok()).flatten();
            in_home.unwrap_or_else(|| word.into())
        }));
        // An interpreter's script is as much the program as the interpreter is.
        let mentioned = arguments
            .iter()
            .filter_map(|word| word.to_str())
            .flat_map(|word| word.split(|c: char| c.is_whitespace() || "=\"';<>|&()`".contains(c)));
        let files = mentioned.map(|word| self.places.project.join(word)).filter(|file| file.is_file());
        match std::iter::once(program.clone()).chain(files).find(|file| self.can_write(file)) {
            Some(file) => Err(UserError::new(
                format!("its command uses {}, which the run can write", file.display()),
                "move that file out of the project and of every folder in `files.write`",
            )),
            None => Ok((program, arguments)),
        }
    }

    /// Fails if the run can write it.
    pub fn trusted_program(&self, name: &str) -> Result<PathBuf, UserError> {
        self.vet_command(&[name.into()]).map(|(program, _)| program)
    }

    pub(crate) fn program(&self, word: &str) -> Result<PathBuf, UserError> {
        let found = match word.contains('/') {
            true => Some(self.places.path(word)?).filter(|file| file.exists()),
            false => find_program(word, &self.safe_path()).or_else(|| find_program(word, &variable("PATH")?)),
        };
        found.map(|file| self.places.working.join(file)).ok_or_else(|| {
            UserError::new(format!("the program `{word}` is not found"), "install it, or give its whole path")
        })
    }
}
