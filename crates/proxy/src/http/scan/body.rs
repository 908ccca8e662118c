//! A request's body on its way out, scanned as it streams.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use enforce::{Refusal, RequestPass};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use hyper::body::{Body, Frame, SizeHint};

use crate::http::body::{AnyBody, BoxError, FlushTimer, NextFrame};
use crate::http::codec::{DecodedBody, Decoder};
use crate::http::observer::MessageFilter;
use crate::http::request_body::RequestBody;
use crate::http::scan::login;
use crate::http::scan::plan::{Coding, Plan};
use crate::http::scan::stream::StreamScan;

const BODY: &str = "the body";
/// How gzip, zip, zstd, xz, bzip2 and 7z files begin.
const ARCHIVE_MAGIC: [&[u8]; 6] =
    [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9", b"7z\xbc\xaf"];

pub(super) struct ScannedBody {
    source: RequestBody,
    scan: StreamScan,
    reading: Reading,
    ready: VecDeque<Frame<Bytes>>,
    length: Option<u64>,
    ended: bool,
    began: bool,
    /// It is a form with files, none of which has been found compressed yet.
    has_parts: bool,
    /// What has come of a body that may be a login, which is scanned once it is whole.
    login: Option<Vec<u8>>,
    flush_timer: FlushTimer,
}

enum Reading {
    Plain,
    /// A decoded copy is scanned, and the compressed chunk goes on when that is done.
    Compressed(Decoder, Option<Bytes>),
    /// It was scanned before.
    Clean,
}

impl ScannedBody {
    pub(super) fn new(mut source: RequestBody, headers: &HeaderMap, request: &Arc<RequestPass>, plan: Plan) -> Self {
        let scan = StreamScan::new(request, BODY, plan.actions);
        let (reading, length) = match plan.coding {
            Coding::Plain => (Reading::Plain, source.length()),
            Coding::Unknown(why) => {
                request.note_unscanned(BODY, &why.to_string());
                (Reading::Plain, source.length())
            }
            Coding::Kept(decoder) => (Reading::Compressed(decoder, None), source.length()),
            Coding::Clean => (Reading::Clean, source.length()),
            Coding::Removed(decoder, length) => {
                source = RequestBody::new(AnyBody::boxed(DecodedBody::new(source, decoder)));
                (Reading::Plain, length)
            }
        };
        if headers.get("grpc-encoding").is_some_and(|coding| coding != "identity") {
            request.note_unscanned(BODY, "its gRPC messages are compressed");
        }
        let has_parts = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
        let (login, (ready, flush_timer, ended, began)) = (plan.awaits_login.then(Vec::new), Default::default());
        Self { source, scan, reading, ready, length, ended, began, has_parts, login, flush_timer }
    }

    /// Scans the part that was read ahead, so that a refusal can come before anything is sent.
    pub(super) fn scan_what_was_read(&mut self) -> Result<(), Refusal> {
        let Some(read) = self.source.take_read() else { return Ok(()) };
        self.take(read)?;
        // A body that grows beyond reason is left to be decoded as it is sent.
        for _ in 0..256 {
            if !self.decode_a_piece()? {
                return if self.source.was_read_whole() { self.end(None) } else { Ok(()) };
            }
        }
        Ok(())
    }

    fn take(&mut self, mut chunk: Bytes) -> Result<(), Refusal> {
        if let Some(mut gathered) = self.login.take() {
            gathered.extend_from_slice(&chunk);
            if Some(gathered.len() as u64) < self.length {
                self.login = Some(gathered);
                return Ok(());
            }
            let request = &self.scan.request;
            if login::is_login(&gathered, &request.scanner()) {
                self.scan = StreamScan::new(request, BODY, request.secret_actions().expecting_keys());
            }
            chunk = gathered.into();
        }
        match &mut self.reading {
            Reading::Plain => {
                let is_archive = |bytes: &[u8]| ARCHIVE_MAGIC.iter().any(|magic| bytes.starts_with(magic));
                let part_starts = || {
                    chunk
                        .windows(4)
                        .enumerate()
                        .filter(|(_, mark)| mark == b"\r\n\r\n")
                        .map(|(place, _)| &chunk[place + 4..])
                };
                let is_first = !std::mem::replace(&mut self.began, true);
                if (is_first && is_archive(&chunk)) || (self.has_parts && part_starts().any(is_archive)) {
                    self.scan.request.note_unscanned(BODY, "it is or holds a compressed file");
                    self.has_parts = false;
                }
                let cleaned = self.scan.push(chunk)?;
                self.queue(cleaned);
            }
            Reading::Compressed(decoder, waiting) => {
                decoder.feed(chunk.clone());
                *waiting = Some(chunk);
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

impl Body for ScannedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        loop {
            // hyper stops reading at the last byte of a known length, so the end is scanned first.
            let at_end = self.source.is_at_end() && matches!(self.reading, Reading::Plain);
            let stepped = if at_end && !self.ended {
                self.end(None)
            } else if let Some(frame) = self.ready.pop_front() {
                return Poll::Ready(Some(Ok(frame)));
            } else if self.ended {
                return Poll::Ready(None);
            } else if matches!(self.reading, Reading::Compressed(_, Some(_))) {
                ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                self.decode_a_piece().map(drop)
            } else {
                match self.source.poll_frame(cx) {
                    Poll::Pending => {
                        let timeout = self.scan.timeout();
                        ready!(self.flush_timer.poll_expired(timeout, cx));
                        self.flush()
                    }
                    Poll::Ready(None) => self.end(None),
                    Poll::Ready(Some(frame)) => {
                        self.flush_timer = FlushTimer::default();
                        match frame?.into_data() {
                            Ok(chunk) => self.take(chunk),
                            Err(trailers) => self.end(trailers.into_trailers().ok()),
                        }
                    }
                }
            };
            // The request's pass has the refusal.
            if stepped.is_err() {
                return Poll::Ready(Some(Err("the body holds a secret".into())));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.ready.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
