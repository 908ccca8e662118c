//! Messages for the person, on standard error.

use std::fmt::Display;
use std::io::Write;

use anstyle::Style;
use record::inert;

/// Whatever it quotes from a run or a file cannot drive the terminal.
pub fn say(message: impl Display) {
    let (name, text) = (Style::new().bold(), message.to_string());
    let lines = Vec::from_iter(text.lines().map(inert)).join("\n");
    // There is nowhere left to say that a message could not be printed.
    let _ = anstream::stderr().write_all(format!("{name}doorward:{name:#} {lines}\n").as_bytes());
}

/// What follows something that happened more than once.
pub fn times(count: u64) -> String {
    if count == 1 { String::new() } else { format!(", {count} times") }
}
