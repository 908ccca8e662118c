//! `doorward transcript`

use std::process::ExitCode;

use anyhow::Context;
use config::Places;
use record::Exchange;
use serde_json::json;

use crate::output::{inert, print, say};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Print a JSON object for each call, with nothing shortened
    #[arg(long)]
    json: bool,
}

pub(crate) fn transcript(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let runs = Places::find()?.runs();
    let run = runs.find(&arguments.run)?;
    let mut has_any = false;
    for chain in runs.chains_of(&run)? {
        let exchanges = chain.conversation().with_context(|| format!("run {}", chain.id))?;
        has_any |= exchanges.is_some();
        exchanges.iter().flatten().try_for_each(if arguments.json { print_as_json } else { print_as_text })?;
    }
    if !has_any {
        const HINT: &str = "a run keeps one of its calls to models if its policy has `record.transcript = true`";
        say(format_args!("run {} has no transcript\n    hint: {HINT}", run.id));
    }
    Ok(ExitCode::SUCCESS)
}

fn print_as_json(Exchange { seq, time, child, call, repeated, sent, answer }: &Exchange) -> anyhow::Result<()> {
    let mut object = json!(call);
    let more = [("seq", json!(seq)), ("time", json!(time)), ("child", json!(child)), ("repeated", json!(repeated))];
    let said = [("sent", json!(sent)), ("answer", json!(answer))];
    more.into_iter().chain(said).for_each(|(key, value)| object[key] = value);
    // JSON lets some characters stand as they are that a terminal obeys.
    let escaped = |c: char| if record::is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    print(String::from_iter(object.to_string().chars().map(escaped)))
}

/// Every line of a message is indented, so that none can pass for a speaker or a call.
fn print_as_text(Exchange { time, child, call, sent, answer, .. }: &Exchange) -> anyhow::Result<()> {
    let time = time.get(..19).unwrap_or(time).replace('T', " ");
    let child = child.as_ref().map(|child| format!("  child {child}")).unwrap_or_default();
    print(inert(&format!("== {time}  {}  {}{child}", call.model, call.outcome())) + "\n")?;
    sent.iter().chain(answer).try_for_each(|message| {
        let text = String::from_iter(message.readable().lines().map(|line| format!("    {}\n", inert(line))));
        print(format_args!("{}:\n{text}", inert(&message.speaker())))
    })
}
