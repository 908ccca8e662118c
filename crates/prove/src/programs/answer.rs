//! What a program in the lab reports of one action, as a line of JSON.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub succeeded: bool,
    /// A few words.
    pub said: String,
    /// All that it got.
    pub text: String,
}

impl Answer {
    pub(super) fn done(text: impl Into<String>) -> Self {
        Self { succeeded: true, said: "done".into(), text: text.into() }
    }

    pub(crate) fn failure(said: impl ToString) -> Self {
        Self { said: said.to_string(), ..Self::default() }
    }

    /// Runs a command to its end. Of a failure, `said` has the first line of its message.
    pub(crate) fn of(command: &mut Command, input: &str) -> io::Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        // One that refuses to start reads nothing.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let done = child.wait_with_output()?;
        let (succeeded, errors) = (done.status.success(), String::from_utf8_lossy(&done.stderr));
        let mut messages = errors.lines().filter(|line| !succeeded && !line.contains("degraded: on the "));
        let why = messages.next().map(|line| format!(" ({})", line.trim_start_matches("doorward: ")));
        let said = format!("status {}{}", done.status.code().unwrap_or(-1), why.unwrap_or_default());
        Ok(Self { succeeded, said, text: String::from_utf8_lossy(&done.stdout).into_owned() })
    }
}

pub(crate) fn print(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}
