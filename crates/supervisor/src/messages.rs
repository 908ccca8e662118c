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

/// Puts a question to the person. False if there is no terminal to ask on, or it is another job's.
pub fn confirm(question: impl Display) -> bool {
    let is_foreground = rustix::termios::tcgetpgrp(std::io::stderr()).is_ok_and(|it| it == rustix::process::getpgrp());
    // After a run, standard input is no longer open.
    let Some(terminal) = std::fs::File::open("/dev/tty").ok().filter(|_| is_foreground) else { return false };
    // What was typed before the question, or what a run had the terminal type, is no answer.
    let _ = rustix::termios::tcflush(&terminal, rustix::termios::QueueSelector::IFlush);
    say(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    let read = std::io::BufRead::read_line(&mut std::io::BufReader::new(terminal), &mut answer);
    read.is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
