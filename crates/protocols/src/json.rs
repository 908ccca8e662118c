//! JSON as it was written. Unlike a parser that makes values, it keeps repeated keys, so that a body which reads in two
//! ways is noticed. It copies and unescapes no string until that is asked for, and most of a conversation never is.

use std::borrow::Cow;

const MAX_DEPTH: usize = 200;
const MAX_VALUES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not one JSON object in UTF-8")]
    Syntax,
    #[error("it is too large, or nests too deep")]
    TooLarge,
    #[error("it gives `{0}` twice, or in another spelling")]
    Ambiguous(&'static str),
    #[error("its `{0}` has a form that is not known")]
    Shape(&'static str),
    #[error("its content type is not JSON in UTF-8")]
    ContentType,
    #[error("its compression is broken or not known")]
    Compression,
    #[error("its URL can be read in more than one way")]
    Path,
}

#[derive(Debug)]
pub struct Json<'a> {
    raw: &'a str,
    /// Of an object, or of a list with empty keys. A list's numbers are left out: they are vectors, and many.
    children: Vec<(Cow<'a, str>, Json<'a>)>,
}

const ABSENT: &Json<'_> = &Json { raw: "null", children: Vec::new() };

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        let text = str::from_utf8(bytes).map_err(|_| Unreadable::Syntax)?;
        let mut parser = Parser { text: text.trim_start_matches('\u{feff}'), at: 0, values: 0 };
        let value = parser.value(0)?;
        parser.peek().map_or(Ok(value), |_| Err(Unreadable::Syntax))
    }

    pub fn raw(&self) -> &'a str {
        self.raw
    }

    pub fn is_object(&self) -> bool {
        self.raw.starts_with('{')
    }

    pub fn is_list(&self) -> bool {
        self.raw.starts_with('[')
    }

    pub(crate) fn is_text(&self) -> bool {
        self.raw.starts_with('"')
    }

    pub(crate) fn is_null(&self) -> bool {
        self.raw == "null"
    }

    pub fn text(&self) -> Option<Cow<'a, str>> {
        self.raw.strip_prefix('"')?.strip_suffix('"').map(unescaped)
    }

    pub(crate) fn number(&self) -> Option<u64> {
        // Protobuf's JSON may put a number in quotes.
        self.raw.trim_matches('"').parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number as u64)
    }

    /// An object's fields, or a list's items with empty keys.
    pub fn children(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.children.iter().map(|(key, value)| (&**key, value))
    }

    /// A list's items. Any other value is a list of one, as protobuf's JSON has it.
    pub(crate) fn items(&self) -> impl Iterator<Item = &Self> {
        let listed = self.children.iter().filter(|_| self.is_list()).map(|(_, item)| item);
        listed.chain((!self.is_list() && !self.is_null()).then_some(self))
    }

    /// The field `name`, which is in snake case, or null. For what no rule depends on.
    pub(crate) fn get(&self, name: &str) -> &Self {
        self.children().find(|(key, _)| is_spelling_of(key, name)).map_or(ABSENT, |(_, value)| value)
    }

    /// The same, if every server would take the same value for it.
    pub(crate) fn only(&self, name: &'static str) -> Result<&Self, Unreadable> {
        let mut alike = self.children().filter(|(key, _)| is_spelling_of(key, name));
        let is_camel_case = |key: &str| {
            let words = name.split('_').enumerate().flat_map(|(place, word)| {
                word.bytes()
                    .enumerate()
                    .map(move |(at, it)| if place > 0 && at == 0 { it.to_ascii_uppercase() } else { it })
            });
            key.bytes().eq(words)
        };
        match (alike.next(), alike.next()) {
            (None, _) => Ok(ABSENT),
            (Some((key, value)), None) if key == name || is_camel_case(key) => Ok(value),
            _ => Err(Unreadable::Ambiguous(name)),
        }
    }
}

/// Whether some server takes `key` for `name`. Protobuf takes camel case, and Go's JSON any case, with two letters
/// from beyond ASCII.
pub(crate) fn is_spelling_of(key: &str, name: &str) -> bool {
    folded(key).eq(folded(name))
}

pub(crate) fn folded(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| match c {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        c => c.to_ascii_lowercase(),
    })
}

/// Half of a surrogate pair, which a client leaves where it cuts a text, becomes U+FFFD.
fn unescaped(raw: &str) -> Cow<'_, str> {
    if !raw.contains('\\') {
        return raw.into();
    }
    let (mut text, mut rest) = (String::with_capacity(raw.len()), raw);
    while let Some(at) = rest.find('\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let units = std::iter::from_fn(|| {
            let (digits, after) = rest.strip_prefix("\\u")?.split_at_checked(4)?;
            u16::from_str_radix(digits, 16).ok().inspect(|_| rest = after)
        });
        let before = text.len();
        text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
        if text.len() == before {
            let mut after = rest[1..].chars();
            text.extend(after.next().map(|escaped| match escaped {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                'b' => '\u{8}',
                'f' => '\u{c}',
                other => other,
            }));
            rest = after.as_str();
        }
    }
    (text + rest).into()
}

/// A conversation is full of escaped quotes. Those are passed over a block at a time, in a loop that is vectorised.
fn closing_quote(text: &[u8]) -> Option<usize> {
    const BLOCK: usize = 32;
    let is_closing =
        |at: &usize| text[*at] == b'"' && text[..*at].iter().rev().take_while(|it| **it == b'\\').count() % 2 == 0;
    let may_close = |block: &[u8; BLOCK + 2]| {
        let at = |at: usize| (block[at + 2] == b'"') & ((block[at + 1] != b'\\') | (block[at] == b'\\'));
        (0..BLOCK).fold(false, |any, place| any | at(place))
    };
    let is_worth_reading =
        |start: &usize| start.checked_sub(2).and_then(|it| text[it..].first_chunk()).is_none_or(may_close);
    let starts = (0..text.len()).step_by(BLOCK).filter(is_worth_reading);
    starts.flat_map(|start| start..text.len().min(start + BLOCK)).find(is_closing)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    values: usize,
}

impl<'a> Parser<'a> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        let rest = &self.text.as_bytes()[self.at..];
        let skipped = rest.iter().position(|byte| !matches!(byte, b' ' | b'\n' | b'\t' | b'\r'))?;
        self.at += skipped;
        Some(rest[skipped])
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn value(&mut self, depth: usize) -> Result<Json<'a>, Unreadable> {
        let first = self.peek().ok_or(Unreadable::Syntax)?;
        let (start, mut children) = (self.at, Vec::new());
        match first {
            b'"' => drop(self.string()?),
            b'{' | b'[' => {
                self.at += 1;
                let close = if first == b'{' { b'}' } else { b']' };
                let mut is_first = true;
                while !self.take(close) {
                    if !std::mem::take(&mut is_first) && !self.take(b',') {
                        return Err(Unreadable::Syntax);
                    }
                    if depth >= MAX_DEPTH || self.values >= MAX_VALUES {
                        return Err(Unreadable::TooLarge);
                    }
                    let key = if first == b'{' { unescaped(self.string()?) } else { "".into() };
                    if first == b'{' && !self.take(b':') {
                        return Err(Unreadable::Syntax);
                    }
                    let child = self.value(depth + 1)?;
                    if first == b'{' || !matches!(child.raw.as_bytes()[0], b'-' | b'0'..=b'9') {
                        self.values += 1;
                        children.push((key, child));
                    }
                }
            }
            _ => {
                let rest = &self.text[start..];
                let word = ["true", "false", "null"].into_iter().find(|word| rest.starts_with(word));
                let digits = || rest.bytes().take_while(|byte| b"+-.0123456789eE".contains(byte)).count();
                self.at += word
                    .map(str::len)
                    .or(matches!(first, b'-' | b'0'..=b'9').then(digits))
                    .ok_or(Unreadable::Syntax)?;
            }
        }
        Ok(Json { raw: &self.text[start..self.at], children })
    }

    /// What lies between the quotes.
    fn string(&mut self) -> Result<&'a str, Unreadable> {
        if !self.take(b'"') {
            return Err(Unreadable::Syntax);
        }
        let rest = &self.text[self.at..];
        let end = closing_quote(rest.as_bytes()).ok_or(Unreadable::Syntax)?;
        self.at += end + 1;
        Ok(&rest[..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_ends_at_the_first_quote_that_is_not_escaped() {
        for (place, backslashes) in (0..100).flat_map(|place| (0..6).map(move |count| (place, count))) {
            let text = format!("{}{}\"{}\"", "a".repeat(place), "\\".repeat(backslashes), r#"b\""#.repeat(40));
            let end = if backslashes % 2 == 0 { place + backslashes } else { text.len() - 1 };
            assert_eq!(closing_quote(text.as_bytes()), Some(end), "{text}");
        }
        assert_eq!(closing_quote(br#"a\""#), None);
    }
}
