//! Recognises a login in a request's body, such as an OAuth refresh or a token exchange.

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use percent_encoding::percent_decode_str;
use secrets::Scanner;
use serde_json::{Map, Value};

pub(super) const MAX_LOGIN: usize = 32 * 1024;

/// Fields by which a body says that it is a login. Names are compared without case, `_` and `-`.
const MARKS: [&str; 3] = ["granttype", "tokentypehint", "username"];
/// How the name of a field ends that carries a login's key.
const KEY_FIELDS: [&str; 6] = ["token", "assertion", "jwt", "secret", "password", "code"];

pub(super) fn may_be_login(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    (kind.contains("json") || kind.contains("x-www-form-urlencoded")) && !headers.contains_key(CONTENT_ENCODING)
}

/// Whether `body` holds keys, and each is the value of a login's field.
pub(super) fn is_login(body: &[u8], scanner: &Scanner) -> bool {
    let Some(fields) = scanner.finds(body).then(|| fields_of(body)).flatten() else { return false };
    let plain = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
    let is_marked = fields.iter().any(|(name, _)| MARKS.contains(&plain(name).as_str()));
    let is_expected = |name: &str, value: &str| {
        // Many exchanges have no mark, but take a JSON Web Token that was issued for them.
        (is_marked || value.starts_with("eyJ"))
            && KEY_FIELDS.iter().any(|ending| plain(name).ends_with(ending))
            && !value.contains(char::is_whitespace)
    };
    let mut keys = fields.iter().filter(|(name, value)| scanner.finds(format!("{name}={value}").as_bytes())).peekable();
    keys.peek().is_some() && keys.all(|(name, value)| !scanner.finds(name.as_bytes()) && is_expected(name, value))
}

/// Of a JSON object or a form.
fn fields_of(body: &[u8]) -> Option<Vec<(String, String)>> {
    if let Ok(object) = serde_json::from_slice::<Map<String, Value>>(body) {
        let text = |value| if let Value::String(text) = value { text } else { format!(" {value}") };
        return Some(object.into_iter().map(|(name, value)| (name, text(value))).collect());
    }
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let fields =
        str::from_utf8(body).ok()?.trim_end().split('&').map(|field| field.split_once('=').unwrap_or((field, "")));
    Some(fields.map(|(name, value)| (decoded(name), decoded(value))).collect())
}
