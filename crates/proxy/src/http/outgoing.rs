//! A request's body on its way out, scanned as it streams.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use enforce::{Refusal, RequestPass};
use http::header::{CONTENT_TYPE, EXPECT};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{self, Body, Frame, SizeHint};
use tokio::sync::Notify;

use super::Error;
use super::body_plan::{Coding, Plan};
use super::codec::Decoder;
use super::incoming::Holding;
use super::login;
use super::scan::Scan;

/// How long a body waits for an origin that never says "100 Continue".
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
const BODY: &str = "the body";
/// How gzip, zip, zstd, xz, bzip2 and 7z files begin.
const PACKED: [&[u8]; 6] = [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"7z\xbc\xaf"];

/// A client's body, of which the start may have been read already.
pub(super) struct Unread {
    read: Vec<u8>,
    length: Option<u64>,
    /// What ended the reading ahead, unless that was the limit.
    stopped_by: Option<Option<Result<Frame<Bytes>, hyper::Error>>>,
    pub rest: body::Incoming,
}

impl Unread {
    pub(super) fn new(rest: body::Incoming) -> Self {
        Self { read: Vec::new(), length: rest.size_hint().exact(), stopped_by: None, rest }
    }

    /// What the client said it would be.
    pub(super) fn length(&self) -> Option<u64> {
        self.length
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_end_stream() && self.read.is_empty()
    }

    /// The whole body, if it has at most `limit` bytes.
    pub(super) async fn read_ahead(&mut self, limit: usize) -> Option<&[u8]> {
        while self.stopped_by.is_none() && self.read.len() <= limit {
            match self.rest.frame().await {
                Some(Ok(frame)) if frame.is_data() => {
                    self.read.extend_from_slice(&frame.into_data().unwrap_or_default())
                }
                other => self.stopped_by = Some(other),
            }
        }
        matches!(self.stopped_by, Some(None)).then_some(&self.read)
    }
}

#[derive(Default)]
pub(super) struct Outgoing {
    /// `None` for a request without a body.
    scanning: Option<Box<Scanning>>,
}

struct Scanning {
    source: Unread,
    scan: Scan,
    reading: Reading,
    ready: VecDeque<Frame<Bytes>>,
    length: Option<u64>,
    ended: bool,
    began: bool,
    /// It is a form with files, none of which has been found compressed yet.
    has_parts: bool,
    /// What has come of a body that may be a login, which is scanned once it is whole.
    login: Option<Vec<u8>>,
    holding: Holding,
    /// Ends when the origin wants the body.
    leave: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    refusal: Arc<OnceLock<Refusal>>,
}

enum Reading {
    Plain,
    /// A decoded copy is scanned, and the compressed chunk goes on when that is done.
    Compressed(Decoder, Option<Bytes>),
    /// It goes on decoded. The flag says whether the decoder has been fed since it ran dry.
    Decoded(Decoder, bool),
    /// It was scanned before.
    Clean,
}

impl Outgoing {
    pub(super) fn new(source: Unread, headers: &HeaderMap, request: &Arc<RequestPass>, plan: Plan) -> Self {
        let scan = Scan::new(request, BODY, plan.actions);
        let (reading, length) = match plan.coding {
            Coding::Plain => (Reading::Plain, source.length),
            Coding::Unknown(why) => {
                request.note_unscanned(BODY, &why);
                (Reading::Plain, source.length)
            }
            Coding::Kept(decoder) => (Reading::Compressed(decoder, None), source.length),
            Coding::Clean => (Reading::Clean, source.length),
            Coding::Removed(decoder, length) => (Reading::Decoded(decoder, false), length),
        };
        if headers.get("grpc-encoding").is_some_and(|coding| coding != "identity") {
            request.note_unscanned(BODY, "its gRPC messages are compressed");
        } else if headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-git-receive-pack-request") {
            request.note_unscanned(BODY, "the objects in a git pack are compressed");
        }
        let has_parts = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
        let (ready, holding, refusal) = Default::default();
        let scanning = Scanning {
            source,
            scan,
            reading,
            ready,
            length,
            ended: false,
            began: false,
            has_parts,
            login: plan.awaits_login.then(Vec::new),
            holding,
            leave: None,
            refusal,
        };
        Self { scanning: Some(Box::new(scanning)) }
    }

    /// A request without a body can be sent again.
    pub(super) fn copy_if_bodiless(request: &Request<Self>) -> Option<Request<Self>> {
        let mut copy = request.body().scanning.is_none().then(|| Request::new(Self { scanning: None }))?;
        (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
        (*copy.version_mut(), *copy.headers_mut()) = (request.version(), request.headers().clone());
        Some(copy)
    }

    /// Scans the part that was read ahead, so that a refusal can come before anything is sent.
    pub(super) fn scan_what_was_read(&mut self) -> Result<(), Refusal> {
        let Some(scanning) = self.scanning.as_mut().filter(|scanning| !scanning.source.read.is_empty()) else {
            return Ok(());
        };
        let read = std::mem::take(&mut scanning.source.read);
        scanning.take(read.into())?;
        if let Reading::Decoded(..) = scanning.reading {
            return Ok(());
        }
        // A body that grows beyond reason is left to be decoded as it is sent.
        for _ in 0..256 {
            if !scanning.decode_a_piece()? {
                return if matches!(scanning.source.stopped_by, Some(None)) { scanning.end(None) } else { Ok(()) };
            }
        }
        Ok(())
    }

    /// Where the refusal will be, if the body turns out to hold a secret.
    pub(super) fn refusal(&self) -> Option<Arc<OnceLock<Refusal>>> {
        self.scanning.as_ref().map(|scanning| scanning.refusal.clone())
    }

    /// hyper tells the client to continue when the body is first read, so with `Expect` that waits
    /// for the origin's own word.
    pub(super) fn await_continue(request: &mut Request<Self>) {
        if !request.headers().contains_key(EXPECT) {
            return;
        }
        let hear = Arc::new(Notify::new());
        let told = hear.clone();
        hyper::ext::on_informational(request, move |answer| {
            if answer.status() == StatusCode::CONTINUE {
                told.notify_one();
            }
        });
        if let Some(scanning) = &mut request.body_mut().scanning {
            scanning.leave =
                Some(Box::pin(async move { drop(tokio::time::timeout(CONTINUE_TIMEOUT, hear.notified()).await) }));
        }
    }
}

impl Scanning {
    fn take(&mut self, mut chunk: Bytes) -> Result<(), Refusal> {
        if let Some(mut gathered) = self.login.take() {
            gathered.extend_from_slice(&chunk);
            if Some(gathered.len() as u64) < self.length {
                self.login = Some(gathered);
                return Ok(());
            }
            let request = &self.scan.request;
            if login::is_one(&gathered, &request.scanner()) {
                self.scan = Scan::new(request, BODY, request.secret_actions().expecting_keys());
            }
            chunk = gathered.into();
        }
        match &mut self.reading {
            Reading::Plain => {
                let is_packed = |bytes: &[u8]| PACKED.iter().any(|magic| bytes.starts_with(magic));
                let part_starts = || {
                    chunk
                        .windows(4)
                        .enumerate()
                        .filter(|(_, mark)| mark == b"\r\n\r\n")
                        .map(|(place, _)| &chunk[place + 4..])
                };
                let is_first = !std::mem::replace(&mut self.began, true);
                if (is_first && is_packed(&chunk)) || (self.has_parts && part_starts().any(is_packed)) {
                    self.scan.request.note_unscanned(BODY, "it is or holds a compressed file");
                    self.has_parts = false;
                }
                let sifted = self.scan.push(chunk)?;
                self.queue(sifted);
            }
            Reading::Compressed(decoder, waiting) => {
                decoder.feed(chunk.clone());
                *waiting = Some(chunk);
            }
            Reading::Decoded(decoder, fed) => {
                decoder.feed(chunk);
                *fed = true;
            }
            Reading::Clean => self.queue(chunk),
        }
        Ok(())
    }

    /// Returns whether there was anything to decode.
    fn decode_a_piece(&mut self) -> Result<bool, Refusal> {
        let Reading::Compressed(decoder, waiting @ Some(_)) = &mut self.reading else { return Ok(false) };
        let chunk = match decoder.next() {
            Ok(Some(piece)) => return self.scan.push(piece.into()).map(|_| true),
            Ok(None) => {
                // A secret at the very end must be seen before the last chunk leaves.
                self.scan.flush(decoder.is_whole())?;
                waiting.take()
            }
            Err(error) => {
                self.scan.request.note_unscanned(BODY, &format!("it does not decompress: {error}"));
                let chunk = waiting.take().unwrap_or_default();
                self.reading = Reading::Plain;
                return self.take(chunk).map(|()| true);
            }
        };
        self.queue(chunk.unwrap_or_default());
        Ok(true)
    }

    /// Scans and queues a piece of a body that goes on decoded, or notes that the decoder has run dry.
    fn take_decoded(&mut self, piece: Option<Vec<u8>>) -> Result<(), Refusal> {
        match (piece, &mut self.reading) {
            (Some(piece), _) => self.scan.push(piece.into()).map(|sifted| self.queue(sifted)),
            (None, Reading::Decoded(_, fed)) => {
                *fed = false;
                Ok(())
            }
            (None, _) => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<(), Refusal> {
        let held = self.scan.flush(false)?;
        if !matches!(self.reading, Reading::Compressed(..)) {
            self.queue(held);
        }
        Ok(())
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Refusal> {
        self.ended = true;
        self.flush()?;
        if let Some(mut trailers) = trailers {
            self.scan.request.scan_trailers(&mut trailers)?;
            self.ready.push_back(Frame::trailers(trailers));
        }
        Ok(())
    }

    fn queue(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.ready.push_back(Frame::data(bytes));
        }
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(scanning) = &mut self.scanning else { return Poll::Ready(None) };
        if let Some(leave) = &mut scanning.leave {
            ready!(leave.as_mut().poll(cx));
            scanning.leave = None;
        }
        loop {
            // hyper stops reading at the last byte of a known length, so the end is scanned first.
            let source = &mut scanning.source;
            let at_end = source.rest.is_end_stream()
                && source.stopped_by.is_none()
                && matches!(scanning.reading, Reading::Plain);
            let stepped = if at_end && !scanning.ended {
                scanning.end(None)
            } else if let Some(frame) = scanning.ready.pop_front() {
                return Poll::Ready(Some(Ok(frame)));
            } else if scanning.ended {
                return Poll::Ready(None);
            } else if matches!(scanning.reading, Reading::Compressed(_, Some(_))) {
                ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                scanning.decode_a_piece().map(drop)
            } else if let Reading::Decoded(decoder, true) = &mut scanning.reading {
                ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                let piece = decoder.next()?;
                scanning.take_decoded(piece)
            } else {
                match source.stopped_by.take().map_or_else(|| Pin::new(&mut source.rest).poll_frame(cx), Poll::Ready) {
                    Poll::Pending => {
                        ready!(scanning.holding.poll_expired(scanning.scan.timeout(), cx));
                        scanning.flush()
                    }
                    Poll::Ready(None) => scanning.end(None),
                    Poll::Ready(Some(frame)) => {
                        scanning.holding = Holding::default();
                        match frame?.into_data() {
                            Ok(chunk) => scanning.take(chunk),
                            Err(trailers) => scanning.end(trailers.into_trailers().ok()),
                        }
                    }
                }
            };
            if scanning.ended && matches!(&scanning.reading, Reading::Decoded(decoder, _) if !decoder.is_whole()) {
                return Poll::Ready(Some(Err("the compressed body is cut short".into())));
            }
            if let Err(refusal) = stepped {
                scanning.refusal.get_or_init(|| refusal);
                return Poll::Ready(Some(Err("the body holds a secret".into())));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.scanning.as_ref().is_none_or(|scanning| scanning.ended && scanning.ready.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        self.scanning.as_ref().map_or(Some(0), |scanning| scanning.length).map(SizeHint::with_exact).unwrap_or_default()
    }
}
