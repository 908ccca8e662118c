//! What GitHub needs so that a rule about a repository's pull requests means what it says.

use std::sync::Arc;

use enforce::{Enforcer, Pass, RequestContext};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::request::Parts;
use http::{Method, Request, Uri};
use http_body_util::{BodyExt, Limited};
use policy::Host;
use serde_json::{Value, json};

use crate::http::body::AnyBody;
use crate::http::graphql::{self, Mutation};
use crate::http::request_body::{Outgoing, READ_AHEAD, RequestBody};
use crate::http::upstream::Upstream;

const WHOSE: &str = "query($id: ID!) { node(id: $id) { ... on Repository { nameWithOwner } \
                     ... on PullRequest { number repository { nameWithOwner } } } }";

pub(in crate::http) fn may_be_mutation(enforcer: &Enforcer, pass: &Pass, head: &Parts) -> bool {
    head.method == Method::POST
        && matches!(pass.host(), Host::Name(name) if name.as_str() == "api.github.com")
        && head.uri.path() == "/graphql"
        && enforcer.bounds_pushes()
        && enforcer.is_unlisted(pass, head)
}

/// `gh` opens and comments on pull requests by GraphQL, which names a repository only by an opaque id. So GitHub is asked
/// whose that is, and the mutation is judged as the REST request that does the same. Returns its name, and that URL.
pub(in crate::http) async fn rest_equivalent(
    enforcer: &Arc<Enforcer>,
    upstream: &Upstream,
    head: &Parts,
    body: &mut RequestBody,
) -> Option<(&'static str, Uri)> {
    let Mutation { name, input } = graphql::only_mutation(head, body.read_ahead(READ_AHEAD).await?)?;
    let (name, path) = match &*name {
        "createPullRequest" => {
            let node = look_up(enforcer, upstream, head, &input.repository_id?).await?;
            ("createPullRequest", format!("/repos/{}/pulls", node["nameWithOwner"].as_str()?))
        }
        "addComment" => {
            let node = look_up(enforcer, upstream, head, &input.subject_id?).await?;
            let (repo, number) = (node["repository"]["nameWithOwner"].as_str()?, node["number"].as_u64()?);
            ("addComment", format!("/repos/{repo}/issues/{number}/comments"))
        }
        _ => return None,
    };
    let mut uri = head.uri.clone().into_parts();
    uri.path_and_query = Some(path.to_ascii_lowercase().parse().ok()?);
    Some((name, Uri::from_parts(uri).ok()?))
}

/// The lookup is a request like any of the run's: it is judged, recorded and given the credential.
async fn look_up(enforcer: &Arc<Enforcer>, upstream: &Upstream, like: &Parts, id: &str) -> Option<Value> {
    if id.len() > 128 || enforcer.generation().scanner().finds(id.as_bytes()) {
        return None;
    }
    let query = json!({ "query": WHOSE, "variables": { "id": id } }).to_string();
    let (mut head, ()) = Request::post(&like.uri).version(like.version).body(()).ok()?.into_parts();
    for name in [HOST, USER_AGENT, AUTHORIZATION, CONTENT_TYPE] {
        head.headers.extend(like.headers.get(&name).map(|value| (name, value.clone())));
    }
    head.headers.extend([(CONTENT_LENGTH, query.len().into()), (ACCEPT_ENCODING, "identity".parse().ok()?)]);
    let context = RequestContext { secure: upstream.secure, graphql_query: true, sent_as: None };
    let _request = enforcer.request(&upstream.pass, &mut head, context, Some(query.as_bytes())).await.ok()?;
    let body = Outgoing::take_from(&mut RequestBody::new(AnyBody::whole(query.into())));
    let answer = upstream.send(Request::from_parts(head, body)).await.ok()?.into_body();
    let answer = Limited::new(answer, READ_AHEAD).collect().await.ok()?.to_bytes();
    serde_json::from_slice::<Value>(&answer).ok()?.pointer_mut("/data/node").map(Value::take)
}
