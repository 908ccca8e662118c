//! Clients leave `"`, `<`, `>` and backticks raw in a request's target, and servers take them. hyper does not, so they
//! are percent-encoded before it reads them.

use crate::http::monitored::Monitor;

/// The places in `target` of the bytes that hyper would refuse.
pub(super) fn raw_places(target: &[u8]) -> impl Iterator<Item = usize> {
    let mut in_query = false;
    target.iter().enumerate().filter_map(move |(place, &byte)| {
        in_query |= byte == b'?';
        (matches!(byte, b'<' | b'>') || byte == if in_query { b'"' } else { b'`' }).then_some(place)
    })
}

/// `places` ascend.
pub(super) fn escaped(bytes: &[u8], places: &[usize]) -> Vec<u8> {
    let (mut escaped, mut done) = (Vec::new(), 0);
    for &place in places {
        escaped.extend_from_slice(&bytes[done..place]);
        escaped.extend(format!("%{:02X}", bytes[place]).bytes());
        done = place + 1;
    }
    escaped.extend_from_slice(&bytes[done..]);
    escaped
}

const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
/// What hyper announces.
const MAX_FRAME: usize = 16 * 1024;
const HEADERS: u8 = 1;

/// Follows an HTTP/2 client's frames, and rewrites the `:path` in those that need it.
pub(super) struct Http2Targets {
    /// What is left of the preface, or of a frame that is of no interest.
    skip: usize,
    /// The start of a frame that must be seen whole.
    held: Vec<u8>,
}

impl Default for Http2Targets {
    fn default() -> Self {
        Self { skip: PREFACE, held: Vec::new() }
    }
}

impl Monitor for Http2Targets {
    fn read(&mut self, fresh: &[u8]) -> Option<Vec<u8>> {
        let mut joined = std::mem::take(&mut self.held);
        let had_some = !joined.is_empty();
        if had_some {
            joined.extend_from_slice(fresh);
        }
        let bytes = if had_some { &joined } else { fresh };
        let (mut rewritten, mut copied, mut place) = (Vec::new(), 0, self.skip);
        while let Some(&[high, middle, low, kind, ..]) = bytes.get(place..place + FRAME_HEADER) {
            let length = u32::from_be_bytes([0, high, middle, low]) as usize;
            let end = place + FRAME_HEADER + length;
            if kind == HEADERS && length <= MAX_FRAME {
                let Some(frame) = bytes.get(place..end) else { break };
                if let Some(frame) = with_escaped_path(frame) {
                    rewritten.extend([&bytes[copied..place], &frame].concat());
                    copied = end;
                }
            }
            place = end;
        }
        let (passed, held) = bytes.split_at(place.min(bytes.len()));
        (self.skip, self.held) = (place - passed.len(), held.to_vec());
        (had_some || copied > 0 || !held.is_empty()).then(|| [&rewritten, &passed[copied..]].concat())
    }
}

/// `None` if the frame can stay as it is. The encodings are HPACK's, of RFC 7541.
fn with_escaped_path(frame: &[u8]) -> Option<Vec<u8>> {
    const PADDED: u8 = 0x08;
    const PRIORITY: u8 = 0x20;
    let has = |flag| usize::from(frame[4] & flag != 0);
    let mut rest = frame.get(FRAME_HEADER + has(PADDED) + 5 * has(PRIORITY)..)?;
    // The pseudo-headers come first, after at most two changes of the table's size.
    for _ in 0..8 {
        let bits = match rest.first()? {
            0x80.. => 7,
            0x40.. => 6,
            0x20.. => 5,
            _ => 4,
        };
        let index = take_integer(&mut rest, bits)?;
        let is_path = match (bits, index) {
            (7 | 5, _) => continue,
            (_, 0) => matches!(take_string(&mut rest)?, (false, b":path")),
            _ => matches!(index, 4 | 5),
        };
        let before = &frame[..frame.len() - rest.len()];
        let (is_coded, value) = take_string(&mut rest)?;
        if is_path {
            let path = if is_coded { huffman_decoded(value)? } else { value.to_vec() };
            let places = Some(Vec::from_iter(raw_places(&path))).filter(|places| !places.is_empty())?;
            let path = escaped(&path, &places);
            let mut frame = [before, &string_length(path.len()), &path, rest].concat();
            let length = Some(frame.len() - FRAME_HEADER).filter(|length| *length <= MAX_FRAME)?;
            frame[..3].copy_from_slice(&(length as u32).to_be_bytes()[1..]);
            return Some(frame);
        }
    }
    None
}

fn take_integer(bytes: &mut &[u8], bits: u32) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut value = usize::from(*bytes.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = bytes.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

/// With whether it is in the Huffman code.
fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<(bool, &'a [u8])> {
    let (is_coded, length) = (bytes.first()? & 0x80 != 0, take_integer(bytes, 7)?);
    Some((is_coded, bytes.split_off(..length)?))
}

fn string_length(length: usize) -> Vec<u8> {
    match length.checked_sub(127) {
        None => vec![length as u8],
        Some(more @ ..128) => vec![127, more as u8],
        Some(more) => vec![127, more as u8 | 0x80, (more >> 7) as u8],
    }
}

/// `None` for more than printable ASCII.
fn huffman_decoded(coded: &[u8]) -> Option<Vec<u8>> {
    /// The code is canonical, so the symbols of each length, from one bit up, define it.
    #[rustfmt::skip]
    const BY_LENGTH: [&[u8]; 19] = [
        b"", b"", b"", b"", b"012aceiost", b" %-./3456789=A_bdfghlmnpru", b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz", b"&*,;XZ",
        b"", b"!\"()?", b"'+|", b"#>", b"\0$@[]~", b"^}", b"<`{", b"", b"", b"", b"\\",
    ];
    let (mut text, mut length, mut rank) = (Vec::with_capacity(2 * coded.len()), 0, 0);
    for bit in coded.iter().flat_map(|byte| (0..8).rev().map(move |place| usize::from(byte >> place & 1))) {
        let symbols = BY_LENGTH.get(length)?;
        rank = 2 * rank + bit;
        (length, rank) = match symbols.get(rank) {
            Some(&symbol) => {
                text.push(symbol);
                (0, 0)
            }
            None => (length + 1, rank - symbols.len()),
        };
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 4, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn only_a_path_is_rewritten_however_the_bytes_arrive() {
        let stream = |path: &[u8]| {
            let block = [b"\x82\x41\x03a<b\x04", &string_length(path.len())[..], path, b"\x87"].concat();
            let headers = frame(HEADERS, &block);
            [vec![b'<'; PREFACE], headers.clone(), frame(0, &frame(HEADERS, b"\x04\x02/<")), headers].concat()
        };
        let (raw, wanted) = (format!("/`\"?`{}", "\"<>".repeat(40)), format!("/%60\"?`{}", "%22%3C%3E".repeat(40)));
        for size in [1, 2, 9, 50, 1000] {
            let mut targets = Http2Targets::default();
            let read = |piece: &[u8]| targets.read(piece).unwrap_or_else(|| piece.to_vec());
            assert_eq!(Vec::from_iter(stream(raw.as_bytes()).chunks(size).flat_map(read)), stream(wanted.as_bytes()));
        }
        assert_eq!(Http2Targets::default().read(&stream(b"/plain")), None);
    }
}
