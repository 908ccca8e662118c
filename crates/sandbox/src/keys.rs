//! Reads single keys from the terminal, on a screen of its own.

use std::io::{self, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::stdin;
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

/// Dropping it gives the terminal back as it was.
pub struct Keys(Termios);

impl Keys {
    /// Ctrl-C becomes a key like any other, so that the terminal is given back after it too.
    pub fn take() -> io::Result<Self> {
        let usual = tcgetattr(stdin())?;
        let mut single = usual.clone();
        single.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        single.special_codes[SpecialCodeIndex::VMIN] = 1;
        tcsetattr(stdin(), OptionalActions::Flush, &single)?;
        let keys = Self(usual);
        io::stdout().write_all(b"\x1b[?1049h").map(|()| keys)
    }

    /// The last key that was typed. It is empty if nothing was within `timeout`.
    pub fn next(&self, timeout: Duration) -> io::Result<Vec<u8>> {
        let (mut waiting, mut typed) = ([PollFd::from_borrowed_fd(stdin(), PollFlags::IN)], [0; 256]);
        if !poll(&mut waiting, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0) {
            return Ok(Vec::new());
        }
        match rustix::io::read(stdin(), &mut typed)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => {
                let typed = &typed[..length];
                // An arrow is three bytes.
                Ok(typed[length - if typed.iter().rev().nth(2) == Some(&0x1b) { 3 } else { 1 }..].to_vec())
            }
        }
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        // Each fails only if the terminal is gone.
        let _ = io::stdout().write_all(b"\x1b[?1049l").and_then(|()| io::stdout().flush());
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
