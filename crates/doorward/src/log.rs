//! `doorward log`

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use policy::Verdict;
use record::{Line, Reader, Runs};
use serde_json::{Map, Value};
use settings::Places;

use crate::output::{inert, painted, print, print_bytes};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Print the record's own lines
    #[arg(long)]
    json: bool,
    /// Go on until the run ends
    #[arg(long, short)]
    follow: bool,
}

pub(crate) fn log(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let record = Runs::new(&Places::find()?.state).find(&arguments.run)?.record();
    let unreadable = || format!("cannot read {}", record.display());
    let mut reader = Reader::open(&record).with_context(unreadable)?;
    loop {
        // Asked first, so that the lines written just before the end are not missed.
        let more_may_come = arguments.follow && reader.is_live();
        while let Some(line) = reader.next_line().with_context(unreadable)? {
            match arguments.json {
                true => print_bytes(&mut std::io::stdout(), &[&line.bytes[..], b"\n"].concat())?,
                false => print(readable(&line))?,
            }
        }
        if !more_may_come {
            std::io::stdout().flush()?;
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn readable(line: &Line) -> String {
    let fields = line.fields();
    let text = |key: &str| text_of(&fields, key);
    let with = |label: &str, key: &str| {
        Some(text(key)).filter(|value| !value.is_empty()).map(|value| format!("  {label}{value}")).unwrap_or_default()
    };
    let kind = text("kind");
    let verdict = fields.get("verdict").and_then(|verdict| serde_json::from_value::<Verdict>(verdict.clone()).ok());
    let about = match (kind.as_str(), verdict) {
        (_, Some(verdict)) => {
            let host = if text("host").contains(':') { format!("[{}]", text("host")) } else { text("host") };
            let target = format!("{} {host}:{}{}", text("method"), text("port"), text("path"));
            let dry_run =
                if fields.get("enforced") == Some(&Value::Bool(false)) { "  (let through: dry run)" } else { "" };
            let why = [
                with("", "reason"),
                with("", "detail"),
                with("rule ", "rule"),
                with("at ", "address"),
                with("credential ", "credential"),
            ];
            format!(
                "{} {}{}{dry_run}",
                painted(verdict, format_args!("{verdict:<5}")),
                target.trim_start(),
                why.concat()
            )
        }
        ("run.start", _) => format!(
            "{}  run {}{}  rung {}  {}",
            text("command"),
            text("run"),
            with("name ", "name"),
            text("rung"),
            text("state")
        ),
        ("policy", _) => format!("generation {}  {}  {}", text("generation"), text("reason"), text("policy")),
        ("close", _) => {
            format!("of {}  sent {}  received {}{}", text("of"), text("sent"), text("received"), with("", "error"))
        }
        ("", _) => format!("not a line of a record: {}", inert(&String::from_utf8_lossy(&line.bytes))),
        _ => {
            let own =
                fields.keys().filter(|key| !["seq", "time", "run", "kind", "prev", "child"].contains(&key.as_str()));
            String::from_iter(own.map(|key| with(&format!("{} ", inert(key)), key))).trim_start().to_owned()
        }
    };
    format!(
        "{:>5} {} {kind:<9} {about}{}",
        text("seq"),
        text("time").get(11..23).unwrap_or_default(),
        with("child ", "child")
    )
}

fn text_of(fields: &Map<String, Value>, key: &str) -> String {
    fields.get(key).map(plain).unwrap_or_default()
}

/// A value without JSON's punctuation, safe for a terminal.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => inert(text),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(" "),
        other => inert(&other.to_string()),
    }
}
