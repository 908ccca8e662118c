//! `doorward transcript`

use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::Places;
use policy::Dollars;
use record::transcript::{Lines, Message, TranscriptLine};
use record::{Event, ModelCall, ParsedLine, Reader, Run, Verifier};
use serde_json::json;

use crate::output::{inert, print, say};

/// How much a person is shown of the tools' definitions, and of an attachment.
const MAX_JSON: usize = 200;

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
        has_any |= show(&chain, arguments.json).with_context(|| format!("run {}", chain.id))?;
    }
    if !has_any {
        const HINT: &str = "a run keeps one of its calls to models if its policy has `record.transcript = true`";
        say(format_args!("run {} has no transcript\n    hint: {HINT}", run.id));
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns whether the chain has a transcript. Only what its record vouches for is shown.
fn show(chain: &Run, as_json: bool) -> anyhow::Result<bool> {
    let verified = Verifier::default().stored(chain).unwrap_or_default();
    if let Some(found) = verified.broken {
        bail!("{found}");
    }
    let Some(head) = verified.transcript else { return Ok(false) };
    let mut lines = Vec::new();
    head.read(&chain.folder, |line| lines.push(serde_json::from_slice::<TranscriptLine>(line).ok()))?;

    let (mut reader, mut shown) = (Reader::open(&chain.record())?, HashMap::new());
    while let Some(line) = reader.next_line()? {
        let Some(ParsedLine { seq, time, child, event: Event::Model(call), .. }) = line.parse() else { continue };
        let Some(Some(TranscriptLine::Call(turn))) = call.transcript.as_ref().and_then(|it| lines.get(it.line)) else {
            continue;
        };
        let numbers = |ranges: &Lines| {
            Vec::from_iter(ranges.iter().flat_map(|[first, last]| *first..lines.len().min(last.saturating_add(1))))
        };
        let (sent, answer) = (numbers(&turn.sent), numbers(&turn.answer));
        let new = if turn.continues { sent.clone() } else { not_yet_shown(&sent, &shown) };
        new.iter().chain(&answer).for_each(|number| *shown.entry(*number).or_default() += 1);
        let messages = |numbers: &[usize]| {
            Vec::from_iter(numbers.iter().filter_map(|number| match &lines[*number] {
                Some(TranscriptLine::Message(message)) => Some(message),
                _ => None,
            }))
        };
        if as_json {
            let (repeated, mut object) = (sent.len() - new.len(), json!(call));
            let more =
                [("seq", json!(seq)), ("time", json!(time)), ("child", json!(child)), ("repeated", json!(repeated))];
            let said = [("sent", json!(messages(&new))), ("answer", json!(messages(&answer)))];
            more.into_iter().chain(said).for_each(|(key, value)| object[key] = value);
            // JSON lets some characters stand as they are that a terminal obeys.
            let escaped = |c: char| if record::is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
            print(String::from_iter(object.to_string().chars().map(escaped)))?;
        } else {
            print(heading(&time, child.as_deref(), &call))?;
            messages(&new).into_iter().chain(messages(&answer)).try_for_each(|message| print(paragraph(message)))?;
        }
    }
    Ok(true)
}

/// A conversation is sent whole on every turn. A message is new where it stands more often than it was shown, and the
/// last one always is.
fn not_yet_shown(sent: &[usize], shown: &HashMap<usize, usize>) -> Vec<usize> {
    let mut counts = HashMap::new();
    let mut is_new = |place: usize, number: usize| {
        let count = counts.entry(number).and_modify(|count| *count += 1).or_insert(1);
        *count > shown.get(&number).copied().unwrap_or(0) || place + 1 == sent.len()
    };
    sent.iter().enumerate().filter(|(place, number)| is_new(*place, **number)).map(|(_, number)| *number).collect()
}

fn heading(time: &str, child: Option<&str>, call: &ModelCall) -> String {
    let time = time.get(..19).unwrap_or(time).replace('T', " ");
    let outcome = match (call.error_status, call.cost_usd) {
        (Some(status), _) => format!("refused by the provider with {status}"),
        (None, cost) => format!(
            "{} in, {} out{}{}",
            call.input_tokens,
            call.output_tokens,
            cost.map(|cost| format!(", {}", Dollars::from_number(cost).rounded())).unwrap_or_default(),
            if call.estimated { " (estimated)" } else { "" }
        ),
    };
    let child = child.map(|child| format!("  child {child}")).unwrap_or_default();
    inert(&format!("== {time}  {}  {outcome}{child}", call.model)) + "\n"
}

/// Every line of the text is indented, so that none can pass for a speaker or a call.
fn paragraph(Message { role, kind, name, text }: &Message) -> String {
    let speaker = match kind.as_str() {
        "thinking" => format!("{role} thinks"),
        "tool_call" => format!("{role} calls {name}"),
        "tool_result" => "tool result".into(),
        "tools" => "tools offered".into(),
        _ => role.clone(),
    };
    let text = match kind.as_str() {
        "tools" | "other" if text.len() > MAX_JSON => {
            format!("{}… ({} bytes)", &text[..text.floor_char_boundary(MAX_JSON)], text.len())
        }
        _ => text.replace('\t', "    "),
    };
    format!("{}:\n{}", inert(&speaker), String::from_iter(text.lines().map(|line| format!("    {}\n", inert(line)))))
}
