//! Reads a call to a model before it leaves, and counts its answer as that passes. Neither is changed.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use enforce::{Enforcer, ModelPass, Pass, Refusal, RequestPass};
use http::header::{CONTENT_TYPE, EXPECT, UPGRADE};
use http::{HeaderMap, HeaderValue, Response, StatusCode, request, response};
use hyper::body::{Body, Frame, SizeHint};
use protocols::{Call, Format, Framing, Json, Route, RouteKind, Unreadable};
use sandbox::lock;
use tokio::sync::OwnedSemaphorePermit;

use crate::http::body::{AnyBody, BoxError, NextFrame};
use crate::http::codec::Decoder;
use crate::http::model_socket::ModelSocket;
use crate::http::observer::{Direction, MessageFilter, Observer};
use crate::http::request_body::RequestBody;

/// Of a call, compressed or not. No provider takes more.
const MAX_CALL: usize = 100 << 20;
/// What a body of no stated length counts as, among those that are held.
const UNSTATED_LENGTH: u64 = 32 << 20;
/// How far one chunk of an answer may grow when it is decoded.
const MAX_PIECES: usize = 1024;

/// Shared with the request's body, which says when the call has left.
type SharedPass = Arc<Mutex<ModelPass>>;

pub(super) struct ModelCall<'a> {
    request: &'a Arc<RequestPass>,
    pass: Option<SharedPass>,
    socket: Option<Box<Route>>,
}

impl<'a> ModelCall<'a> {
    pub(super) fn new(request: &'a Arc<RequestPass>) -> Self {
        Self { request, pass: None, socket: None }
    }

    async fn read(&mut self, route: Route, head: &mut request::Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        let request = self.request;
        let is_unknown = route.format == Format::Unknown;
        match route.kind {
            RouteKind::UnknownSocket => {
                return request.admit_uncounted(&"its WebSocket is of a kind that is not known");
            }
            RouteKind::Socket | RouteKind::LiveSocket => {
                if route.kind == RouteKind::LiveSocket {
                    request.admit_uncounted(&"a real-time session is not counted")?;
                }
                self.socket = Some(route.into());
                return Ok(());
            }
            _ if body.is_empty() => return Ok(()),
            // An upload, which may be of any size.
            _ if is_unknown && is_upload(&head.headers) => {
                return request.admit_uncounted(&Unreadable::ContentType);
            }
            RouteKind::Call | RouteKind::Free => {}
        }
        let length = body.length();
        if length > Some(MAX_CALL as u64) {
            return Err(request.refuse_unreadable(&Unreadable::TooLarge));
        }
        let permit = request.hold_bytes(length.unwrap_or(UNSTATED_LENGTH) as u32).await;
        head.headers.remove(EXPECT);
        let Some(bytes) = body.take_whole(MAX_CALL).await else {
            let broken = || request.refuse_unreadable(&"its body is cut short, too large, or has trailers");
            return Err(request.refusal().cloned().unwrap_or_else(broken));
        };
        if let Some((call, sent)) = self.judge(&route, &head.headers, &bytes)? {
            self.pass = Some(Arc::new(request.admit_call(call, sent).await?.into()));
        }
        let (data, pass) =
            (Some(Bytes::from_owner(Held { bytes, _permit: permit })), self.pass.as_ref().map(Arc::downgrade));
        *body = RequestBody::new(AnyBody::boxed(CallBody { data, length, pass }));
        Ok(())
    }

    /// Returns the call, unless it is none that is counted.
    fn judge(&self, route: &Route, headers: &HeaderMap, bytes: &Bytes) -> Result<Option<Transcribed>, Refusal> {
        let unreadable = |why| self.request.refuse_unreadable(&why);
        let plain = decoded(headers, bytes).map_err(unreadable)?;
        let json = protocols::check_content_type(headers, &plain).and_then(|()| Json::parse(&plain));
        let call = json.as_ref().map_err(Clone::clone).and_then(|json| Ok((json, Call::read(route, json)?)));
        let (json, call) = match call {
            Ok(read) => read,
            // It is no JSON for any server, and goes to no route that is known.
            Err(why) if route.format == Format::Unknown && !plain.contains(&b'{') => {
                return self.request.admit_uncounted(&why).map(|()| None);
            }
            Err(why) => return Err(unreadable(why)),
        };
        self.request.judge_call(&call)?;
        match route.kind {
            RouteKind::Free => Ok(None),
            _ if route.format == Format::Unknown && call.models.is_empty() => {
                self.request.admit_uncounted(&"its route is not known, and it names no model").map(|()| None)
            }
            _ => Ok(Some((call, self.request.transcribe(json)?))),
        }
    }
}

type Transcribed = (Call, Option<enforce::TranscriptLines>);

/// A client shows an error that has its API's own form, and does not try again.
pub(super) fn put_in_the_apis_words(
    response: &mut Response<String>,
    refusal: &Refusal,
    enforcer: &Enforcer,
    pass: &Pass,
    path: &str,
) {
    let target = enforcer.generation().policy.model_target(pass.host(), pass.port(), path);
    let Some(target) = target.filter(|_| response.status() == StatusCode::FORBIDDEN) else { return };
    let api = Route::of(&target, "", true, false).ok().flatten().and_then(|route| route.api()).unwrap_or(target.api);
    *response.body_mut() = protocols::error_body(api, refusal.reason, &refusal.in_one_line(&enforcer.log.run));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
}

fn is_upload(headers: &HeaderMap) -> bool {
    const KINDS: &[&str] = &["multipart/", "audio/", "image/", "video/", "application/octet-stream", "application/sdp"];
    let is_one =
        |kind: &HeaderValue| KINDS.iter().any(|it| kind.as_bytes().to_ascii_lowercase().starts_with(it.as_bytes()));
    headers.contains_key(CONTENT_TYPE) && headers.get_all(CONTENT_TYPE).iter().all(is_one)
}

fn decoded(headers: &HeaderMap, bytes: &Bytes) -> Result<Bytes, Unreadable> {
    let Some(mut decoder) = Decoder::for_body(headers).map_err(|_| Unreadable::Compression)? else {
        return Ok(bytes.clone());
    };
    let mut plain = Vec::new();
    decoder.feed(bytes.clone());
    while let Some(piece) = decoder.next().map_err(|_| Unreadable::Compression)? {
        plain.extend(piece);
        if plain.len() > MAX_CALL {
            return Err(Unreadable::TooLarge);
        }
    }
    decoder.is_whole().then(|| plain.into()).ok_or(Unreadable::Compression)
}

impl Observer for ModelCall<'_> {
    async fn request(&mut self, head: &mut request::Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        let Some(target) = self.request.model_target() else { return Ok(()) };
        let (query, is_upgrade) = (head.uri.query().unwrap_or_default(), head.headers.contains_key(UPGRADE));
        if target.is_within && enforce::METHOD_OVERRIDES.iter().any(|name| head.headers.contains_key(*name)) {
            return Err(self.request.refuse_unreadable(&"a header gives it another method"));
        }
        // Whatever its method, since a server may take another from a header.
        let route = Route::of(target, query, !body.is_empty() || !head.method.is_safe(), is_upgrade && body.is_empty());
        // An offer to switch beside a body is not taken up, or its messages would pass unread.
        if !body.is_empty() {
            head.headers.remove(UPGRADE);
        }
        match route.map_err(|why| self.request.refuse_unreadable(&why))? {
            Some(route) => Box::pin(self.read(route, head, body)).await,
            None => Ok(()),
        }
    }

    fn response(&mut self, head: &mut response::Parts, source: AnyBody) -> Result<AnyBody, BoxError> {
        let Some(pass) = self.pass.take() else { return Ok(source) };
        let mut call = lock(&pass);
        call.is_sent = true;
        call.answer.error_status = // A gateway that has given up waiting does not know what the provider has done.
            Some(head.status.as_u16()).filter(|status| !matches!(status, 200..300 | 504 | 524));
        let decoder = Decoder::for_body(&head.headers);
        let framing = (call.answer.error_status.is_none() && decoder.is_ok()).then(Framing::default);
        drop(call);
        Ok(AnyBody::boxed(CountedBody { source, decoder: decoder.ok().flatten(), framing, pass: Some(pass) }))
    }

    fn message_filters(&self, _: Direction) -> Vec<Box<dyn MessageFilter>> {
        Vec::new()
    }

    fn message_gate(&mut self) -> Option<ModelSocket> {
        self.socket.take().map(|route| ModelSocket::new(self.request.clone(), *route))
    }
}

/// It counts as held until the last of it is written.
struct Held {
    bytes: Bytes,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct CallBody {
    data: Option<Bytes>,
    /// As the head states it.
    length: Option<u64>,
    pass: Option<std::sync::Weak<Mutex<ModelPass>>>,
}

impl Body for CallBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<NextFrame> {
        match self.pass.take().map(|pass| pass.upgrade()) {
            Some(Some(pass)) => lock(&pass).is_sent = true,
            // Its client has left, and it was not charged.
            Some(None) => return Poll::Ready(Some(Err("the call was given up".into()))),
            None => {}
        }
        Poll::Ready(self.data.take().map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// An answer, of which a copy is read.
struct CountedBody {
    source: AnyBody,
    decoder: Option<Decoder>,
    /// `None` if it cannot be read, or is an error.
    framing: Option<Framing>,
    pass: Option<SharedPass>,
}

impl CountedBody {
    fn read(&mut self, chunk: &Bytes) {
        let (Some(framing), Some(pass)) = (&mut self.framing, &self.pass) else { return };
        let mut pass = lock(pass);
        match &mut self.decoder {
            None => pass.answer.read(framing, chunk),
            Some(decoder) => {
                decoder.feed(chunk.clone());
                let pieces = std::iter::from_fn(|| decoder.next().ok()?).take(MAX_PIECES);
                pieces.for_each(|piece| pass.answer.read(framing, &piece));
            }
        }
        pass.note_progress();
    }

    /// Records the call.
    fn end(&mut self) {
        if let (Some(pass), Some(framing)) = (self.pass.take(), self.framing.take()) {
            lock(&pass).answer.read_end(framing);
            Arc::into_inner(pass).and_then(|pass| pass.into_inner().ok()).into_iter().for_each(ModelPass::end);
        }
    }
}

impl Body for CountedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        let frame = ready!(Pin::new(&mut self.source).poll_frame(cx));
        let chunk = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        chunk.into_iter().for_each(|chunk| self.read(chunk));
        if chunk.is_none() || self.source.is_end_stream() {
            self.end();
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

impl Drop for CountedBody {
    fn drop(&mut self) {
        self.end();
    }
}
