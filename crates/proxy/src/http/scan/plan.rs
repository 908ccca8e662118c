//! Decides how a request's body is scanned, reading ahead where that must be known before the head leaves.

use std::time::Duration;

use bytes::Bytes;
use enforce::RequestPass;
use http::header::EXPECT;
use http::request::Parts;
use policy::{GitWrite, OnFound, SecretActions, SecretKind};
use secrets::StreamScanner;

use crate::http::codec::{Decoder, UnknownCoding, remove_coding};
use crate::http::request_body::{READ_AHEAD, RequestBody};
use crate::http::scan::login::{self, MAX_LOGIN};

/// The same for a compressed body.
const COMPRESSED_READ_AHEAD: usize = 4 << 20;
/// A body of no stated length may be a conversation that waits for the origin.
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);

/// Marks a request of the tool guard, which has decided about the keys in its body already.
#[derive(Clone, Copy)]
pub(in crate::http) struct FromGuard;

/// Marks a request that signs the user in to an agent's provider, or renews that login. Its keys are the provider's own.
#[derive(Clone, Copy)]
pub(in crate::http) struct OwnSignIn;

pub(super) struct Plan {
    pub actions: SecretActions,
    pub coding: Coding,
    /// It may be a login, but is not sent before the origin asks for it.
    pub awaits_login: bool,
}

pub(super) enum Coding {
    Plain,
    Unknown(UnknownCoding),
    /// It goes on compressed, and a decoded copy is scanned.
    Kept(Decoder),
    /// It goes on compressed, and has been found to hold nothing.
    Clean,
    /// It goes on decoded, so that a secret can be overwritten. With its length then, if that is known.
    Removed(Decoder, Option<u64>),
}

/// Makes `head` describe the body that will be sent.
pub(super) async fn plan(body: &mut RequestBody, head: &mut Parts, request: &RequestPass) -> Plan {
    let mut actions = request.secret_actions();
    if head.extensions.get::<FromGuard>().is_some() || is_lfs_upload(head) {
        actions = actions.expecting_keys();
    }
    if head.extensions.get::<OwnSignIn>().is_some() {
        actions = actions.ignoring(SecretKind::Key).ignoring(SecretKind::Login);
    }
    let expects = head.headers.contains_key(EXPECT);
    let may_be_login =
        actions.on(SecretKind::Key) != actions.on(SecretKind::Login) && login::may_be_login(&head.headers);
    let awaits_login = may_be_login && expects && body.length().is_some_and(|length| length <= MAX_LOGIN as u64);
    if may_be_login
        && !expects
        && whole(body, MAX_LOGIN).await.is_some_and(|whole| login::is_login(whole, &request.scanner()))
    {
        actions = actions.expecting_keys();
    }
    // A small body that will be refused is refused before any of the request is sent.
    if actions.includes(OnFound::Deny) && !expects && body.length().is_some() {
        whole(body, READ_AHEAD).await;
    }
    let coding = match Decoder::for_body(&head.headers) {
        Ok(None) => Coding::Plain,
        Ok(Some(decoder)) if request.on_found().is_some() => Coding::Kept(decoder),
        Ok(Some(decoder)) => Box::pin(choose_coding(body, head, request, actions, decoder)).await,
        Err(why) => Coding::Unknown(why),
    };
    if let Coding::Kept(_) = coding {
        // Nothing can be overwritten within compressed bytes.
        actions = actions.replacing(OnFound::Redact, OnFound::Deny);
    }
    Plan { actions, coding, awaits_login }
}

/// All of the body, if it has at most `limit` bytes and comes without waiting for the origin.
async fn whole(body: &mut RequestBody, limit: usize) -> Option<&[u8]> {
    match body.length() {
        Some(length) if length > limit as u64 => None,
        Some(_) => body.read_ahead(limit).await,
        None => tokio::time::timeout(READ_AHEAD_TIMEOUT, body.read_ahead(limit)).await.ok()?,
    }
}

/// A body stays compressed unless it holds something to redact, or is too long to tell.
async fn choose_coding(
    body: &mut RequestBody,
    head: &mut Parts,
    request: &RequestPass,
    actions: SecretActions,
    decoder: Decoder,
) -> Coding {
    let length = match (whole(body, COMPRESSED_READ_AHEAD).await, Decoder::for_body(&head.headers)) {
        (Some(whole), Ok(Some(trial))) => {
            match scan_compressed(whole, trial, StreamScanner::with_actions(request.scanner(), actions)).await {
                Some((None, _)) => return Coding::Clean,
                Some((Some(OnFound::Redact), length)) => Some(length),
                _ => return Coding::Kept(decoder),
            }
        }
        _ if actions.includes(OnFound::Redact) => None,
        _ => return Coding::Kept(decoder),
    };
    remove_coding(head, length);
    Coding::Removed(decoder, length)
}

/// The strictest action that a compressed body calls for, and its decoded length. `None` if it is broken.
async fn scan_compressed(
    compressed: &[u8],
    mut decoder: Decoder,
    mut stream: StreamScanner,
) -> Option<(Option<OnFound>, u64)> {
    let (mut found, mut strictest, mut length) = (Vec::new(), None, 0);
    decoder.feed(Bytes::copy_from_slice(compressed));
    while let Some(piece) = decoder.next().ok()? {
        length += piece.len() as u64;
        stream.push(piece, &mut found);
        strictest = strictest.max(found.drain(..).map(|(_, action)| action).max());
        tokio::task::coop::consume_budget().await;
    }
    stream.finish(&mut found);
    decoder.is_whole().then(|| (strictest.max(found.iter().map(|(_, action)| *action).max()), length))
}

/// Whether it uploads one of a repository's large files, which may hold a test's keys as any other may.
fn is_lfs_upload(head: &Parts) -> bool {
    let path = head.uri.path();
    let is_for_github =
        head.headers.get(http::header::HOST).is_some_and(|host| host == "github-cloud.s3.amazonaws.com");
    head.method == http::Method::PUT
        && ((is_for_github && path.starts_with("/alambic/media/"))
            || matches!(GitWrite::at(path), Some((GitWrite::Lfs, _))))
}
