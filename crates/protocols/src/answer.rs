//! Follows an answer, whole or streamed, for its count and for what it says.

use serde_json::{Map, Value};

use crate::framing::Framing;
use crate::json::Json;
use crate::parts::{Part, PartKind, add_parts, canonical};
use crate::price::Tokens;
use crate::request::{BYTES_PER_TOKEN, Call};
use crate::route::Format;

const MAX_PARTS: usize = 4096;
const MAX_TEXT: usize = 64 << 20;

/// What the events so far have said.
#[derive(Debug, Default)]
pub struct Answer {
    model: Option<String>,
    /// Counts are totals, so a later one replaces an earlier.
    usage: Map<String, Value>,
    service_tier: Option<String>,
    has_final_count: bool,
    has_events: bool,
    parts: Vec<Part>,
    /// The parts from here on were pieced together from deltas, and a finished item replaces them.
    finished_parts: usize,
    /// Chat's tool calls may stream side by side: each one's index, and its place in `parts`.
    open_calls: Vec<(Option<u64>, usize)>,
    streamed: usize,
    /// It holds what a tool of the provider's found.
    pub has_outside_content: bool,
    /// Over a WebSocket: no more events belong to it.
    pub has_ended: bool,
    /// The provider refused the call with this status.
    pub error_status: Option<u16>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// As the answer names it.
    pub model: Option<String>,
    pub tokens: Tokens,
    pub is_estimated: bool,
    pub parts: Vec<Part>,
}

impl Answer {
    /// Takes the next bytes of an HTTP body.
    pub fn read(&mut self, framing: &mut Framing, chunk: &[u8]) {
        framing.push(chunk, |event| Json::parse(event).iter().for_each(|event| self.take(event)));
    }

    /// Call it at the body's end, or when it is cut.
    pub fn read_end(&mut self, mut framing: Framing) {
        let is_whole = framing.is_whole_answer();
        framing.finish(|event| {
            if let Ok(event) = Json::parse(event) {
                event.items().for_each(|event| self.take(event));
                self.has_final_count |= is_whole;
            }
        });
    }

    /// The lane of a WebSocket that an event belongs to.
    pub fn lane_of(event: &Json<'_>) -> Option<String> {
        event.get("stream_id").text().map(Into::into)
    }

    /// Whether a WebSocket's event is part of an answer, and not an error or news of the connection.
    pub fn is_under_way(event: &Json<'_>) -> bool {
        event.get("type").text().is_some_and(|kind| kind.starts_with("response."))
    }

    /// Whether nothing of it could be read.
    pub fn is_blank(&self) -> bool {
        !self.has_events
    }

    /// Every API's shapes are tried, since a gateway may answer in another's.
    pub fn take(&mut self, event: &Json<'_>) {
        let kind = event.get("type").text().unwrap_or_default();
        let wrapped = [event.get("response"), event.get("message")].into_iter().find(|inner| inner.is_object());
        let body = wrapped.unwrap_or(event);
        if kind == "error" && !self.has_events {
            self.error_status = event.get("status").number().and_then(|status| status.try_into().ok());
        }
        // A WebSocket also carries news of rate limits and the like.
        self.has_events |= !kind.starts_with("codex.");
        self.has_ended |= matches!(&*kind, "error" | "response.completed" | "response.failed" | "response.incomplete");
        let short_text = |name| body.get(name).text().filter(|text| (1..=512).contains(&text.len())).map(String::from);
        self.model = short_text("model").or(short_text("model_version")).or(self.model.take());
        self.service_tier = short_text("service_tier").or(self.service_tier.take());

        let candidates = body.get("candidates");
        let usage = [body.get("usage"), body.get("usage_metadata")].into_iter().find(|usage| usage.is_object());
        let counts = usage.filter(|usage| usage.raw().len() < 1 << 20).map(|usage| serde_json::from_str(usage.raw()));
        if let Some(Ok(Value::Object(counts))) = counts
            && self.usage.len() < 1024
        {
            // Some servers end a stream with a zero for what they counted at its start.
            counts.into_iter().filter(|(_, count)| !count.is_null()).for_each(|(name, count)| {
                if count != 0 || !self.usage.contains_key(&name) {
                    self.usage.insert(name, count);
                }
            });
            self.has_final_count |= kind != "message_start" && candidates.is_null();
        }
        for candidate in candidates.items() {
            self.has_final_count |= !candidate.get("finish_reason").is_null();
            self.has_outside_content |= ["grounding_metadata", "url_context_metadata"]
                .iter()
                .any(|name| candidate.get(name).children().next().is_some());
            self.add_pieces(candidate.get("content"));
        }
        body.get("choices").items().for_each(|choice| self.add_choice(choice));
        match &*kind {
            "content_block_start" => self.open(event.get("content_block")),
            "response.output_item.done" => {
                self.parts.truncate(self.finished_parts);
                self.add(event.get("item"));
                self.finished_parts = self.parts.len();
            }
            _ if !event.get("delta").is_null() => self.add_delta(&kind, event.get("delta")),
            _ if event.get("start").is_object() => self.open(event.get("start")),
            _ if self.finished_parts == 0 => {
                let output = Some(body.get("output").get("message")).filter(|it| it.is_object());
                let whole = [output.unwrap_or(body.get("output")), body.get("content")];
                for whole in whole.into_iter().filter(|whole| whole.children().next().is_some()) {
                    self.parts.clear();
                    self.add(whole);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, node: &Json<'_>) {
        let is_outside = |item: &Json<'_>| {
            let kind = item.get("type").text().unwrap_or_default();
            let is_of_clients_tools = kind.starts_with("tool_search");
            (kind.ends_with("_tool_result") && !is_of_clients_tools)
                || matches!(&*kind, "web_search_call" | "mcp_call" | "mcp_list_tools" | "shell_call_output")
                || item.get("annotations").items().next().is_some()
        };
        self.has_outside_content |= node.items().any(is_outside);
        if self.parts.len() < MAX_PARTS && self.streamed < MAX_TEXT {
            self.streamed += node.raw().len();
            add_parts(node, "assistant", &mut self.parts);
        }
    }

    /// A block whose deltas follow.
    fn open(&mut self, block: &Json<'_>) {
        let before = self.parts.len();
        self.add(block);
        if self.parts.len() == before && before < MAX_PARTS {
            let is_thinking = block.get("type").text().is_some_and(|kind| kind == "thinking");
            self.parts.push(Part::new("assistant", if is_thinking { PartKind::Thinking } else { PartKind::Text }, ""));
        }
    }

    /// Gemini streams whole parts, of which those of text belong together.
    fn add_pieces(&mut self, content: &Json<'_>) {
        for piece in content.get("parts").items() {
            match piece.get("text").text() {
                Some(text) if piece.get("thought").raw() == "true" => self.append(PartKind::Thinking, &text),
                Some(text) => self.append(PartKind::Text, &text),
                None => self.add(piece),
            }
        }
    }

    fn add_choice(&mut self, choice: &Json<'_>) {
        let delta = choice.get("delta");
        self.add(choice.get("message"));
        self.has_outside_content |= delta.get("annotations").items().next().is_some();
        for (kind, text) in [
            (PartKind::Thinking, delta.get("reasoning_content").text().or(delta.get("reasoning").text())),
            (PartKind::Text, delta.get("content").text().or(choice.get("text").text())),
        ] {
            text.iter().for_each(|text| self.append(kind, text));
        }
        for call in delta.get("tool_calls").items() {
            let (index, function) = (call.get("index").number(), call.get("function"));
            if let Some(name) =
                function.get("name").text().filter(|name| !name.is_empty() && self.parts.len() < MAX_PARTS)
            {
                self.open_calls.push((index, self.parts.len()));
                self.parts.push(Part { name: name.into(), ..Part::new("assistant", PartKind::ToolCall, "") });
            }
            if let Some(&(_, place)) = self.open_calls.iter().rfind(|(open, _)| *open == index) {
                self.append_to(place, &function.get("arguments").text().unwrap_or_default());
            }
        }
    }

    fn add_delta(&mut self, event: &str, delta: &Json<'_>) {
        let arguments = delta.get("partial_json").text().or(delta.get("tool_use").get("input").text());
        let thinking = delta.get("thinking").text().or(delta.get("reasoning_content").get("text").text());
        match (arguments, thinking, delta.get("text").text().or(delta.text())) {
            (Some(arguments), ..) if !arguments.is_empty() => {
                // A call opens with empty arguments, which its deltas replace.
                self.parts.last_mut().filter(|call| call.text == "{}").into_iter().for_each(|call| call.text.clear());
                self.append_to(self.parts.len().saturating_sub(1), &arguments);
            }
            (_, Some(thinking), _) => self.append(PartKind::Thinking, &thinking),
            (.., Some(text)) if event.contains("reasoning") => self.append(PartKind::Thinking, &text),
            (.., Some(text)) => self.append(PartKind::Text, &text),
            _ => {}
        }
    }

    fn append(&mut self, kind: PartKind, text: &str) {
        let goes_on = self.parts.len() > self.finished_parts && self.parts.last().is_some_and(|last| last.kind == kind);
        if !goes_on && !text.is_empty() && self.parts.len() < MAX_PARTS {
            self.parts.push(Part::new("assistant", kind, ""));
        }
        self.append_to(self.parts.len().saturating_sub(1), text);
    }

    fn append_to(&mut self, place: usize, text: &str) {
        self.streamed += text.len();
        if let Some(part) = self.parts.get_mut(place).filter(|_| self.streamed < MAX_TEXT) {
            part.text.push_str(text);
        }
    }

    /// What the provider did not count is estimated. This waits for the price list.
    pub fn outcome(mut self, call: &Call) -> Outcome {
        self.parts.retain(|part| !part.text.is_empty() || part.kind == PartKind::ToolCall);
        let calls = self.parts.iter_mut().filter(|part| part.kind == PartKind::ToolCall);
        calls.for_each(|call| call.text = canonical(&call.text));
        // Servers that cannot count say zero.
        let counted = Tokens::of_usage(self.usage, self.service_tier).filter(|it| it.total() > 0 || call.is_warm_up);
        let is_estimated = counted.is_none() || !self.has_final_count;
        let mut tokens = counted.unwrap_or_else(|| Tokens::new(call.estimate.input(), 0));
        if is_estimated && call.format != Format::Embeddings && !call.is_warm_up {
            let said = self.parts.iter().map(|part| (part.name.len() + part.text.len()) as u64).sum::<u64>();
            // Reasoning is paid for, and may not show.
            let output = if said == 0 { call.estimate.output() } else { said.div_ceil(BYTES_PER_TOKEN) };
            tokens.raise_output_to(output);
        }
        Outcome { model: self.model, tokens, is_estimated, parts: self.parts }
    }
}
