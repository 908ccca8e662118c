//! Reads a git push before it is judged, and refuses it in git's own protocol.

pub(super) mod github;
pub(super) mod gitlab;
mod pack;

use std::sync::Arc;
use std::time::Duration;

use enforce::{Enforcer, Pass, Refusal};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use policy::{GitWrite, Reason};
use protocols::git::{Commands, MAX_COMMANDS, Malformed, lfs_only_downloads};

use crate::http::body::{AnyBody, ResponseBody};
use crate::http::codec::{DecodedBody, Decoder, remove_coding};
use crate::http::observer::{Direction, MessageFilter, Observer};
use crate::http::request_body::{READ_AHEAD, RequestBody};
use crate::http::scan::SecretScan;

const PUSH_REQUEST: &str = "application/x-git-receive-pack-request";
const PUSH_RESULT: HeaderValue = HeaderValue::from_static("application/x-git-receive-pack-result");
/// git reads no answer until it has sent all of its pack.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Push {
    commands: Commands,
    decision: Arc<enforce::Push>,
}

/// The scan of a push's objects takes the place of that of its bytes.
pub(super) struct BodyScan<'a>(pub SecretScan<'a>, pub Option<&'a Push>);

impl Observer for BodyScan<'_> {
    async fn request(&mut self, head: &mut Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        match self.1 {
            Some(push) => Box::pin(pack::scan((&push.commands, &push.decision), self.0.0, body)).await,
            None => self.0.request(head, body).await,
        }
    }

    fn message_filters(&self, direction: Direction) -> Vec<Box<dyn MessageFilter>> {
        self.0.message_filters(direction)
    }
}

pub(super) enum Reading {
    Push(Box<Push>),
    /// The empty push with which git tries its login before a large one.
    Probe,
    Other,
}

/// `None` for nearly every request, which then need not be read.
pub(super) fn write_of(head: &Parts, body: &RequestBody) -> Option<GitWrite> {
    let is_push = |kind: &HeaderValue| kind.as_bytes().to_ascii_lowercase().starts_with(PUSH_REQUEST.as_bytes());
    match head.headers.get_all(CONTENT_TYPE).iter().any(is_push) {
        _ if body.is_empty() => None,
        true => Some(GitWrite::Push),
        false => GitWrite::at(head.uri.path()).map(|(kind, _)| kind),
    }
}

pub(super) async fn read(
    kind: GitWrite,
    (enforcer, pass): (&Enforcer, &Arc<Pass>),
    head: &mut Parts,
    body: &mut RequestBody,
) -> Result<Reading, Refusal> {
    match kind {
        GitWrite::Push => match read_commands(head, body).await {
            Ok(commands) if commands.refs.is_empty() && body.was_read_whole() => Ok(Reading::Probe),
            Ok(commands) => {
                let decision = enforce::Push::new(pass, head, commands.refs.clone()).into();
                Ok(Reading::Push(Push { commands, decision }.into()))
            }
            // Neither its refs nor its objects could be checked.
            Err(why) => {
                Err(enforcer.refuse_request(pass, head, Reason::RefRefused, &format!("the push cannot be read: {why}")))
            }
        },
        GitWrite::LfsBatch
            if enforcer.bounds_pushes() && !body.read_ahead(READ_AHEAD).await.is_some_and(lfs_only_downloads) =>
        {
            enforcer.judge_lfs_upload(pass, head).map(|()| Reading::Other)
        }
        _ => Ok(Reading::Other),
    }
}

/// A compressed push goes on decoded, so that what is judged is what the server reads.
async fn read_commands(head: &mut Parts, body: &mut RequestBody) -> Result<Commands, Malformed> {
    head.headers.remove(EXPECT);
    if let Some(decoder) = Decoder::for_body(&head.headers).or(Err(Malformed::Compression))? {
        remove_coding(head, None);
        *body = RequestBody::new(AnyBody::boxed(DecodedBody::new(std::mem::take(body), decoder)));
    }
    let mut limit = READ_AHEAD;
    loop {
        body.read_ahead(limit).await;
        match Commands::read(body.start()) {
            Err(Malformed::Unfinished) if body.start().len() > MAX_COMMANDS => return Err(Malformed::TooLarge),
            Err(Malformed::Unfinished) if body.start().len() > limit => limit = MAX_COMMANDS.min(2 * limit),
            read => return read,
        }
    }
}

pub(super) fn answer(report: Vec<u8>) -> Response<ResponseBody> {
    let mut response = Response::new(ResponseBody::text(report));
    response.headers_mut().extend([(CONTENT_TYPE, PUSH_RESULT), (CACHE_CONTROL, HeaderValue::from_static("no-store"))]);
    response
}

impl Push {
    pub(super) async fn judge(&self, enforcer: &Enforcer) -> Result<(), Refusal> {
        if let Some(option) = self.commands.option_beyond_its_refs().filter(|_| enforcer.bounds_pushes()) {
            let detail = format!("the push option `{option:.100}` would change more than its refs");
            return Err(self.decision.refuse(Reason::RefRefused, &detail));
        }
        self.decision.judge().await
    }

    /// `None` if its client would not read a report.
    pub(super) async fn refuse(
        &self,
        refusal: &Refusal,
        run: &str,
        body: &mut RequestBody,
    ) -> Option<Response<ResponseBody>> {
        self.decision.record_refused(refusal);
        let mut response = answer(self.commands.refusal(&refusal.beside_a_ref(run))?);
        response.headers_mut().insert("doorward-refusal", HeaderValue::from_static(refusal.reason.word()));
        let discard = async { while let Some(Ok(_)) = body.rest.frame().await {} };
        let _ = tokio::time::timeout(DISCARD_TIMEOUT, discard).await;
        Some(response)
    }
}
