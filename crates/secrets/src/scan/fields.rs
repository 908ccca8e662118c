//! Overwrites the text of named fields in a stream of JSON, for secrets that are known only by where they stand.

use crate::scan::json::REDACTED;

/// Longer than any name that is looked for.
const MAX_NAME: usize = 64;

/// It holds nothing back, and changes no length.
pub struct FieldMask {
    names: Vec<&'static str>,
    /// The start of the string that is being read, or was read last.
    text: Vec<u8>,
    in_string: bool,
    escaped: bool,
    /// Whether the value that comes next, or is being read, belongs to one of `names`.
    is_secret: bool,
}

impl FieldMask {
    pub fn new(names: Vec<&'static str>) -> Self {
        Self { names, text: Vec::new(), in_string: false, escaped: false, is_secret: false }
    }

    pub fn apply(&mut self, chunk: &mut [u8]) {
        for byte in chunk {
            match (self.in_string, *byte) {
                (_, b'"') if !self.escaped => {
                    self.in_string = !self.in_string;
                    if self.in_string {
                        self.text.clear();
                    }
                }
                (true, read) => {
                    self.escaped = read == b'\\' && !self.escaped;
                    if self.is_secret {
                        *byte = REDACTED;
                    } else if self.text.len() < MAX_NAME {
                        self.text.push(read);
                    }
                }
                (false, b':') => self.is_secret = self.names.iter().any(|name| name.as_bytes() == self.text),
                (false, read) => self.is_secret &= read.is_ascii_whitespace(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_text_of_a_named_field_is_overwritten_wherever_the_stream_is_cut() {
        for (text, masked) in [
            (r#"[{"id":1,"key":"ab","name":"key"}]"#, r#"[{"id":1,"key":"**","name":"key"}]"#),
            ("{ \"key\" :\n \"a\\\"b\\\\\", \"c\": \"d\" }", "{ \"key\" :\n \"******\", \"c\": \"d\" }"),
            (r#"{"key":null,"a":"b","c":{"key":"d"}}"#, r#"{"key":null,"a":"b","c":{"key":"*"}}"#),
            (r#"{"keys":"a","text":"{\"key\":\"b\"}"}"#, r#"{"keys":"a","text":"{\"key\":\"b\"}"}"#),
        ] {
            for cut in 0..text.len() {
                let (mut bytes, mut mask) = (Vec::from(text), FieldMask::new(vec!["key"]));
                let (first, second) = bytes.split_at_mut(cut);
                mask.apply(first);
                mask.apply(second);
                assert_eq!(String::from_utf8(bytes).unwrap(), masked);
            }
        }
    }
}
