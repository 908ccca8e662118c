//! Tells a GraphQL request that only reads, or makes one known change, from any other. In doubt, it may do anything.

use graphql_parser::query::{Definition, OperationDefinition, Selection, Value, parse_query};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use serde::Deserialize;

/// serde refuses a repeated or unknown key, of which a server might take the other one or run a
/// stored document.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Operation<V = serde::de::IgnoredAny> {
    query: String,
    variables: Option<V>,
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

#[derive(Deserialize)]
struct Variables {
    input: Input,
}

/// What GitHub's mutations act on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Input {
    pub repository_id: Option<String>,
    pub subject_id: Option<String>,
}

pub(super) struct Mutation {
    pub name: String,
    pub input: Input,
}

/// `None` unless the document is `mutation { NAME(input: $input) }` and nothing more.
pub(super) fn only_mutation(head: &Parts, body: &[u8]) -> Option<Mutation> {
    let is_object = is_plain_json(head) && body.trim_ascii_start().starts_with(b"{");
    let Operation::<Variables> { query, variables, .. } = serde_json::from_slice(body).ok().filter(|_| is_object)?;
    let document = parse_query::<String>(&query).ok()?;
    let [Definition::Operation(OperationDefinition::Mutation(mutation))] = &document.definitions[..] else {
        return None;
    };
    let [Selection::Field(field)] = &mutation.selection_set.items[..] else { return None };
    let takes_input = field.arguments == [("input".into(), Value::Variable("input".into()))];
    takes_input.then_some(Mutation { name: field.name.clone(), input: variables?.input })
}

/// As a form, or beside a query in the URL, the same bytes could mean something else.
pub(super) fn is_plain_json(head: &Parts) -> bool {
    let is_json = |kind: &http::HeaderValue| {
        let kind = kind.as_bytes().to_ascii_lowercase();
        matches!(
            &kind[..],
            b"application/json" | b"application/json; charset=utf-8" | b"application/json;charset=utf-8"
        )
    };
    let plain = head.headers.contains_key(CONTENT_TYPE) && head.headers.get_all(CONTENT_TYPE).iter().all(is_json);
    plain && head.uri.query().is_none() && !head.headers.contains_key(CONTENT_ENCODING)
}

pub(super) fn only_queries(head: &Parts, body: &[u8]) -> bool {
    if !is_plain_json(head) {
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
