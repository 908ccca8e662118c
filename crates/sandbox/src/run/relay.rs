//! Stand-ins for the streams that a live run must not keep. A process that stays in the run could go on reading the
//! user's terminal, or open a file anew to write it. So it gets a pseudo-terminal or a pipe, which this process relays.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{Builder, JoinHandle};

use rustix::termios::{self, OptionalActions, Termios};

use super::sandbox::first_is_ready;
use crate::{job, sys};

/// More reads than a pseudo-terminal's buffer takes.
const MAX_LAST_READS: usize = 64;

/// Dropping it prints what is left, and gives the terminal back.
pub(super) struct TerminalRelay {
    terminal: File,
    master: File,
    usual: Option<Termios>,
    /// The thread that prints, which ends once the pipe is closed.
    output: Option<(PipeWriter, JoinHandle<io::Result<()>>)>,
}

/// The three streams to hand over. Call it once signals are blocked, since it starts threads.
pub(super) fn stand_ins() -> io::Result<(Vec<OwnedFd>, Option<TerminalRelay>)> {
    let own = job::standard_streams().map_err(io::Error::other)?;
    let own = own.map(|stream| stream.try_clone_to_owned().map(File::from));
    let own = own.into_iter().collect::<io::Result<Vec<_>>>()?;
    let (relay, slave) = match own.iter().rfind(|stream| stream.is_terminal()) {
        Some(terminal) => TerminalRelay::open(terminal.try_clone()?, &own[0], own[1].is_terminal()).map(Some)?,
        None => None,
    }
    .unzip();
    let stand_in = |(number, mut stream): (usize, File)| match &slave {
        Some(slave) if stream.is_terminal() => slave.try_clone(),
        _ if number == 0 && stream.metadata()?.is_file() => {
            let (reader, mut writer) = io::pipe()?;
            Builder::new().spawn(move || io::copy(&mut stream, &mut writer)).map(|_| reader.into())
        }
        _ => Ok(stream.into()),
    };
    Ok((own.into_iter().enumerate().map(stand_in).collect::<io::Result<_>>()?, relay))
}

impl TerminalRelay {
    fn open(terminal: File, input: &File, prints_all_output: bool) -> io::Result<(Self, OwnedFd)> {
        let (master, slave) = sys::open_pseudo_terminal()?;
        let (master, usual) = (File::from(master), termios::tcgetattr(&terminal)?);
        termios::tcsetattr(&slave, OptionalActions::Now, &usual)?;
        let ((stopped, stop), from, to) = (io::pipe()?, master.try_clone()?, terminal.try_clone()?);
        let output = Some((stop, Builder::new().spawn(move || copy_until(&from, &to, &stopped))?));
        let mut relay = Self { terminal, master, usual: None, output };
        relay.resize();
        // In the background, the keys are another job's.
        if input.is_terminal() && termios::tcgetpgrp(input).map_or(true, |group| Some(group) == sys::own_group()) {
            let mut raw = usual.clone();
            raw.make_raw();
            if !prints_all_output {
                raw.output_modes = usual.output_modes;
            }
            termios::tcsetattr(&relay.terminal, OptionalActions::Now, &raw)?;
            relay.usual = Some(usual);
            let (mut keys, mut master) = (input.try_clone()?, relay.master.try_clone()?);
            Builder::new().spawn(move || io::copy(&mut keys, &mut master))?;
        }
        Ok((relay, slave))
    }

    pub(super) fn resize(&self) {
        // It fails only if the terminal is gone.
        let _ = termios::tcgetwinsize(&self.terminal).and_then(|size| termios::tcsetwinsize(&self.master, size));
    }
}

/// A process that stays in the run may go on writing, so after `stop` only what is buffered is copied.
fn copy_until(from: &File, mut to: &File, stop: &impl AsFd) -> io::Result<()> {
    let mut chunk = [0; 4096];
    let mut copy = || match { from }.read(&mut chunk)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        length => to.write_all(&chunk[..length]),
    };
    while !first_is_ready(stop, from)? {
        copy()?;
    }
    for _ in 0..MAX_LAST_READS {
        if first_is_ready(from, stop)? {
            copy()?;
        }
    }
    Ok(())
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        if let Some((stop, printing)) = self.output.take() {
            drop(stop);
            // Reading fails once the command's side is closed, which is the usual end.
            let _ = printing.join();
        }
        self.usual.as_ref().map(|usual| termios::tcsetattr(&self.terminal, OptionalActions::Now, usual));
    }
}
