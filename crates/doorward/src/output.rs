//! Results go to standard output, and messages to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use policy::{Mistake, Verdict};
pub(crate) use record::inert;

/// A message. Whatever it quotes from a run or a file cannot drive the terminal.
pub(crate) fn say(message: impl Display) {
    let (name, text) = (Style::new().bold(), message.to_string());
    let lines = Vec::from_iter(text.lines().map(inert)).join("\n");
    // There is nowhere left to say that a message could not be printed.
    let _ = anstream::stderr().write_all(format!("{name}doorward:{name:#} {lines}\n").as_bytes());
}

/// A result, with a newline. A reader that has had enough ends the program quietly.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    Ok(print_bytes(&mut anstream::stdout(), format!("{result}\n").as_bytes())?)
}

pub(crate) fn print_bytes(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => confine::Exit::Signal(13).pass_on(),
        written => written.map_err(|error| unprinted(&error)),
    }
}

pub(crate) fn unprinted(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write to standard output: {error}"))
}

/// About a file that the user named.
pub(crate) fn unreadable(file: &Path) -> impl Fn(io::Error) -> Mistake {
    move |error| Mistake::new(format!("cannot read {}: {error}", file.display()), "check the path, and the file")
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

pub(crate) fn times(count: u64) -> String {
    if count == 1 { String::new() } else { format!(", {count} times") }
}
