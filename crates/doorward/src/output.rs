//! Results go to standard output, and messages to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anstyle::AnsiColor;
use policy::{UserError, Verdict};

pub(crate) use record::inert;
pub(crate) use record::units::times;
pub(crate) use supervisor::say;

/// The exit status for an error in the command line or in a file that it names.
pub(crate) const WRONG_INPUT: u8 = 2;

/// A result, with a newline. A reader that has had enough ends the program quietly.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    Ok(print_bytes(&mut anstream::stdout(), format!("{result}\n").as_bytes())?)
}

pub(crate) fn print_json(json: &str) -> anyhow::Result<()> {
    print(inert_json(json))
}

/// JSON lets some characters stand as they are that a terminal obeys.
pub(crate) fn inert_json(json: &str) -> String {
    json.chars().map(|c| if record::is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

pub(crate) fn print_bytes(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => sandbox::Exit::Signal(13).pass_on(),
        written => written.map_err(|error| unprinted(&error)),
    }
}

pub(crate) fn unprinted(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
}

/// About a file that the user named.
pub(crate) fn unreadable(file: &Path) -> impl Fn(io::Error) -> UserError {
    move |error| UserError::new(format!("cannot read {}: {error}", file.display()), "check the path, and the file")
}

/// A value without JSON's punctuation, safe for a terminal.
pub(crate) fn plain(value: &serde_json::Value) -> String {
    inert(&record::plain(value))
}

pub(crate) fn painted(verdict: Verdict, text: impl Display) -> String {
    let style = match verdict {
        Verdict::Allow => AnsiColor::Green,
        Verdict::Ask => AnsiColor::Yellow,
        Verdict::Deny => AnsiColor::Red,
    }
    .on_default();
    format!("{style}{text}{style:#}")
}
