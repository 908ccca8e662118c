//! Cuts an answer's body into its JSON events, however its bytes arrive.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::json::Json;

/// Of one event, or of an answer that comes whole. A longer one is not read.
const MAX_EVENT: usize = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Kind {
    #[default]
    NotKnownYet,
    Whole,
    ServerSent,
    /// Bedrock's binary frames.
    Amazon,
    Broken,
}

#[derive(Default)]
pub struct Framing {
    kind: Kind,
    unread: Vec<u8>,
    /// Of a server-sent event that has not ended.
    data: Vec<u8>,
    after_return: bool,
}

impl Framing {
    /// It goes by the first byte, since some servers give no content type.
    pub(crate) fn push(&mut self, mut chunk: &[u8], mut each: impl FnMut(&[u8])) {
        if self.kind == Kind::NotKnownYet {
            chunk = chunk.trim_ascii_start();
            self.kind = match chunk.first() {
                None => return,
                Some(b'{' | b'[') => Kind::Whole,
                Some(0) => Kind::Amazon,
                Some(_) => Kind::ServerSent,
            };
        }
        while self.kind == Kind::ServerSent && !chunk.is_empty() {
            if std::mem::take(&mut self.after_return) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else { break };
            self.unread.extend_from_slice(&chunk[..end]);
            (self.after_return, chunk) = (chunk[end] == b'\r', &chunk[end + 1..]);
            self.end_line(&mut each);
        }
        if self.unread.len() + self.data.len() + chunk.len() > MAX_EVENT {
            *self = Self { kind: Kind::Broken, ..Self::default() };
        }
        if self.kind != Kind::Broken {
            self.unread.extend_from_slice(chunk);
        }
        if self.kind == Kind::Amazon {
            let mut rest = &self.unread[..];
            while let Some((payload, after)) = amazon_frame(rest) {
                // A model's own event is wrapped in base64.
                let wrapped = Json::parse(payload).ok().and_then(|json| json.get("bytes").text());
                each(wrapped.and_then(|text| BASE64_STANDARD.decode(&*text).ok()).as_deref().unwrap_or(payload));
                rest = after;
            }
            let used = self.unread.len() - rest.len();
            self.unread.drain(..used);
        }
    }

    fn end_line(&mut self, each: &mut impl FnMut(&[u8])) {
        if let Some(data) = self.unread.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if self.unread.is_empty() && !self.data.is_empty() {
            each(&self.data);
            self.data.clear();
        }
        self.unread.clear();
    }

    pub(crate) fn is_whole_answer(&self) -> bool {
        self.kind == Kind::Whole
    }

    pub(crate) fn finish(&mut self, mut each: impl FnMut(&[u8])) {
        match self.kind {
            Kind::Whole => each(&self.unread),
            // The last event may lack its empty line.
            Kind::ServerSent => (0..2).for_each(|_| self.end_line(&mut each)),
            _ => {}
        }
        *self = Self { kind: Kind::Broken, ..Self::default() };
    }
}

/// The first frame's payload and what follows the frame, once it is whole. A frame is its length, its headers' length,
/// a checksum, the headers, the payload and another checksum.
fn amazon_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (frame, after) = bytes.split_at_checked(number(0)?.max(16))?;
    Some((frame.get(number(4)?.saturating_add(12)..frame.len() - 4).unwrap_or_default(), after))
}
