//! When a run renews the user's login, the provider's answer goes into the user's own file before the run gets it. So
//! the user stays signed in, whatever becomes of the run. The answer to a first sign-in is noted likewise.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use enforce::{Enforcer, Refusal, RequestPass, RunLog};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{Method, request, response};
use hyper::body::{Body, Frame, SizeHint};
use workspace::{LoginRefresh, SignIn};

use crate::http::body::{AnyBody, BoxError, NextFrame};
use crate::http::observer::{Direction, MessageFilter, Observer};
use crate::http::request_body::RequestBody;
use crate::http::scan::plan::OwnSignIn;

const MAX_BODY: usize = 64 * 1024;

/// Takes the answer so far, and says whether that is whole.
type Complete = Box<dyn Fn(&[u8]) -> Result<bool, policy::UserError> + Send>;

pub(super) struct RefreshWatch<'a> {
    enforcer: &'a Enforcer,
    request: &'a RequestPass,
    /// Over plain HTTP, anybody on the way could give the answer.
    is_secure: bool,
    refresh: Option<Complete>,
}

impl<'a> RefreshWatch<'a> {
    pub(super) fn new(enforcer: &'a Enforcer, request: &'a RequestPass, is_secure: bool) -> Self {
        Self { enforcer, request, is_secure, refresh: None }
    }
}

impl Observer for RefreshWatch<'_> {
    async fn request(&mut self, head: &mut request::Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        let may_issue = ["token", "/create_api_key"].iter().any(|end| head.uri.path().ends_with(end));
        if head.method != Method::POST || !may_issue || !self.is_secure {
            return Ok(());
        }
        let (endpoint, run_scope) =
            (format!("{}{}", self.request.connection().host(), head.uri.path()), self.enforcer.run_scope());
        let is_plain = head.uri.query().is_none() && !head.headers.contains_key(CONTENT_ENCODING);
        if let kind @ ([] | [_]) = &Vec::from_iter(head.headers.get_all(CONTENT_TYPE).iter().cloned())[..]
            && is_plain
            && !run_scope.is_of_client()
            && SignIn::is_endpoint(&endpoint)
            && let Some(whole) = body.read_ahead(MAX_BODY).await
        {
            let kind = kind.first().and_then(|kind| kind.to_str().ok()).unwrap_or_default();
            let is_in_use = |bundle: &str| self.enforcer.generation().policy.document().uses.contains(bundle);
            self.refresh = match LoginRefresh::recognise(&run_scope.places, &endpoint, kind, whole) {
                Some(refresh) => Some(Box::new(move |answer| refresh.complete(answer))),
                None => SignIn::recognise(run_scope, is_in_use, (&endpoint, kind, whole))
                    .map(|sign_in| Box::new(move |answer: &[u8]| Ok(sign_in.complete(answer))) as Complete),
            };
            if self.refresh.is_some() {
                head.headers.remove(ACCEPT_ENCODING);
                head.extensions.insert(OwnSignIn);
            }
        }
        Ok(())
    }

    fn response(&mut self, head: &mut response::Parts, source: AnyBody) -> Result<AnyBody, BoxError> {
        Ok(match self.refresh.take().filter(|_| head.status.is_success()) {
            None => source,
            refresh => AnyBody::boxed(Answer { source, refresh, read: Vec::new(), log: self.enforcer.log.clone() }),
        })
    }

    fn message_filters(&self, _: Direction) -> Vec<Box<dyn MessageFilter>> {
        Vec::new()
    }
}

struct Answer {
    source: AnyBody,
    /// `None` once it is complete.
    refresh: Option<Complete>,
    read: Vec<u8>,
    log: Arc<RunLog>,
}

impl Body for Answer {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()).and_then(Frame::data_ref)
            && let Some(refresh) = self.refresh.take()
        {
            self.read.extend_from_slice(data);
            match refresh(&self.read) {
                Ok(is_whole) => self.refresh = (!is_whole && self.read.len() < MAX_BODY).then_some(refresh),
                Err(error) => {
                    self.log.notify(&format!("your login was renewed inside the run, but not outside: {error}"))
                }
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.source.size_hint()
    }
}
