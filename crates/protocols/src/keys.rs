//! The keys that a request to a model's host carries, wherever a provider would take one from.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use policy::ModelTarget;

use crate::route::parameters;

const HEADERS: [&str; 5] = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key"];
const PARAMETERS: [&str; 7] =
    ["key", "api_key", "api-key", "access_token", "oauth_token", "bearer_token", "subscription-key"];
/// How a browser, which can set no header, gives a key for a WebSocket.
const SUBPROTOCOL: &str = "openai-insecure-api-key.";

#[derive(Debug, PartialEq)]
pub struct ShownKey {
    /// `None` in the URL.
    pub header: Option<&'static str>,
    pub key: String,
}

/// Whether a flat rate pays for a request, and not a key.
pub fn is_on_subscription(target: &ModelTarget, headers: &HeaderMap) -> bool {
    target.is_subscription
        || headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"Bearer sk-ant-oat"))
}

pub fn keys_in(headers: &HeaderMap, query: &str) -> Vec<ShownKey> {
    let values = |name| headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let mut keys = Vec::new();
    let mut add =
        |header, key: &str| keys.extend((!key.trim().is_empty()).then(|| ShownKey { header, key: key.trim().into() }));
    for (name, value) in HEADERS.into_iter().flat_map(|name| values(name).map(move |value| (name, value))) {
        let (scheme, rest) = value.trim().split_once(' ').unwrap_or((value.trim(), ""));
        add(Some(name), if scheme.eq_ignore_ascii_case("bearer") { rest } else { &value });
    }
    for offers in values("sec-websocket-protocol") {
        let keys = offers.split(',').filter_map(|offer| offer.trim().strip_prefix(SUBPROTOCOL));
        keys.for_each(|key| add(Some("sec-websocket-protocol"), key));
    }
    for cookies in values("cookie") {
        let is_login =
            |name: &str| ["sessionkey", "session-token"].iter().any(|it| name.to_ascii_lowercase().contains(it));
        let logins = cookies.split(';').filter_map(|cookie| cookie.split_once('=')).filter(|(name, _)| is_login(name));
        logins.for_each(|(_, key)| add(Some("cookie"), key));
    }
    parameters(query)
        .filter(|(name, _)| PARAMETERS.contains(&name.trim_start_matches('$')))
        .for_each(|(_, key)| add(None, &key));
    keys
}
