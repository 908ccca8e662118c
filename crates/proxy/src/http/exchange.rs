//! One request: check its host, have it decided, show it to the observers, send it, and hand the answer back.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use enforce::{Enforcer, Pass, Refusal, RequestContext, RequestPass};
use http::header::{EXPECT, HOST, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::{self, Body};
use policy::{Host, Reason};

use crate::door::Sending;
use crate::greeting::check_name;
use crate::http::body::{AnyBody, BoxError, ResponseBody};
use crate::http::git::{self, BodyScan, Push, Reading, github, gitlab};
use crate::http::login_refresh::RefreshWatch;
use crate::http::mask::{CredentialMask, mask_interim};
use crate::http::model::ModelCall;
use crate::http::observer::{Direction, Observer};
use crate::http::outbox::InterimAnswers;
use crate::http::request_body::{Outgoing, READ_AHEAD, RequestBody};
use crate::http::scan::SecretScan;
use crate::http::session::Session;
use crate::http::signing::Signing;
use crate::http::upstream::Upstream;
use crate::http::websocket::{self, Frames};
use crate::http::{graphql, model};
use crate::stop::Stop;

/// How long a refused client may go on sending, so that it gets to read its answer.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// All that read a request's body or its answer, from the client's side to the origin's.
fn observers<'a>(request: &'a Arc<RequestPass>, push: Option<&'a Push>) -> impl Observer {
    (BodyScan(SecretScan(request), push), (ModelCall::new(request), (CredentialMask::new(request), Signing(request))))
}

pub(super) async fn answer(
    session: Arc<Session>,
    sending: Sending,
    request: Request<body::Incoming>,
    framed_well: bool,
) -> Result<Response<ResponseBody>, BoxError> {
    let (head, body) = request.into_parts();
    let is_http1 = head.version < Version::HTTP_2;
    let expects_continue = head.headers.contains_key(EXPECT);
    let mut body = RequestBody::new(AnyBody::Received(body));
    let mut sending = Some(sending);
    let uri = head.uri.clone();
    let mut stop = match &session.upstream {
        Ok(upstream) => {
            // Pinned here, or the future would be held and copied twice.
            let forwarded = pin!(forward(&session.door.enforcer, upstream, head, &mut body, framed_well));
            match until_quiet(forwarded, &mut sending).await {
                Ok(response) => return Ok(response),
                Err(Stop::HungUp) => return Err(h2::Error::from(h2::Reason::REFUSED_STREAM).into()),
                Err(stop) => stop,
            }
        }
        Err(Stop::Refused(refusal)) => {
            let mut refusal = refusal.clone();
            session.door.enforcer.scan_unsent_head(&mut refusal, &head);
            Stop::Refused(refusal)
        }
        Err(stop) => stop.clone(),
    };
    drop(sending);
    if !expects_continue && framed_well {
        let mut body = body.rest;
        // An HTTP/2 body of no stated length may be a conversation that waits for this answer.
        let timeout =
            if is_http1 || body.size_hint().exact().is_some() { DISCARD_TIMEOUT } else { DISCARD_TIMEOUT / 20 };
        let mut start = Vec::new();
        let discard = async {
            while let Some(Ok(frame)) = body.frame().await {
                start.extend(frame.data_ref().into_iter().flatten().take(READ_AHEAD - start.len()));
            }
        };
        let _ = tokio::time::timeout(timeout, discard).await;
        if let Stop::Refused(refusal) = &mut stop {
            session.door.enforcer.scan_unsent(refusal, &start, "the body");
        }
    }
    let closing = session.upstream.is_err() || !matches!(stop, Stop::Refused(_));
    let enforcer = &session.door.enforcer;
    let mut response = stop.response(&enforcer.log.run, is_http1 && closing);
    if let (Stop::Refused(refusal), Ok(upstream)) = (&stop, &session.upstream) {
        model::put_in_the_apis_words(&mut response, refusal, enforcer, &upstream.pass, uri.path());
    }
    Ok(response.map(ResponseBody::text))
}

/// Nobody can tell when a request has all left, so it stops counting as on its way out after a
/// second in which nothing moved. A command that ends need not wait for an answer.
async fn until_quiet<T>(mut work: Pin<&mut impl Future<Output = T>>, sending: &mut Option<Sending>) -> T {
    while let Some(progress) = sending.as_ref().map(|sending| sending.0.progress()) {
        match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            Ok(done) => return done,
            Err(_) => drop(sending.take_if(|sending| sending.0.progress() == progress)),
        }
    }
    work.await
}

/// Takes `body` once the request is on its way.
async fn forward(
    enforcer: &Arc<Enforcer>,
    upstream: &Upstream,
    mut head: Parts,
    body: &mut RequestBody,
    framed_well: bool,
) -> Result<Response<ResponseBody>, Stop> {
    let pass = &upstream.pass;
    if !framed_well || head.headers.get_all(HOST).iter().count() > 1 {
        let detail = "its length or its host is given in more than one way";
        return Err(Stop::BadRequest(enforcer.refuse_request(pass, &head, Reason::NotHttp, detail)));
    }
    // HTTP/1.0 may leave the host out. With it, the origin serves just the one that was allowed.
    if head.version == Version::HTTP_10
        && let Ok(host) = pass.host().with_port(pass.port()).parse()
    {
        head.headers.entry(HOST).or_insert(host);
    }
    let upgrade = check_host(&head, pass).and_then(|()| upgrade_of(&mut head, pass));
    let upgrade = upgrade.map_err(|(reason, detail)| enforcer.refuse_request(pass, &head, reason, &detail))?;

    let reading = match git::write_of(&head, body) {
        Some(kind) => Box::pin(git::read(kind, (enforcer, pass), &mut head, body)).await?,
        None => Reading::Other,
    };
    let push = match reading {
        // The push itself follows, and can then be refused with its reason or shown with its refs.
        Reading::Probe if !enforcer.would_pass(pass, &head) => return Ok(git::answer(Vec::new())),
        Reading::Push(push) => Some(push),
        Reading::Probe | Reading::Other => None,
    };
    match (send(enforcer, upstream, (head, body), upgrade, push.as_deref()).await, push) {
        (Err(Stop::Refused(refusal)), Some(push)) => {
            Box::pin(push.refuse(&refusal, &enforcer.log.run, body)).await.ok_or(refusal.into())
        }
        (outcome, _) => outcome,
    }
}

async fn decide(
    enforcer: &Arc<Enforcer>,
    upstream: &Upstream,
    head: &mut Parts,
    body: &mut RequestBody,
) -> Result<Arc<RequestPass>, Refusal> {
    let pass = &upstream.pass;
    let graphql_query = enforcer.reads_graphql(pass, head)
        && body.read_ahead(READ_AHEAD).await.is_some_and(|whole| graphql::only_queries(head, whole));
    if gitlab::may_hold_quick_action(enforcer, pass, head) {
        Box::pin(gitlab::refuse_quick_actions(enforcer, pass, head, body)).await?;
    }
    let (sent_as, judged_as) = match !graphql_query && github::may_be_mutation(enforcer, pass, head) {
        true => Box::pin(github::rest_equivalent(enforcer, upstream, head, body)).await.unzip(),
        false => (None, None),
    };
    let is_small = body.rest.size_hint().exact().is_some_and(|length| length <= READ_AHEAD as u64);
    let whole = match is_small && !head.headers.contains_key(EXPECT) && enforcer.may_ask() {
        true => body.read_ahead(READ_AHEAD).await,
        false => None,
    };
    let own_uri = judged_as.map(|uri| std::mem::replace(&mut head.uri, uri));
    let context = RequestContext { secure: upstream.secure, graphql_query, sent_as };
    let request = enforcer.request(pass, head, context, whole).await;
    own_uri.into_iter().for_each(|uri| head.uri = uri);
    request
}

async fn send(
    enforcer: &Arc<Enforcer>,
    upstream: &Upstream,
    (mut head, body): (Parts, &mut RequestBody),
    upgrade: Option<websocket::Kind>,
    push: Option<&Push>,
) -> Result<Response<ResponseBody>, Stop> {
    if let Some(push) = push {
        Box::pin(push.judge(enforcer)).await?;
    }
    let (pass, request) = (&upstream.pass, decide(enforcer, upstream, &mut head, body).await?);
    let (client_version, mut observers) =
        (head.version, (RefreshWatch::new(enforcer, &request, upstream.secure), observers(&request, push)));
    observers.request(&mut head, body).await?;
    let client_upgrade = head.extensions.remove::<hyper::upgrade::OnUpgrade>().zip(upgrade);
    let _interim = InterimAnswers::attach(&mut head, &request, mask_interim).await;
    let sent = upstream.send(Request::from_parts(head, Outgoing::take_from(body))).await;
    let mut response = request.refusal().map_or(sent, |refusal| Err(refusal.clone().into()))?;
    request.note_answer(response.status());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (client, kind) =
            client_upgrade.ok_or_else(|| Stop::unreachable(pass, &"the origin switched protocols unasked"))?;
        let (origin, request) = (hyper::upgrade::on(&mut response), request.clone());
        let frames =
            [Direction::ToOrigin, Direction::ToClient].map(|way| Frames::new(|| observers.message_filters(way)));
        let frames = (frames, observers.message_gate());
        tokio::spawn(async move {
            tokio::select! {
                () = request.connection().withdrawn() => {}
                _ = websocket::join(client, origin, kind, frames, &request) => {}
            }
        });
    }
    if client_version == Version::HTTP_2 || response.version() == Version::HTTP_2 {
        *response.version_mut() = client_version;
    }
    let (mut head, body) = response.into_parts();
    let body = observers.response(&mut head, AnyBody::Received(body)).map_err(|why| Stop::unreachable(pass, &why))?;
    Ok(Response::from_parts(head, ResponseBody::new(body, request.clone())))
}

/// Every host that the request names must be the connection's.
fn check_host(head: &Parts, pass: &Pass) -> Result<(), (Reason, String)> {
    let header = head.headers.get(HOST).map(|host| String::from_utf8_lossy(host.as_bytes()));
    let mut named =
        head.uri.authority().map(|authority| authority.as_str()).into_iter().chain(header.as_deref()).peekable();
    if named.peek().is_none() && matches!(pass.host(), Host::Name(name) if !name.is_localhost()) {
        return Err((Reason::NameMissing, "the request has no Host header".into()));
    }
    named.try_for_each(|text| check_name(text, Host::with_optional_port(text).ok().map(|(host, _)| host), pass.host()))
}

/// Leaves in the head only an offer to switch protocols that the door can see through.
fn upgrade_of(head: &mut Parts, pass: &Pass) -> Result<Option<websocket::Kind>, (Reason, String)> {
    if head.method == Method::CONNECT {
        return Err((Reason::NotHttp, "a tunnel within the connection could lead anywhere".into()));
    }
    let offers =
        Vec::from_iter(head.headers.get_all(UPGRADE).iter().map(|offer| offer.as_bytes().to_ascii_lowercase()));
    match &offers[..] {
        [] => Ok(None),
        [offer] if offer == b"websocket" => {
            // Compressed messages could be neither scanned nor masked.
            head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
            Ok(Some(websocket::Kind::WebSocket))
        }
        // After a switch to HTTP/2 or TLS, requests would pass unjudged. Any server may decline one.
        [offer]
            if !pass.is_inspected()
                && !offer.contains(&b',')
                && !["h2", "http", "tls"].iter().any(|name| offer.starts_with(name.as_bytes())) =>
        {
            Ok(Some(websocket::Kind::Other))
        }
        _ => {
            head.headers.remove(UPGRADE);
            head.headers.remove("http2-settings");
            Ok(None)
        }
    }
}
