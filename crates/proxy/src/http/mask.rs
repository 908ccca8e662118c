//! Masks credentials that an origin reflects: wherever the secret stands in an answer, the run reads the stand-in.
//! Masks too the tokens that GitLab gives to whoever has the credential.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use enforce::{Refusal, RequestPass};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Method, StatusCode, request, response};
use hyper::body::{Body, Frame, SizeHint};
use hyper::ext::ReasonPhrase;
use secrets::{FieldMask, Scanner, StreamScanner};

use crate::http::body::{AnyBody, BoxError, FlushTimer, NextFrame};
use crate::http::codec::Decoder;
use crate::http::git::gitlab;
use crate::http::observer::{Direction, MessageFilter, Observer};
use crate::http::request_body::RequestBody;

pub(super) struct CredentialMask<'a> {
    request: &'a RequestPass,
    is_head: bool,
    secret_fields: Option<Vec<&'static str>>,
}

impl<'a> CredentialMask<'a> {
    pub(super) fn new(request: &'a RequestPass) -> Self {
        Self { request, is_head: false, secret_fields: None }
    }
}

impl Observer for CredentialMask<'_> {
    async fn request(&mut self, head: &mut request::Parts, _: &mut RequestBody) -> Result<(), Refusal> {
        self.is_head = head.method == Method::HEAD;
        self.secret_fields = gitlab::secret_fields(self.request, head);
        // gRPC compresses within the body, where a reflected credential could not be masked.
        if self.request.mask().is_some() {
            head.headers.remove("grpc-accept-encoding");
        }
        Ok(())
    }

    fn response(&mut self, head: &mut response::Parts, body: AnyBody) -> Result<AnyBody, BoxError> {
        let Some(scanner) = self.request.mask() else { return Ok(body) };
        mask_headers(&scanner, &mut head.headers);
        if head.extensions.get::<ReasonPhrase>().is_some_and(|phrase| scanner.finds(phrase.as_bytes())) {
            head.extensions.remove::<ReasonPhrase>();
        }
        if self.is_head || body.is_end_stream() {
            return Ok(body);
        }
        let headers = &mut head.headers;
        if headers.get_all(TRANSFER_ENCODING).iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
            return Err("its answer has a transfer coding that could hide a credential".into());
        }
        if headers.get_all("grpc-encoding").iter().any(|coding| coding != "identity") {
            return Err("its gRPC messages are compressed, and could hide a credential".into());
        }
        let decoder = Decoder::for_body(headers).map_err(|why| format!("{why}, and could hide a credential"))?;
        if decoder.is_some() {
            headers.remove(CONTENT_ENCODING);
            headers.remove(CONTENT_LENGTH);
        }
        let length = body.size_hint().exact().filter(|_| decoder.is_none());
        let (stream, flush_timer) = (StreamScanner::new(scanner.clone()), FlushTimer::default());
        let fields = self.secret_fields.take().filter(|_| gitlab::is_json(headers)).map(FieldMask::new);
        if fields.is_some() && head.status == StatusCode::PARTIAL_CONTENT {
            return Err("its answer is a part of a JSON text, in which a token could not be found".into());
        }
        Ok(AnyBody::boxed(MaskedBody {
            source: body,
            scanner,
            stream,
            fields,
            decoder,
            length,
            flush_timer,
            ended: None,
        }))
    }

    fn message_filters(&self, direction: Direction) -> Vec<Box<dyn MessageFilter>> {
        match self.request.mask().filter(|_| direction == Direction::ToClient) {
            Some(scanner) => vec![Box::new(MessageMask::new(scanner))],
            None => Vec::new(),
        }
    }
}

pub(super) fn mask_interim(request: &RequestPass, headers: &mut HeaderMap) {
    request.mask().inspect(|scanner| mask_headers(scanner, headers));
}

fn mask_headers(scanner: &Scanner, headers: &mut HeaderMap) {
    let names = Vec::from_iter(headers.keys().filter(|name| scanner.finds(name.as_str().as_bytes())).cloned());
    names.iter().for_each(|name| drop(headers.remove(name)));
    for value in headers.values_mut() {
        if let Some(masked) = scanner.clean(value.as_bytes()) {
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

struct MaskedBody {
    source: AnyBody,
    scanner: Arc<Scanner>,
    stream: StreamScanner,
    fields: Option<FieldMask>,
    decoder: Option<Decoder>,
    length: Option<u64>,
    flush_timer: FlushTimer,
    /// Set at the end of the data, with any trailers that are still to be given.
    ended: Option<Option<HeaderMap>>,
}

impl MaskedBody {
    fn poll_origin(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<u8>, BoxError>> {
        let found = &mut Vec::new();
        let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(cx) else {
            ready!(self.flush_timer.poll_expired(self.stream.timeout(), cx));
            return Poll::Ready(Ok(self.stream.flush(found)));
        };
        self.flush_timer = FlushTimer::default();
        Poll::Ready(Ok(match (frame.transpose()?.map(Frame::into_data), &mut self.decoder) {
            (Some(Ok(chunk)), None) => self.stream.push(&chunk[..], found),
            (Some(Ok(chunk)), Some(decoder)) => {
                decoder.feed(chunk);
                Vec::new()
            }
            (_, Some(decoder)) if !decoder.is_whole() => {
                return Poll::Ready(Err("the compressed body is cut short".into()));
            }
            (last, _) => {
                let mut trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                trailers.iter_mut().for_each(|trailers| mask_headers(&self.scanner, trailers));
                self.ended = Some(trailers);
                self.stream.flush(found)
            }
        }))
    }
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        loop {
            if let Some(trailers) = &mut self.ended {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let mut masked = match self.decoder.as_mut().map_or(Ok(None), Decoder::next)? {
                Some(piece) => self.stream.push(piece, &mut Vec::new()),
                None => ready!(self.poll_origin(cx))?,
            };
            self.fields.iter_mut().for_each(|fields| fields.apply(&mut masked));
            if !masked.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(masked.into()))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.ended, Some(None))
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

pub(crate) struct MessageMask(StreamScanner);

impl MessageMask {
    pub(crate) fn new(scanner: Arc<Scanner>) -> Self {
        Self(StreamScanner::new(scanner))
    }
}

impl MessageFilter for MessageMask {
    fn push(&mut self, chunk: Bytes) -> Result<Bytes, Refusal> {
        Ok(self.0.push(&chunk[..], &mut Vec::new()).into())
    }

    fn flush(&mut self, ends_message: bool) -> Result<Bytes, Refusal> {
        Ok(if ends_message { self.0.finish(&mut Vec::new()) } else { self.0.flush(&mut Vec::new()) }.into())
    }

    fn timeout(&self) -> Option<Duration> {
        self.0.timeout()
    }
}
