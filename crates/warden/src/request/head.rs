//! Finds the secrets in a request's head, and redacts them if the policy says so.

use crate::scan::Scanner;
use http::header::{HeaderMap, HeaderValue};
use http::uri::{PathAndQuery, Uri};
use policy::OnFound;
use std::sync::Arc;

/// A detector's name, and where in the request it found something.
pub(super) type Finding = (Arc<str>, String);

pub(super) fn scan_target(scanner: &Scanner, uri: &mut Uri, on_found: OnFound, findings: &mut Vec<Finding>) {
    let Some(target) = uri.path_and_query() else { return };
    let cleaned =
        scanner.clean(target.as_str().as_bytes(), |detector| findings.push((detector.clone(), "the URL".into())));
    if let Some(cleaned) = cleaned.filter(|_| on_found == OnFound::Redact) {
        let mut parts = std::mem::take(uri).into_parts();
        // A user's pattern can swallow even the first slash.
        parts.path_and_query =
            Some(PathAndQuery::try_from([b"/", &cleaned[1..]].concat()).unwrap_or(PathAndQuery::from_static("/")));
        *uri = Uri::from_parts(parts).unwrap_or_default();
    }
}

pub(super) fn scan_headers(
    scanner: &Scanner,
    headers: &mut HeaderMap,
    on_found: OnFound,
    spared: impl Fn(&str) -> bool,
    findings: &mut Vec<Finding>,
) {
    let mut named_with_secrets = Vec::new();
    for (name, value) in headers.iter_mut().filter(|(name, _)| !spared(name.as_str())) {
        if scanner
            .clean(name.as_str().as_bytes(), |detector| findings.push((detector.clone(), "a header's name".into())))
            .is_some()
        {
            named_with_secrets.push(name.clone());
        }
        let place = || format!("the header {}", scanner.masked(name.as_str()));
        let cleaned = scanner.clean(value.as_bytes(), |detector| findings.push((detector.clone(), place())));
        if let Some(cleaned) = cleaned.filter(|_| on_found == OnFound::Redact) {
            *value = HeaderValue::from_bytes(&cleaned).unwrap_or(HeaderValue::from_static(""));
        }
    }
    for name in named_with_secrets.iter().filter(|_| on_found == OnFound::Redact) {
        headers.remove(name);
    }
}
