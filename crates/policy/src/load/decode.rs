//! From a file as people save it to the text that they meant.

use crate::{Complexity, UserError};

const NO_BREAK_SPACE: char = '\u{a0}';

/// Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, UserError> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => tidied(utf16(bytes, u16::from_le_bytes)?.as_bytes()),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => tidied(utf16(bytes, u16::from_be_bytes)?.as_bytes()),
        _ => tidied(bytes),
    }?;
    if text.trim_start().starts_with("```") {
        return Err(UserError::new("the file begins with a Markdown code fence", "remove the two lines with ```"));
    }
    Complexity::of(&text).within(Complexity::FILE).map_err(|limit| {
        UserError::new(format!("the file is too large: {limit}"), "take out what is not needed, or join entries")
    })?;
    Ok(text)
}

fn not_text(place: &str) -> UserError {
    UserError::new(format!("{place} is neither UTF-8 nor UTF-16 text"), "save the file as UTF-8")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, UserError> {
    let (pairs, odd) = bytes.as_chunks();
    let text = String::from_utf16(&Vec::from_iter(pairs.iter().map(|pair| unit(*pair))));
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| not_text("the file"))
}

/// Mends only what cannot change a value: one in quotes is left as it is.
fn tidied(mut bytes: &[u8]) -> Result<String, UserError> {
    while let Some(rest) = bytes.strip_prefix("\u{feff}".as_bytes()) {
        bytes = rest;
    }
    let line_end = if bytes.contains(&b'\n') { b'\r' } else { b'\n' };
    let bytes = Vec::from_iter(bytes.iter().map(|&byte| if byte == b'\r' { line_end } else { byte }));
    let (mut text, mut start) = (String::with_capacity(bytes.len()), 0);
    while start < bytes.len() {
        let (stretch, end) = Stretch::at(&bytes, start);
        match (stretch, str::from_utf8(&bytes[start..end])) {
            // Text pasted from a web page is often indented with no-break spaces.
            (Stretch::Plain, Ok(plain)) => text += &plain.replace(NO_BREAK_SPACE, " "),
            (_, Ok(kept)) => text += kept,
            // An older encoding does no harm in a comment. Latin-1 is the likeliest.
            (Stretch::Comment, Err(_)) => text.extend(bytes[start..end].iter().map(|&byte| char::from(byte))),
            (_, Err(error)) => {
                let line = bytes[..start + error.valid_up_to()].split(|&byte| byte == b'\n').count();
                return Err(not_text(&format!("line {line}")));
            }
        }
        start = end;
    }
    Ok(text)
}

/// The parts that TOML, YAML, JSON with comments and a list of hosts have in common.
#[derive(Clone, Copy)]
enum Stretch {
    Plain,
    Quoted,
    Comment,
}

impl Stretch {
    /// The stretch that begins at `start`, and where it ends.
    fn at(bytes: &[u8], start: usize) -> (Self, usize) {
        let Some((stretch, opening, closing)) = Self::opened(bytes, start) else {
            let next = (start..bytes.len()).find(|&at| Self::opened(bytes, at).is_some());
            return (Self::Plain, next.unwrap_or(bytes.len()));
        };
        let spans_lines = closing.len() > 1;
        let mut at = start + opening.len();
        while let Some(rest @ [byte, ..]) = bytes.get(at..) {
            if rest.starts_with(closing.as_bytes()) {
                // TOML lets a long string end with quotes of its own.
                let extra =
                    if closing.len() == 3 { rest[3..].iter().take_while(|&next| next == byte).count() } else { 0 };
                return (stretch, at + closing.len() + extra);
            }
            if *byte == b'\n' && !spans_lines {
                return (stretch, at);
            }
            at += if *byte == b'\\' && opening.starts_with('"') { 2 } else { 1 };
        }
        (stretch, bytes.len())
    }

    /// A quoted text or a comment that opens at `at`, with the marks around it.
    fn opened(bytes: &[u8], at: usize) -> Option<(Self, &'static str, &'static str)> {
        // Within a word, these two belong to an unquoted URL, path or name.
        let begins_word = || {
            let before = &bytes[..at];
            before.last().is_none_or(|byte| b" \t\r\n,={}[].".contains(byte)) || before.ends_with("\u{a0}".as_bytes())
        };
        match bytes[at..] {
            [b'#', ..] => Some((Self::Comment, "#", "\n")),
            [b'/', b'/', ..] if begins_word() => Some((Self::Comment, "//", "\n")),
            [b'/', b'*', ..] if begins_word() => Some((Self::Comment, "/*", "*/")),
            [b'"', b'"', b'"', ..] => Some((Self::Quoted, "\"\"\"", "\"\"\"")),
            [b'"', ..] => Some((Self::Quoted, "\"", "\"")),
            [b'\'', b'\'', b'\'', ..] if begins_word() => Some((Self::Quoted, "'''", "'''")),
            [b'\'', ..] if begins_word() => Some((Self::Quoted, "'", "'")),
            _ => None,
        }
    }
}
