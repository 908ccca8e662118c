//! Finds the id and the role of a malformed message, so that whoever waits for it gets an error.

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Role {
    /// A banner, or a line of a log.
    #[default]
    Noise,
    Answer,
    Request,
    Notice,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outline {
    pub role: Role,
    /// Null unless it has just one.
    pub id: Value,
}

impl Outline {
    /// Goes by quotes and brackets alone, so no value within the outermost object needs to be valid.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        let object = bytes.strip_prefix(b"[").unwrap_or(bytes).trim_ascii_start();
        let Some(mut rest) = object.strip_prefix(b"{") else { return Self::default() };
        let (mut depth, mut ids) = (1_usize, Vec::new());
        let (mut is_rpc, mut has_method, mut has_outcome) = (false, false, false);
        while depth > 0
            && let Some((&byte, after)) = rest.split_first()
        {
            rest = after;
            match byte {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                b'"' => {
                    let key;
                    (key, rest) = split_at_quote(rest);
                    match (key, rest.trim_ascii_start().strip_prefix(b":").filter(|_| depth == 1)) {
                        (b"id", Some(value)) if ids.len() < 2 => ids.push(id_at(value)),
                        (b"jsonrpc", Some(_)) => is_rpc = true,
                        (b"method", Some(_)) => has_method = true,
                        (b"result" | b"error", Some(_)) => has_outcome = true,
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        let id = <[Value; 1]>::try_from(ids).map(|[id]| id).unwrap_or_default();
        // A log line may have an `id` or a `method` too.
        let role = match (has_method, id.is_null()) {
            (false, is_unnamed) if is_rpc || (has_outcome && !is_unnamed) => Role::Answer,
            (true, false) if is_rpc => Role::Request,
            (true, true) if is_rpc => Role::Notice,
            _ => Role::Noise,
        };
        Self { role, id }
    }
}

/// A string's content, and what follows its closing quote.
fn split_at_quote(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut at = 0;
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += offset;
        if bytes[at] == b'"' {
            return (&bytes[..at], &bytes[at + 1..]);
        }
        at += 2;
    }
    (bytes, &[])
}

fn id_at(bytes: &[u8]) -> Value {
    // A list in its place could be of any size.
    if bytes.trim_ascii_start().first().is_some_and(|first| b"[{".contains(first)) {
        return Value::Null;
    }
    let first = serde_json::Deserializer::from_slice(bytes).into_iter::<Value>().next();
    first.and_then(Result::ok).filter(|id| id.is_string() || id.is_number()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_outermost_id_is_found_whatever_surrounds_it() {
        let cases: [(&[u8], _, _); 10] = [
            (br#"{"jsonrpc": "2.0", "id": 7, "result": {"id": 8, "x": NaN}}"#, Role::Answer, json!(7)),
            (b"{\"result\":[\"caf\xe9 \\\"}]\\\\\", {\"id\": 8}],\"id\":\"a\"}", Role::Answer, json!("a")),
            (b"\xef\xbb\xbf [{\"id\":7,\"error\":{}}]", Role::Answer, json!(7)),
            (br#"{"jsonrpc":"2.0","id":7,"result":{"text":"cut \"#, Role::Answer, json!(7)),
            (br#"{"jsonrpc":"2.0","id":7,"id":8,"result":{}}"#, Role::Answer, Value::Null),
            (br#"{"jsonrpc":"2.0","id":7,"method":"m","params":NaN}"#, Role::Request, json!(7)),
            (br#"{"jsonrpc":"2.0","method":"m","params":NaN}"#, Role::Notice, Value::Null),
            (br#"{"level":"error","id":7,"about":{"result":1}}"#, Role::Noise, json!(7)),
            (br#"sending {"jsonrpc":"2.0","id":7,"result":{}}"#, Role::Noise, Value::Null),
            (b"", Role::Noise, Value::Null),
        ];
        for (bytes, role, id) in cases {
            assert_eq!(Outline::of(bytes), Outline { role, id }, "{}", bytes.escape_ascii());
        }
    }
}
