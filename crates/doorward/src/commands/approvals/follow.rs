//! `doorward approvals` on a terminal.

use std::io::Write;
use std::time::{Duration, Instant};

use config::Places;
use control::remote::{self, Pending, Reply};

use super::question::lines_of;
use crate::context::VIA;
use crate::output::inert;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A key that comes sooner after the choice has moved by itself was meant for the question before.
const MIN_READING_TIME: Duration = Duration::from_millis(500);

/// Shows the questions as they come, and answers the chosen one by a key.
pub(super) fn follow(places: &Places) -> anyhow::Result<()> {
    let keys = sandbox::Keys::take()?;
    let (mut chosen, mut moved_at, mut message, mut shown) =
        (None::<String>, None::<Instant>, String::new(), String::new());
    loop {
        let pending = remote::pending(&places.state);
        let place = pending.iter().position(|pending| Some(&pending.id) == chosen.as_ref());
        if place.is_none() {
            (chosen, moved_at) = (pending.first().map(|first| first.id.clone()), Some(Instant::now()));
        }
        let place = place.unwrap_or(0);
        let screen = screen(&pending, place, &message);
        if screen != shown {
            let plain = if std::env::var_os("NO_COLOR").is_some() {
                anstream::adapter::strip_str(&screen).to_string()
            } else {
                screen.clone()
            };
            write!(std::io::stdout(), "\x1b[H\x1b[J{plain}").and_then(|()| std::io::stdout().flush())?;
            shown = screen;
        }
        let mut choose = |place: usize| chosen = pending.get(place).map(|pending| pending.id.clone()).or(chosen.take());
        let reply = match &keys.next(POLL_INTERVAL)?[..] {
            b"q" | b"\x03" | b"\x04" | b"\x1b" => return Ok(()),
            b"j" | b"\x1b[B" | b"\x1bOB" => {
                choose(place + 1);
                continue;
            }
            b"k" | b"\x1b[A" | b"\x1bOA" => {
                choose(place.saturating_sub(1));
                continue;
            }
            b"y" => Reply::Once,
            b"h" => Reply::For(Duration::from_secs(3600)),
            b"a" => Reply::Always,
            b"n" => Reply::No,
            _ => continue,
        };
        message = match &chosen {
            Some(_) if moved_at.is_some_and(|moved| moved.elapsed() < MIN_READING_TIME) => {
                "that question is new: press the key again".into()
            }
            Some(id) => remote::answer(places, id, reply, VIA).unwrap_or_else(|why| why.to_string()),
            None => String::new(),
        };
    }
}

fn screen(pending: &[Pending], place: usize, message: &str) -> String {
    const MAX_LISTED: usize = 8;
    let mut lines = vec!["y once   h for an hour   a always   n no   j/k choose   q quit".to_owned(), String::new()];
    lines.extend(pending.is_empty().then(|| "Nothing waits for an answer.".to_owned()));
    let first = (place + 1).saturating_sub(MAX_LISTED);
    for (number, pending) in pending.iter().enumerate().skip(first).take(MAX_LISTED) {
        let own = lines_of(pending).into_iter().take(if number == place { usize::MAX } else { 1 });
        lines.extend(
            own.enumerate()
                .map(|(line, text)| format!("{} {text}", if (number, line) == (place, 0) { '>' } else { ' ' })),
        );
    }
    lines.extend((pending.len() > MAX_LISTED).then(|| format!("  {} in all", pending.len())));
    lines.push(String::new());
    lines.extend(message.lines().map(inert));
    lines.join("\n") + "\n"
}
