//! Measures a document before it is parsed. A parser's memory goes by the number of values and not by their bytes: a
//! table with one key is written in 6 bytes, and takes 700.

use toml_parser::lexer::TokenKind;

#[derive(Clone, Copy, Debug, Default)]
pub struct Complexity {
    values: usize,
    tables: usize,
    /// Punctuation, comments and line ends too, which parsers that edit a file keep.
    tokens: usize,
}

/// The limit that a document passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has over {0} {1}")]
pub struct TooLarge(usize, &'static str);

impl Complexity {
    /// The limit for a file that people edit.
    pub const FILE: Self = Self { values: 150_000, tables: 50_000, tokens: 1_000_000 };
    /// The limit for a message of a protocol.
    pub const MESSAGE: Self = Self { values: 1_000_000, tables: 100_000, tokens: usize::MAX };

    /// Of JSON, TOML, or lines of plain text.
    pub fn of(text: &str) -> Self {
        match text.trim_start().starts_with(['{', '/']) {
            true => Self::measure_json(text.as_bytes(), extra_values),
            false => Self::of_toml(text),
        }
    }

    /// It may have comments, and need not be valid.
    pub fn of_json(bytes: &[u8]) -> Self {
        Self::measure_json(bytes, |_| 0)
    }

    fn measure_json(mut rest: &[u8], extra_values: fn(&[u8]) -> usize) -> Self {
        let mut found = Self::default();
        while let [byte, tail @ ..] = rest {
            found.values += usize::from(matches!(byte, b',' | b'[' | b'{'));
            found.tables += usize::from(*byte == b'{');
            found.tokens += usize::from(matches!(byte, b',' | b'\n' | b'\r' | b'/'));
            rest = match (byte, tail) {
                (b'"' | b'\'', _) => {
                    let after = after_string(tail, *byte);
                    found.values += extra_values(&tail[..tail.len() - after.len()]);
                    after
                }
                (b'/', [b'/', ..]) => after(tail, b"\n"),
                (b'/', [b'*', comment @ ..]) => after(comment, b"*/"),
                _ => tail,
            };
        }
        found
    }

    fn of_toml(text: &str) -> Self {
        let (mut found, mut dots) = (Self::default(), 0);
        for token in toml_parser::Source::new(text).lex() {
            found.tokens += 1;
            match token.kind() {
                // Each dot in a key makes a table.
                TokenKind::Dot => dots += 1,
                TokenKind::Equals => {
                    found.values += 1;
                    found.tables += std::mem::take(&mut dots);
                }
                TokenKind::RightSquareBracket | TokenKind::LeftCurlyBracket => {
                    found.tables += 1 + std::mem::take(&mut dots);
                }
                TokenKind::LiteralString
                | TokenKind::BasicString
                | TokenKind::MlLiteralString
                | TokenKind::MlBasicString => {
                    found.values +=
                        text.as_bytes().get(token.span().start()..token.span().end()).map_or(0, extra_values)
                }
                TokenKind::Comma => found.values += 1,
                TokenKind::Newline => found.values += usize::from(std::mem::take(&mut dots) > 0),
                _ => {}
            }
        }
        found
    }

    pub fn within(self, limit: Self) -> Result<(), TooLarge> {
        let counts = [
            (self.values, TooLarge(limit.values, "values")),
            (self.tables, TooLarge(limit.tables, "tables")),
            (self.tokens, TooLarge(limit.tokens, "words, marks and line ends")),
        ];
        counts.into_iter().find(|(count, limit)| *count > limit.0).map_or(Ok(()), |(_, limit)| Err(limit))
    }
}

impl std::ops::AddAssign for Complexity {
    fn add_assign(&mut self, more: Self) {
        self.values += more.values;
        self.tables += more.tables;
        self.tokens += more.tokens;
    }
}

/// A rule with a method or a path takes about three times the memory of a host's name.
fn extra_values(text: &[u8]) -> usize {
    if memchr::memchr2(b'/', b' ', text).is_some() { 2 } else { 0 }
}

fn after<'a>(bytes: &'a [u8], end: &[u8]) -> &'a [u8] {
    memchr::memmem::find(bytes, end).map_or(&[], |at| &bytes[at + end.len()..])
}

fn after_string(mut bytes: &[u8], quote: u8) -> &[u8] {
    while let Some(at) = memchr::memchr2(quote, b'\\', bytes) {
        if bytes[at] == quote {
            return &bytes[at + 1..];
        }
        bytes = bytes.get(at + 2..).unwrap_or_default();
    }
    &[]
}
