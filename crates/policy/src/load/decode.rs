//! From the bytes of a file that people edit to its text.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytes;

use crate::{Complexity, UserError};

/// Decodes by the byte-order mark, and without one as UTF-8. What cannot be decoded becomes U+FFFD, so this is not
/// for secrets or for the messages of a protocol.
pub fn decode(bytes: &[u8]) -> Result<String, UserError> {
    let mut utf8 = Vec::with_capacity(bytes.len());
    DecodeReaderBytes::new(bytes).read_to_end(&mut utf8).map_err(|_| undecodable("the file"))?;
    Ok(String::from_utf8_lossy(&utf8).into_owned())
}

/// The same for a document that is to be parsed, which takes far more memory than its text.
pub fn decode_document(bytes: &[u8]) -> Result<String, UserError> {
    let text = decode(bytes)?;
    Complexity::of(&text).within(Complexity::FILE).map_err(|limit| {
        UserError::new(format!("the file is too large: {limit}"), "take out what is not needed, or join entries")
    })?;
    Ok(text)
}

/// The same for a file whose values are used as they stand: only a line that is a comment may hold U+FFFD.
pub fn decode_values(bytes: &[u8]) -> Result<String, UserError> {
    let text = decode_document(bytes)?;
    let lost = text.lines().position(|line| line.contains('\u{fffd}') && !line.trim_start().starts_with('#'));
    lost.map_or(Ok(text), |index| Err(undecodable(&format!("line {}", index + 1))))
}

pub(crate) fn undecodable(place: &str) -> UserError {
    UserError::new(format!("{place} is neither UTF-8 nor UTF-16 text"), "save the file as UTF-8")
}

/// Why a whole file does not parse, if the cause is how it was saved or pasted.
pub(crate) fn file_error(text: &str) -> Option<UserError> {
    let (what, hint) = if text.chars().take(2).any(|character| character == '\0') {
        ("the file looks like UTF-16 with no byte-order mark", "save the file as UTF-8")
    } else if text.trim_start().starts_with("```") {
        ("the file begins with a Markdown code fence", "remove the two lines with ```")
    } else if text.contains('\r') && !text.contains('\n') {
        ("the file's lines end in a carriage return alone", "save the file with LF or CRLF line ends")
    } else {
        return None;
    };
    Some(UserError::new(what, hint))
}

/// The hint for a syntax error at `offset`, if its line has a character that is hard to see.
pub fn line_hint(text: &str, offset: usize) -> Option<&'static str> {
    const HINTS: [(char, &str); 3] = [
        ('\u{a0}', "this line has a no-break space (U+00A0): write a plain space in its place"),
        ('\u{feff}', "this line has a stray byte-order mark (U+FEFF): remove it"),
        ('\u{fffd}', "this line is neither UTF-8 nor UTF-16 text: save the file as UTF-8"),
    ];
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let line = [before.rsplit('\n').next()?, after.split('\n').next()?];
    HINTS.into_iter().find(|(character, _)| line.iter().any(|part| part.contains(*character))).map(|(_, hint)| hint)
}
