//! Reads server-sent events, and keeps the lines beside their data so that they can be sent on.

use std::time::Duration;

use http::HeaderValue;

use crate::message::MAX_MESSAGE;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Event {
    pub data: Vec<u8>,
    /// Each with its newline.
    pub other_lines: String,
}

#[derive(Default)]
pub(crate) struct Events {
    line: Vec<u8>,
    event: Event,
    after_return: bool,
    /// Where and when a broken stream may be resumed.
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

impl Events {
    /// The events that `chunk` ends. `None` once one has grown too large.
    pub(crate) fn feed(&mut self, mut chunk: &[u8]) -> Option<Vec<Event>> {
        let mut events = Vec::new();
        while !chunk.is_empty() {
            if std::mem::take(&mut self.after_return) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else { break };
            self.line.extend(&chunk[..end]);
            (self.after_return, chunk) = (chunk[end] == b'\r', &chunk[end + 1..]);
            events.extend(self.end_line());
        }
        self.line.extend(chunk);
        (self.line.len() + self.event.data.len() + self.event.other_lines.len() <= MAX_MESSAGE).then_some(events)
    }

    fn end_line(&mut self) -> Option<Event> {
        let whole = std::mem::take(&mut self.line);
        let line = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&whole);
        if line.is_empty() {
            return Some(std::mem::take(&mut self.event)).filter(|event| *event != Event::default());
        }
        let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.get(1..).unwrap_or_default().trim_ascii();
        match field {
            b"data" => self.event.data.extend(value.iter().chain(b"\n")),
            b"id" => self.last_id = Some(String::from_utf8_lossy(value).into_owned()),
            b"retry" => self.retry = String::from_utf8_lossy(value).parse().ok().map(Duration::from_millis),
            _ => {}
        }
        // What a client might take for data must not pass unread.
        if matches!(field, b"" | b"id" | b"retry" | b"event") {
            self.event.other_lines += &format!("{}\n", String::from_utf8_lossy(line));
        }
        None
    }

    /// Forgets an event that a broken stream left unfinished.
    pub(super) fn reset(&mut self) {
        (self.line, self.event, self.after_return) = Default::default();
    }
}

pub(crate) fn is_event_stream(kind: &HeaderValue) -> bool {
    kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_read_the_same_however_they_are_cut() {
        let stream = b"id: 7\r\ndata: {\r\ndata:}\r\n\r\n: alive\n\nretry: 50\rdata: 1\r\rdata: unfinished";
        for size in 1..stream.len() {
            let mut events = Events::default();
            let read = stream.chunks(size).flat_map(|chunk| events.feed(chunk).unwrap());
            let read = Vec::from_iter(read.map(|it| it.other_lines + str::from_utf8(&it.data).unwrap()));
            assert_eq!(read, ["id: 7\n{\n}\n", ": alive\n", "retry: 50\n1\n"]);
            assert_eq!((events.last_id.unwrap(), events.retry.unwrap().as_millis()), ("7".into(), 50));
        }
    }
}
