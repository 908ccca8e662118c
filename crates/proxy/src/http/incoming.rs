//! An answer on its way into the run. From a host that may have seen a credential, it is masked:
//! wherever the secret stands, the run reads the stand-in.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use enforce::RequestPass;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Response};
use hyper::body::{self, Body, Frame, SizeHint};
use hyper::ext::ReasonPhrase;
use secrets::{Scanner, StreamScanner};
use tokio::time::Sleep;

use super::Error;
use super::codec::Decoder;

pub(super) enum Incoming {
    /// The door's own words.
    Text(Option<Bytes>),
    Origin {
        body: body::Incoming,
        mask: Option<Box<Mask>>,
        /// An error that waits one turn, so that what came before it reaches the client.
        cut: Option<Error>,
        _request: Arc<RequestPass>,
    },
}

pub(super) struct Mask {
    scanner: Arc<Scanner>,
    sieve: StreamScanner,
    decoder: Option<Decoder>,
    length: Option<u64>,
    holding: Holding,
    /// Set at the end of the data, with any trailers that are still to be given.
    ended: Option<Option<HeaderMap>>,
}

/// The clock on bytes that a sieve holds back.
#[derive(Default)]
pub(super) struct Holding(Option<Pin<Box<Sleep>>>);

impl Holding {
    pub(super) fn poll_expired(&mut self, timeout: Option<Duration>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(timeout) = timeout else { return Poll::Pending };
        ready!(self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout))).as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(())
    }
}

/// The error says why the answer cannot be masked, and so cannot be given.
pub(super) fn prepare(
    response: Response<body::Incoming>,
    request: Arc<RequestPass>,
    is_head: bool,
) -> Result<Response<Incoming>, String> {
    let (mut head, body) = response.into_parts();
    let mut mask = None;
    if let Some(scanner) = request.mask() {
        mask_headers(&scanner, &mut head.headers);
        if head.extensions.get::<ReasonPhrase>().is_some_and(|phrase| scanner.finds(phrase.as_bytes())) {
            head.extensions.remove::<ReasonPhrase>();
        }
        if !is_head && !body.is_end_stream() {
            if head
                .headers
                .get_all(TRANSFER_ENCODING)
                .iter()
                .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
            {
                return Err("its answer has a transfer coding that could hide a credential".into());
            }
            if head.headers.get_all("grpc-encoding").iter().any(|coding| coding != "identity") {
                return Err("its gRPC messages are compressed, and could hide a credential".into());
            }
            let decoder =
                Decoder::for_body(&head.headers).map_err(|why| format!("{why}, and could hide a credential"))?;
            if decoder.is_some() {
                head.headers.remove(CONTENT_ENCODING);
                head.headers.remove(CONTENT_LENGTH);
            }
            let length = body.size_hint().exact().filter(|_| decoder.is_none());
            mask = Some(Box::new(Mask {
                sieve: StreamScanner::new(scanner.clone()),
                scanner,
                decoder,
                length,
                holding: Holding::default(),
                ended: None,
            }));
        }
    }
    Ok(Response::from_parts(head, Incoming::Origin { body, mask, cut: None, _request: request }))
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

impl Incoming {
    pub(super) fn text(text: String) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl Mask {
    fn poll_frame(
        &mut self,
        body: &mut body::Incoming,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        loop {
            if let Some(trailers) = &mut self.ended {
                return Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(trailers))));
            }
            let masked = match self.decoder.as_mut().map_or(Ok(None), Decoder::next)? {
                Some(piece) => self.sieve.push(&piece, &mut Vec::new()),
                None => ready!(self.poll_origin(body, cx))?,
            };
            if !masked.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(masked.into()))));
            }
        }
    }

    fn poll_origin(&mut self, body: &mut body::Incoming, cx: &mut Context<'_>) -> Poll<Result<Vec<u8>, Error>> {
        let found = &mut Vec::new();
        let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else {
            ready!(self.holding.poll_expired(self.sieve.timeout(), cx));
            return Poll::Ready(Ok(self.sieve.flush(found)));
        };
        self.holding = Holding::default();
        Poll::Ready(Ok(match (frame.transpose()?.map(Frame::into_data), &mut self.decoder) {
            (Some(Ok(chunk)), None) => self.sieve.push(&chunk, found),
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
                self.sieve.flush(found)
            }
        }))
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let (body, mask, cut) = match &mut *self {
            Self::Text(text) => return Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            Self::Origin { cut: cut @ Some(_), .. } => return Poll::Ready(cut.take().map(Err)),
            Self::Origin { body, mask, cut, .. } => (body, mask, cut),
        };
        let frame = match mask {
            Some(mask) => ready!(mask.poll_frame(body, cx)),
            None => ready!(Pin::new(body).poll_frame(cx)).map(|frame| frame.map_err(Error::from)),
        };
        let Some(Err(error)) = frame else { return Poll::Ready(frame) };
        // As an error of its own: an HTTP/2 origin's reset with "no error" must not pass for an end.
        *cut = Some(super::describe(&*error).into());
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Text(text) => text.is_none(),
            Self::Origin { mask: Some(mask), .. } => matches!(mask.ended, Some(None)),
            Self::Origin { body, cut, .. } => cut.is_none() && body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Text(text) => SizeHint::with_exact(text.as_ref().map_or(0, Bytes::len) as u64),
            Self::Origin { mask: Some(mask), .. } => mask.length.map(SizeHint::with_exact).unwrap_or_default(),
            Self::Origin { body, .. } => body.size_hint(),
        }
    }
}
