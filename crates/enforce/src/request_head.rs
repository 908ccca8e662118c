//! What a request is judged by: its method overrides, and the secrets in its head, which the policy may have redacted.

use std::sync::Arc;

use http::header::{HeaderMap, HeaderValue};
use http::uri::{PathAndQuery, Uri};
use policy::{OnFound, SecretActions};
use secrets::Scanner;

/// What the door knows of a request beside its head.
#[derive(Clone, Copy)]
pub struct RequestContext {
    pub secure: bool,
    pub graphql_query: bool,
    /// The GraphQL mutation that is sent in place of this request, and does the same.
    pub sent_as: Option<&'static str>,
}

/// All that is needed to judge a request again. A clone allocates only for method overrides.
#[derive(Clone)]
pub(crate) struct RequestFacts {
    pub method: http::Method,
    pub overrides: Vec<String>,
    /// With any secret masked. Only the clones of one request's facts share it.
    pub path: Arc<str>,
    pub envelope: RequestContext,
    pub credential: Option<Arc<str>>,
    pub was_approved: bool,
    pub size: Option<u64>,
}

pub(crate) struct Finding {
    pub detector: Arc<str>,
    /// Where in the request it is.
    pub place: String,
    pub action: OnFound,
}

impl Finding {
    pub(crate) fn detail(&self) -> String {
        format!("{} in {}", self.detector, self.place)
    }
}

/// `text` with what must be redacted overwritten, if there is any.
fn scan(
    scanner: &Scanner,
    text: &[u8],
    actions: SecretActions,
    place: impl Fn() -> String,
    findings: &mut Vec<Finding>,
) -> Option<Vec<u8>> {
    scanner.redact(text, actions.expecting_keys(), |detector, action| {
        findings.push(Finding { detector: detector.clone(), place: place(), action });
    })
}

/// Returns the redacted URL, if that is another.
pub(crate) fn scan_target(
    scanner: &Scanner,
    uri: &Uri,
    actions: SecretActions,
    findings: &mut Vec<Finding>,
) -> Option<Uri> {
    let cleaned = scan(scanner, uri.path_and_query()?.as_str().as_bytes(), actions, || "the URL".into(), findings)?;
    let mut parts = uri.clone().into_parts();
    // A user's pattern can swallow even the first slash.
    parts.path_and_query =
        Some(PathAndQuery::try_from([b"/", &cleaned[1..]].concat()).unwrap_or(PathAndQuery::from_static("/")));
    Some(Uri::from_parts(parts).unwrap_or_default())
}

pub(crate) fn scan_headers(
    scanner: &Scanner,
    headers: &mut HeaderMap,
    actions: SecretActions,
    spared: impl Fn(&str) -> bool,
    findings: &mut Vec<Finding>,
) {
    let mut named_with_secrets = Vec::new();
    for (name, value) in headers.iter_mut().filter(|(name, _)| !spared(name.as_str())) {
        if scan(scanner, name.as_str().as_bytes(), actions, || "a header's name".into(), findings).is_some() {
            named_with_secrets.push(name.clone());
        }
        let place = || format!("the header {}", scanner.masked(name.as_str()));
        if let Some(cleaned) = scan(scanner, value.as_bytes(), actions, place, findings) {
            *value = HeaderValue::from_bytes(&cleaned).unwrap_or(HeaderValue::from_static(""));
        }
    }
    for name in named_with_secrets {
        headers.remove(name);
    }
}

pub(crate) fn size_of_body(head: &http::request::Parts) -> Option<u64> {
    head.headers.get(http::header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Many frameworks obey these in place of the request's own method.
pub const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

pub(crate) fn overrides_in(headers: &HeaderMap) -> Vec<String> {
    let values = METHOD_OVERRIDES.map(|name| headers.get_all(name));
    values.iter().flatten().map(|method| String::from_utf8_lossy(method.as_bytes()).trim().to_owned()).collect()
}
