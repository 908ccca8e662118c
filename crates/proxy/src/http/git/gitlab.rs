//! What GitLab needs beyond the rules of its bundles: it obeys commands in text, and puts tokens in ordinary answers.

use enforce::{Enforcer, Pass, QUICK_ACTION, Refusal, RequestPass};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, Method};
use policy::{Host, Reason};
use protocols::Json;

use crate::http::graphql;
use crate::http::request_body::{READ_AHEAD, RequestBody};

fn is_gitlab(pass: &Pass) -> bool {
    matches!(pass.host(), Host::Name(name) if name.as_str() == "gitlab.com")
}

/// The fields that hold secrets in the JSON with which the host answers this request.
pub(in crate::http) fn secret_fields(request: &RequestPass, head: &Parts) -> Option<Vec<&'static str>> {
    if !request.carries_credential() || !is_gitlab(request.connection()) {
        return None;
    }
    let path = policy::Request::new("GET", head.uri.path(), true);
    let mut fields = vec!["runners_token", "invite_token"];
    // A webhook's URL is often all that it takes to post there. The route is `/api/v4/projects/ID/hooks`.
    if path.segments_at(4).any(|it| it == b"hooks" || it.starts_with(b"hooks.")) {
        fields.extend(["url", "custom_webhook_template"]);
    }
    // LFS gets a token for the repository. The lent credential takes its place in the requests that follow.
    if head.method == Method::POST && path.has_segment("lfs") {
        fields.push("Authorization");
    }
    Some(fields)
}

pub(in crate::http) fn is_json(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    kind.split(';').next().is_some_and(|kind| kind.trim_end().ends_with("json"))
}

pub(in crate::http) fn may_hold_quick_action(enforcer: &Enforcer, pass: &Pass, head: &Parts) -> bool {
    !head.method.is_safe()
        && is_gitlab(pass)
        && policy::Request::new("POST", head.uri.path(), true).has_segment("merge_requests")
        && enforcer.generation().policy.document().uses.contains("gitlab:contribute")
}

/// GitLab obeys `/merge` and its like in a comment or a description.
pub(in crate::http) async fn refuse_quick_actions(
    enforcer: &Enforcer,
    pass: &Pass,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<(), Refusal> {
    if body.is_empty() && head.uri.query().is_none() {
        return Ok(());
    }
    let whole = body.read_ahead(READ_AHEAD).await.filter(|_| graphql::is_plain_json(head));
    let detail = match whole.and_then(|whole| Json::parse(whole).ok()).map(|json| protocols::git::quick_action(&json)) {
        Some(None) => return Ok(()),
        Some(Some(word)) => format!("GitLab could take the line that begins `/{word:.20}` for {QUICK_ACTION}"),
        None => format!("it is not JSON alone, so it could hold {QUICK_ACTION}"),
    };
    Err(enforcer.refuse_request(pass, head, Reason::Denied, &detail))
}
