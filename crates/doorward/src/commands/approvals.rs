//! `doorward approvals`, `approve` and `reject`

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use config::Places;
use control::remote::{self, Pending, Reply};
use policy::{Period, Verdict};

use crate::context::{VIA, places_outside};
use crate::output::{inert, painted, print, say};

#[derive(clap::Args)]
pub(crate) struct Approve {
    /// As `doorward approvals` shows it, or its start
    id: String,
    /// Also let the like of it through for this long, such as 30m
    #[arg(long = "for", value_name = "DURATION", value_parser = Period::parse)]
    lasts: Option<Period>,
    /// Also allow it in the run's policy
    #[arg(long, conflicts_with = "lasts")]
    always: bool,
}

pub(crate) fn approve(Approve { id, lasts, always }: &Approve) -> anyhow::Result<ExitCode> {
    answer(id, lasts.map_or(if *always { Reply::Always } else { Reply::Once }, |lasts| Reply::For(lasts.0)))
}

pub(crate) fn answer(id: &str, reply: Reply) -> anyhow::Result<ExitCode> {
    print(inert(&remote::answer(&places_outside()?, id, reply, VIA)?))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn approvals(json: bool) -> anyhow::Result<ExitCode> {
    let places = places_outside()?;
    if !json && std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        return follow(&places).map(|()| ExitCode::SUCCESS);
    }
    let pending = remote::pending(&places.state);
    match &pending[..] {
        _ if json => print(serde_json::json!(pending))?,
        [] => say("nothing waits for an answer"),
        _ => pending.iter().flat_map(lines_of).try_for_each(print)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Its heading, then what else the person should know.
fn lines_of(pending: &Pending) -> Vec<String> {
    let left =
        humantime::parse_rfc3339(&pending.expires).ok().and_then(|end| end.duration_since(SystemTime::now()).ok());
    let held = if pending.waiting > 1 { format!(", {} waiting", pending.waiting) } else { String::new() };
    let run = pending.child.as_ref().map_or(pending.run.clone(), |child| format!("{child} in {}", pending.run));
    let details = [
        ("run", Some(format!("{run}, {} s left{held}", left.unwrap_or_default().as_secs()))),
        ("why", Some(pending.why.clone())),
        ("credential", pending.about.target.credential.clone()),
        ("query", pending.about.query.clone()),
        ("body", pending.about.body.clone()),
        ("arguments", pending.about.arguments.as_ref().map(ToString::to_string)),
    ];
    let details = details.into_iter().filter_map(|(name, text)| Some(format!("    {name:<10} {}", inert(&text?))));
    [format!("{}  {}", pending.id, painted(Verdict::Ask, inert(&pending.what)))].into_iter().chain(details).collect()
}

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
