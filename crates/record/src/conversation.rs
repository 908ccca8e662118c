//! A transcript as a person reads it: each call with only the messages that are new in it.

use std::collections::HashMap;
use std::sync::Arc;

use policy::Dollars;

use crate::transcript::{Lines, Message, TranscriptError, TranscriptLine};
use crate::{Break, Event, ModelCall, ParsedLine, Reader, Run, Verifier};

/// How much a person is shown of the tools' definitions, and of an attachment.
const MAX_JSON: usize = 200;

pub struct Exchange {
    /// Of its `model` line.
    pub seq: u64,
    pub time: String,
    pub child: Option<String>,
    pub call: ModelCall,
    /// How many messages were sent again.
    pub repeated: usize,
    pub sent: Vec<Arc<Message>>,
    pub answer: Vec<Arc<Message>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConversationError {
    #[error("{0}")]
    Broken(Break),
    #[error(transparent)]
    Transcript(#[from] TranscriptError),
    #[error(transparent)]
    Record(#[from] std::io::Error),
}

impl Run {
    pub fn transcript(&self) -> std::path::PathBuf {
        self.folder.join(crate::transcript::FILE)
    }

    /// `None` if it has no transcript. Only what its record vouches for is given.
    pub fn conversation(&self) -> Result<Option<Vec<Exchange>>, ConversationError> {
        let verified = Verifier::default().stored(self).unwrap_or_default();
        verified.broken.map_or(Ok(()), |found| Err(ConversationError::Broken(found)))?;
        let Some(head) = verified.transcript else { return Ok(None) };
        let (mut messages, mut turns) = (Vec::new(), HashMap::new());
        head.read(&self.folder, |line| {
            let message = match serde_json::from_slice(line) {
                Ok(TranscriptLine::Message(message)) => Some(Arc::new(message)),
                Ok(TranscriptLine::Call(turn)) => turns.insert(messages.len(), turn).and(None),
                Err(_) => None,
            };
            messages.push(message);
        })?;
        let numbers = |ranges: &Lines| {
            Vec::from_iter(ranges.iter().flat_map(|[first, last]| *first..messages.len().min(last.saturating_add(1))))
        };
        let at = |numbers: &[usize]| numbers.iter().filter_map(|number| messages[*number].clone()).collect();
        let (mut reader, mut shown, mut exchanges) = (Reader::open(&self.record())?, HashMap::new(), Vec::new());
        while let Some(line) = reader.next_line()? {
            let Some(ParsedLine { seq, time, child, event: Event::Model(call), .. }) = line.parse() else { continue };
            let Some(turn) = call.transcript.as_ref().and_then(|head| turns.get(&head.line)) else { continue };
            let (sent, answer) = (numbers(&turn.sent), numbers(&turn.answer));
            let new = if turn.continues { sent.clone() } else { not_yet_shown(&sent, &shown) };
            new.iter().chain(&answer).for_each(|number| *shown.entry(*number).or_default() += 1);
            let repeated = sent.len() - new.len();
            exchanges.push(Exchange { seq, time, child, call: *call, repeated, sent: at(&new), answer: at(&answer) });
        }
        Ok(Some(exchanges))
    }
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

impl ModelCall {
    /// Its tokens and its cost, or how it failed.
    pub fn outcome(&self) -> String {
        let cost = self.cost_usd.map(|cost| format!(", {}", Dollars::from_number(cost).rounded())).unwrap_or_default();
        let estimated = if self.estimated { " (estimated)" } else { "" };
        match self.error_status {
            Some(status) => format!("refused by the provider with {status}"),
            None => format!("{} in, {} out{cost}{estimated}", self.input_tokens, self.output_tokens),
        }
    }
}

impl Message {
    pub fn speaker(&self) -> String {
        match self.kind.as_str() {
            "thinking" => format!("{} thinks", self.role),
            "tool_call" => format!("{} calls {}", self.role, self.name),
            "tool_result" => "tool result".into(),
            "tools" => "tools offered".into(),
            _ => self.role.clone(),
        }
    }

    /// Its text, less most of what no person would read.
    pub fn readable(&self) -> String {
        let text = &self.text;
        match self.kind.as_str() {
            "tools" | "other" if text.len() > MAX_JSON => {
                format!("{}… ({} bytes)", &text[..text.floor_char_boundary(MAX_JSON)], text.len())
            }
            _ => text.replace('\t', "    "),
        }
    }
}
