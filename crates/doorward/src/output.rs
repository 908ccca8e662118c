//! Results go to standard output, and messages to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use policy::Verdict;

/// A message. Whatever it quotes from a run or a file cannot drive the terminal.
pub(crate) fn say(message: impl Display) {
    let (name, text) = (Style::new().bold(), message.to_string());
    let lines = Vec::from_iter(text.lines().map(inert)).join("\n");
    // There is nowhere left to say that a message could not be printed.
    let _ = anstream::stderr().write_all(format!("{name}doorward:{name:#} {lines}\n").as_bytes());
}

/// A result, with a newline. A reader that has had enough ends the program quietly.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    print_bytes(&mut anstream::stdout(), format!("{result}\n").as_bytes())
}

pub(crate) fn print_bytes(out: &mut impl Write, bytes: &[u8]) -> anyhow::Result<()> {
    match out.write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => confine::Exit::Signal(13).pass_on(),
        written => Ok(written?),
    }
}

/// `text` with its control characters, and those that reorder text, written out.
pub(crate) fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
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
