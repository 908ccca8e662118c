//! Results go to standard output, and messages to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use policy::Verdict;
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

pub(crate) fn print_bytes(out: &mut impl Write, bytes: &[u8]) -> std::io::Result<()> {
    match out.write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => confine::Exit::Signal(13).pass_on(),
        written => written,
    }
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
