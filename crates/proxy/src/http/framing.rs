//! Follows an HTTP/1 client's bytes from head to head, to see what hyper tidies away: a request
//! with both a length and chunks. hyper would pick one, but that is how requests are smuggled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use httparse::Status::{Complete, Partial};

use crate::http::monitored::Monitor;
use crate::http::raw_target::{escaped, raw_places};
use crate::http::{MAX_HEAD, MAX_HEADERS};

/// How many heads were read and found unambiguous, and are not answered yet.
#[derive(Clone, Default)]
pub(super) struct Heads(Arc<AtomicUsize>);

impl Heads {
    /// Whether the next request's framing has only one reading.
    pub(super) fn next_is_plain(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |heads| heads.checked_sub(1)).is_ok()
    }
}

#[derive(Clone, Copy, Default)]
enum Expecting {
    #[default]
    Head,
    Body(u64),
    ChunkSize,
    /// With the line end after it.
    Chunk(u64),
    Trailers,
    /// Nothing after this is vouched for.
    Nothing,
}

#[derive(Default)]
pub(super) struct FramingCheck {
    expecting: Expecting,
    /// The start of a head or line whose end has not come.
    unfinished: Vec<u8>,
    /// After an offer to switch protocols the bytes may be no HTTP, so none is changed.
    may_have_switched: bool,
    pub heads: Heads,
}

impl Monitor for FramingCheck {
    fn read(&mut self, fresh: &[u8]) -> Option<Vec<u8>> {
        let mut joined = std::mem::take(&mut self.unfinished);
        let mut bytes = if joined.is_empty() {
            fresh
        } else {
            joined.extend_from_slice(fresh);
            &joined
        };
        let mut raw = Vec::new();
        while !bytes.is_empty() {
            if matches!(self.expecting, Expecting::Head) && !self.may_have_switched {
                // `bytes` ends where `fresh` does, and what lies before that was escaped when it came.
                raw.extend(raw_in_target(bytes).filter_map(|place| (place + fresh.len()).checked_sub(bytes.len())));
            }
            match self.step(bytes) {
                Some((used, next)) => (bytes, self.expecting) = (&bytes[used..], next),
                None if bytes.len() > MAX_HEAD => (bytes, self.expecting) = (&[], Expecting::Nothing),
                None => self.unfinished = std::mem::take(&mut bytes).to_vec(),
            }
        }
        (!raw.is_empty()).then(|| escaped(fresh, &raw))
    }
}

/// `head` may be unfinished.
fn raw_in_target(head: &[u8]) -> impl Iterator<Item = usize> {
    let start = head.iter().position(|&byte| byte == b' ').map_or(head.len(), |space| space + 1);
    let target = head[start..].split(u8::is_ascii_whitespace).next().unwrap_or_default();
    raw_places(target).map(move |place| start + place)
}

impl FramingCheck {
    /// How many bytes the expected thing takes, and what comes next. `None` if it is not all there.
    fn step(&mut self, bytes: &[u8]) -> Option<(usize, Expecting)> {
        let lost = Some((bytes.len(), Expecting::Nothing));
        let skip = |left: u64, more: fn(u64) -> Expecting, then| match left.checked_sub(bytes.len() as u64) {
            Some(still @ 1..) => Some((bytes.len(), more(still))),
            _ => Some((left as usize, then)),
        };
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
        match self.expecting {
            Expecting::Nothing => lost,
            Expecting::Body(left) => skip(left, Expecting::Body, Expecting::Head),
            Expecting::Chunk(left) => skip(left, Expecting::Chunk, Expecting::ChunkSize),
            Expecting::ChunkSize => match httparse::parse_chunk_size(bytes) {
                Ok(Complete((used, 0))) => Some((used, Expecting::Trailers)),
                Ok(Complete((used, size))) => Some((used, Expecting::Chunk(size.saturating_add(2)))),
                Ok(Partial) => None,
                Err(_) => lost,
            },
            Expecting::Trailers => match httparse::parse_headers(bytes, &mut [httparse::EMPTY_HEADER; MAX_HEADERS]) {
                Ok(Complete((used, _))) => Some((used, Expecting::Head)),
                Ok(Partial) => None,
                Err(_) => lost,
            },
            Expecting::Head => {
                let mut request = httparse::Request::new(&mut []);
                match request
                    .parse_with_uninit_headers(bytes, &mut headers)
                    .map(|parsed| (parsed, body_of(request.headers)))
                {
                    Ok((Complete(used), Some(next))) => {
                        self.heads.0.fetch_add(1, Relaxed);
                        self.may_have_switched |=
                            request.headers.iter().any(|it| it.name.eq_ignore_ascii_case("upgrade"));
                        Some((used, next))
                    }
                    Ok((Partial, _)) => None,
                    _ => lost,
                }
            }
        }
    }
}

/// `None` if the headers are ambiguous.
fn body_of(headers: &[httparse::Header<'_>]) -> Option<Expecting> {
    let named = |name: &'static str| {
        headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
    };
    let (mut lengths, mut codings) = (named("content-length"), named("transfer-encoding"));
    match (lengths.next(), codings.next()) {
        (None, None) => Some(Expecting::Head),
        (Some(length), None) if lengths.all(|other| other == length) => {
            str::from_utf8(length).ok()?.parse().ok().map(Expecting::Body)
        }
        (None, Some(coding)) if coding.eq_ignore_ascii_case(b"chunked") && codings.next().is_none() => {
            Some(Expecting::ChunkSize)
        }
        _ => None,
    }
}

/// How many heads of a client's stream are vouched for.
#[cfg(feature = "fuzzing")]
pub(crate) fn plain_heads(pieces: &[&[u8]]) -> usize {
    let mut check = FramingCheck::default();
    pieces.iter().for_each(|piece| drop(check.read(piece)));
    check.heads.0.load(Relaxed)
}
