//! One JSON-RPC message: its text, which is forwarded, and its value. Ambiguous text is refused.

use std::collections::HashMap;
use std::fmt;

use policy::{Complexity, Reason};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::outline::Outline;

pub(crate) const MAX_MESSAGE: usize = 64 << 20;

const NOT_JSON: i64 = -32700;
pub(crate) const INVALID: i64 = -32600;
pub(crate) const NO_SUCH_METHOD: i64 = -32601;
pub(crate) const BAD_PARAMETERS: i64 = -32602;
pub(crate) const FAILED: i64 = -32603;
pub(crate) const HEADER_MISMATCH: i64 = -32020;

/// The `_meta` key by which a request of the stateless revision names its revision.
/// The key of `_meta`, or of an error's `data`, that holds the reason of a refusal.
pub(crate) const REFUSAL: &str = "doorward/refusal";
/// The key of an error's `data` that holds the reason for which the door refused a server's URL.
pub const URL_REFUSAL: &str = "doorward/url-refusal";
/// The key of an error's `data` that holds the status with which a server's URL answered.
pub const HTTP_STATUS: &str = "doorward/status";
pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const FIRST_STATELESS: &str = "2026-07-28";

/// The keys by which the guard decides.
const JUDGED_KEYS: &[&str] = &[
    "id",
    "method",
    "params",
    "result",
    "error",
    "name",
    "arguments",
    "uri",
    "ref",
    "type",
    "notifications",
    "resourceSubscriptions",
];

#[derive(Clone, Debug)]
pub(crate) struct Message {
    /// On one line.
    pub text: String,
    pub value: Value,
}

/// Why some bytes are not a valid message. It quotes none of them.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MessageError {
    #[error("a message may have at most 64 MiB")]
    TooLarge,
    #[error("a message may have at most 127 levels")]
    TooDeep,
    #[error("a message may have at most 1,000,000 values and 100,000 objects")]
    TooManyValues,
    #[error("a message must be UTF-8")]
    NotUtf8,
    #[error("that is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("{0}")]
    RepeatedKey(serde_json::Error),
    #[error("batches are not part of MCP; send each message alone")]
    Batch,
    #[error("a message must be an object")]
    NotAnObject,
    #[error("that is neither a request, a notification nor a response")]
    UnknownKind,
    #[error("a key differs from one of the protocol's only in letter case")]
    CaseVariant,
}

/// Bytes that are not a valid message, and why.
pub(crate) struct Malformed {
    pub bytes: Vec<u8>,
    pub error: MessageError,
}

/// A message that is refused before any rule sees it, with the id under which to answer.
#[derive(Debug)]
pub(crate) struct Rejection {
    id: Value,
    code: i64,
    pub reason: Reason,
    pub why: String,
}

impl Rejection {
    pub(crate) fn new(id: &Value, code: i64, why: impl fmt::Display) -> Self {
        Self { id: id.clone(), code, reason: Reason::Denied, why: why.to_string() }
    }

    pub(crate) fn malformed(id: &Value, error: &MessageError) -> Self {
        match error {
            MessageError::NotUtf8 | MessageError::NotJson(_) => Self::new(id, NOT_JSON, error),
            MessageError::TooLarge | MessageError::TooDeep | MessageError::TooManyValues => {
                Self { reason: Reason::LimitReached, ..Self::new(id, INVALID, error) }
            }
            _ => Self::new(id, INVALID, error),
        }
    }

    pub(crate) fn too_large() -> Self {
        Self::malformed(&Value::Null, &MessageError::TooLarge)
    }

    pub(crate) fn answer(&self) -> Message {
        Message::error(&self.id, self.code, &format!("doorward: {}", self.why))
    }
}

/// A server in JavaScript answers the id 1.0 as 1.
pub(crate) fn is_same_id(id: &Value, other: &Value) -> bool {
    id == other || ((id.is_f64() || other.is_f64()) && id.as_f64() == other.as_f64())
}

/// Go's decoder takes `Name` for `name`, and `ſ` for `s`.
pub(crate) fn is_case_variant(key: &str, of: &str) -> bool {
    let folded = |text: &str| text.to_uppercase().to_lowercase();
    key != of && if key.is_ascii() && of.is_ascii() { key.eq_ignore_ascii_case(of) } else { folded(key) == folded(of) }
}

impl Message {
    pub(crate) fn parse(bytes: Vec<u8>) -> Result<Self, Rejection> {
        Self::read(bytes).map_err(|Malformed { bytes, error }| Rejection::malformed(&Outline::of(&bytes).id, &error))
    }

    pub(crate) fn read(bytes: Vec<u8>) -> Result<Self, Malformed> {
        let text = String::from_utf8(bytes)
            .map_err(|error| Malformed { bytes: error.into_bytes(), error: MessageError::NotUtf8 })?;
        let malformed = |error| Malformed { bytes: text.as_bytes().into(), error };
        // Every value takes a byte at least, so a short message needs no count.
        if text.len() > 100_000 && Complexity::of_json(text.as_bytes()).within(Complexity::MESSAGE).is_err() {
            return Err(malformed(MessageError::TooManyValues));
        }
        let read = serde_json::from_str(&text).or_else(|_| serde_json::from_str(&replace_lone_surrogates(&text)));
        let Strict(value) = read.map_err(|error| match error.is_data() {
            true => malformed(MessageError::RepeatedKey(error)),
            // The parser tells this apart in no other way.
            false if error.to_string().starts_with("recursion limit") => malformed(MessageError::TooDeep),
            false => malformed(MessageError::NotJson(error)),
        })?;
        check_shape(&value).map_err(malformed)?;
        // Between tokens these mean nothing, but a reader of lines would find a second message there.
        let has_breaks = memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some();
        Ok(Self { text: if has_breaks { text.trim().replace(['\n', '\r'], " ") } else { text }, value })
    }

    pub(crate) fn of(mut value: Value) -> Self {
        value["jsonrpc"] = "2.0".into();
        Self { text: value.to_string(), value }
    }

    pub(crate) fn error(id: &Value, code: i64, text: &str) -> Self {
        Self::of(json!({ "id": id, "error": { "code": code, "message": text } }))
    }

    /// An error that says it is the guard's.
    pub(crate) fn failure(id: &Value, why: &str) -> Self {
        Self::error(id, FAILED, &format!("doorward: {why}"))
    }

    pub(crate) fn cancellation(id: &Value) -> Self {
        Self::of(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }))
    }

    pub(crate) fn method(&self) -> Option<&str> {
        self.value.get("method")?.as_str()
    }

    pub(crate) fn id(&self) -> &Value {
        &self.value["id"]
    }

    pub(crate) fn params(&self) -> &Value {
        &self.value["params"]
    }

    pub(crate) fn is_request(&self) -> bool {
        self.method().is_some() && !self.id().is_null()
    }

    pub(crate) fn is_response(&self) -> bool {
        self.method().is_none()
    }

    pub(crate) fn is_stateless(&self) -> bool {
        !self.params()["_meta"][VERSION].is_null()
    }

    /// The text of the value at `path`.
    pub(crate) fn raw(&self, path: &[&str]) -> Option<&str> {
        // Half a character in one key must not hide the others. The copy has the same offsets.
        let whole = replace_lone_surrogates(&self.text);
        let found = path.iter().try_fold(whole.as_str(), |text, key| {
            Some(serde_json::from_str::<HashMap<String, &RawValue>>(text).ok()?.get(*key)?.get())
        })?;
        let start = found.as_ptr().addr() - whole.as_ptr().addr();
        self.text.get(start..start + found.len())
    }

    /// Sets or adds the value at `path`, whose parent is there. The rest of the text stays as it is.
    pub(crate) fn set(&mut self, path: &[&str], value: Value) {
        self.set_text(path, &value.to_string(), value);
    }

    pub(crate) fn set_text(&mut self, path: &[&str], text: &str, value: Value) {
        let Some((key, parents)) = path.split_last() else { return };
        let offset_of = |part: &str| part.as_ptr().addr() - self.text.as_ptr().addr();
        let edit = match (self.raw(path), self.raw(parents).map(str::trim_start)) {
            (Some(old), _) => Some((offset_of(old)..offset_of(old) + old.len(), text.to_owned())),
            (None, Some(parent)) => parent.strip_prefix('{').map(|rest| {
                let comma = if rest.trim_start().starts_with('}') { "" } else { "," };
                (offset_of(rest)..offset_of(rest), format!("{}:{text}{comma}", json!(key)))
            }),
            (None, None) => None,
        };
        let parent = parents.iter().try_fold(&mut self.value, |value, key| value.get_mut(key));
        let Some(parent) = parent.and_then(Value::as_object_mut) else { return };
        parent.insert((*key).to_owned(), value);
        match edit {
            Some((range, text)) => self.text.replace_range(range, &text),
            None => self.text = self.value.to_string(),
        }
    }
}

fn check_shape(value: &Value) -> Result<(), MessageError> {
    let Value::Object(fields) = value else {
        return Err(if value.is_array() { MessageError::Batch } else { MessageError::NotAnObject });
    };
    let (id, outcomes) =
        (fields.get("id"), ["result", "error"].iter().filter(|key| fields.contains_key(**key)).count());
    let is_id = id.is_some_and(|id| id.is_string() || id.is_number());
    let is_valid = match fields.get("method") {
        Some(method) => method.is_string() && outcomes == 0 && (is_id || id.is_none()),
        None => outcomes > 0 && (is_id || fields.contains_key("error")),
    };
    if !is_valid {
        return Err(MessageError::UnknownKind);
    }
    let params = &value["params"];
    let tables = [value, params, &params["ref"], &params["notifications"]].into_iter().filter_map(Value::as_object);
    match tables.flat_map(Map::keys).any(|key| JUDGED_KEYS.iter().any(|known| is_case_variant(key, known))) {
        true => Err(MessageError::CaseVariant),
        false => Ok(()),
    }
}

/// JavaScript writes half of a surrogate pair when it cuts a text short. Each reads as U+FFFD.
fn replace_lone_surrogates(text: &str) -> String {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut whole, mut at) = (text.to_owned(), 0);
    while let Some(offset) = text.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 10,
            (Some(0xd800..0xe000), _) => whole.replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    whole
}

/// A value in which no key is repeated, since readers differ on which one counts.
struct Strict(Value);

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Strict(Value::Null)).map(Self)
    }
}

macro_rules! plain {
    ($($visit:ident $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    plain!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().map(|item| item.map(|Strict(value)| value)).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Strict(value))) = entries.next_entry()? {
            if fields.insert(key, value).is_some() {
                return Err(de::Error::custom("a key is repeated"));
            }
        }
        Ok(fields.into())
    }
}

/// At most `max_bytes` of it, cut between characters.
pub(crate) fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Message, Rejection> {
        Message::parse(text.into())
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        for (text, id, why) in [
            (r#"{"id":1,"method":"m","params":{"name":"a","n\u0061me":"b"}}"#, json!(1), "repeated"),
            (r#"{"id":1,"id":2,"method":"m"}"#, Value::Null, "repeated"),
            (r#"{"id":1,"method":"m","paramſ":{}}"#, json!(1), "letter case"),
            (r#"{"id":1,"method":"m","params":{"name":"a","Name":"b"}}"#, json!(1), "letter case"),
            (r#"{"id":1,"method":"m","result":{}}"#, json!(1), "neither"),
            (r#"{"id":null,"method":"m"}"#, Value::Null, "neither"),
            ("[1]", Value::Null, "batches"),
            (r#"{"id":1,"method":"m"} {}"#, json!(1), "not JSON"),
        ] {
            let rejection = parse(text).unwrap_err();
            assert!(rejection.id == id && rejection.why.contains(why), "{text}: {rejection:?}");
        }
        assert_eq!(parse("{\"method\":\r\"m\"}\r").unwrap().text, r#"{"method": "m"}"#);
    }

    #[test]
    fn an_edit_leaves_the_rest_of_the_text_alone() {
        let rest = r#""big": 123456789012345678901234567890, "cut": "\ud83d \ud83d\ude00 \\ud83d""#;
        let mut message = parse(&format!(r#"{{"id": 1, "result": {{{rest}}}}}"#)).unwrap();
        assert_eq!(message.value["result"]["cut"], "\u{fffd} 😀 \\ud83d");
        message.set(&["id"], json!("x"));
        message.set(&["result", "new"], json!(true));
        assert_eq!(message.text, format!(r#"{{"id": "x", "result": {{"new":true,{rest}}}}}"#));
        assert_eq!(parse(&message.text).unwrap().value, message.value);
    }

    #[test]
    fn half_a_character_in_a_key_does_not_keep_a_replaced_value_in_the_text() {
        let page = |tools| format!(r#"{{"\udc00": 0, "id": 1, "result": {{"\ud83d": 0, "tools": {tools}}}}}"#);
        for text in [page(r#"["hidden"]"#), page(r#"["hidden"]"#).replace(r"\udc00", "whole")] {
            let mut message = parse(&text).unwrap();
            message.set(&["result", "tools"], json!([]));
            assert_eq!(message.text, text.replace(r#"["hidden"]"#, "[]"));
        }
    }
}
