//! Tells a GraphQL request that only reads from one that may write. In doubt, it may write.

use graphql_parser::query::{Definition, OperationDefinition, parse_query};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use serde::Deserialize;

/// serde refuses a repeated or unknown key, of which a server might take the other one or run a
/// stored document.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operation {
    query: String,
    #[serde(default, rename = "variables")]
    _variables: serde::de::IgnoredAny,
    #[serde(default, rename = "operationName")]
    _name: serde::de::IgnoredAny,
    #[serde(default, rename = "extensions")]
    _extensions: Option<Extensions>,
}

/// Apollo's clients say which they are. Any other extension may name a stored document.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extensions {
    #[serde(default, rename = "clientLibrary")]
    _library: serde::de::IgnoredAny,
}

pub(super) fn only_queries(head: &Parts, body: &[u8]) -> bool {
    // As a form, or beside a query in the URL, the same bytes could mean something else.
    let is_json = |kind: &http::HeaderValue| {
        let kind = kind.as_bytes().to_ascii_lowercase();
        matches!(
            &kind[..],
            b"application/json" | b"application/json; charset=utf-8" | b"application/json;charset=utf-8"
        )
    };
    let plain = head.headers.contains_key(CONTENT_TYPE) && head.headers.get_all(CONTENT_TYPE).iter().all(is_json);
    if !plain || head.uri.query().is_some() || head.headers.contains_key(CONTENT_ENCODING) {
        return false;
    }
    let operations: Result<Vec<Operation>, _> = match body.trim_ascii_start().first() {
        Some(b'[') => serde_json::from_slice(body),
        _ => serde_json::from_slice(body).map(|one| vec![one]),
    };
    operations.is_ok_and(|operations| {
        !operations.is_empty() && operations.iter().all(|operation| only_reads(&operation.query))
    })
}

fn only_reads(document: &str) -> bool {
    let reads = |definition: &Definition<'_, String>| {
        !matches!(
            definition,
            Definition::Operation(OperationDefinition::Mutation(_) | OperationDefinition::Subscription(_))
        )
    };
    parse_query::<String>(document).is_ok_and(|document| document.definitions.iter().all(reads))
}
