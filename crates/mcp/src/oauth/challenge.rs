//! What a server says in `WWW-Authenticate` when it wants a token, or one with more scopes.

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub resource_metadata: Option<String>,
    pub scope: Option<String>,
}

impl Challenge {
    pub(crate) fn in_answer(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let values = Vec::from_iter(headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok()));
        let text = Some(values.join(",")).filter(|text| !text.is_empty())?;
        let asks = status == StatusCode::UNAUTHORIZED
            || (status == StatusCode::FORBIDDEN && parameter(&text, "error").as_deref() == Some("insufficient_scope"));
        asks.then(|| Self {
            resource_metadata: parameter(&text, "resource_metadata"),
            scope: parameter(&text, "scope"),
        })
    }
}

/// Commas part the parameters, except in quotes.
fn parameter(text: &str, name: &str) -> Option<String> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let mut parts = text.split(|mark| {
        is_quoted ^= mark == '"' && !is_escaped;
        is_escaped = mark == '\\' && !is_escaped;
        mark == ',' && !is_quoted
    });
    parts.find_map(|part| {
        let (key, value) = part.split_once('=')?;
        let is_wanted = key.split_whitespace().last()?.eq_ignore_ascii_case(name) && value.len() <= 4096;
        is_wanted.then(|| value.trim().trim_matches('"').replace('\\', ""))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_not_taken_from_within_another() {
        let text = r#"Basic realm="a", Bearer error_description="no \", scope=x", Scope="read write",resource_metadata=https://a.test/?b=c"#;
        assert_eq!(parameter(text, "scope").as_deref(), Some("read write"));
        assert_eq!(parameter(text, "resource_metadata").as_deref(), Some("https://a.test/?b=c"));
        assert_eq!(parameter(text, "error"), None);
    }
}
