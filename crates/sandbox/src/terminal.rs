//! Gives the terminal back in order when a command could not.

use std::fs::File;
use std::io::Write;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

/// Undoes what full-screen programs switch on, and does nothing to a terminal that has none of it.
const RESET: &str = concat!(
    // The alternate screen is entered first, or leaving it would move the cursor to a stale place.
    "\x1b[?2026l\x1b[?1049h\x1b[<99u\x1b[r\x1b[?1049l",
    // Reports of the mouse, the focus and pastes.
    "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l",
    // The encodings of keys.
    "\x1b[<99u\x1b[>4m\x1b[?1l\x1b>",
    // Colours, wrapping and the cursor.
    "\x1b[m\x1b[?7h\x1b[?25h\r\n",
);

/// A terminal's settings from before the command started.
pub(crate) struct SavedModes(Termios);

impl SavedModes {
    pub(crate) fn of(terminal: &File) -> Option<Self> {
        tcgetattr(terminal).ok().map(Self)
    }

    /// `status` is the command's, as a shell reports it. What one that succeeded leaves is meant, as with `stty`.
    pub(crate) fn restore(&self, mut terminal: &File, status: i32) {
        let modes = |it: &Termios| (it.input_modes, it.output_modes, it.local_modes);
        let is_changed = tcgetattr(terminal).is_ok_and(|now| modes(&now) != modes(&self.0));
        let was_killed = matches!(status - 128, libc::SIGKILL | libc::SIGTERM);
        if was_killed || (is_changed && status != 0) {
            // Each fails only if the terminal is gone.
            let _ = tcsetattr(terminal, OptionalActions::Now, &self.0);
            let _ = terminal.write_all(RESET.as_bytes());
        }
    }
}
