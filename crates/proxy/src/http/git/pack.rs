//! Scans a push's objects as they stream. No chunk leaves before all that is in it has been scanned, so a server never
//! has a whole pack that holds a secret.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use enforce::{IN_A_PUSH, Refusal, RequestPass};
use hyper::body::{Body, Frame, SizeHint};
use policy::{OnFound, Reason};
use protocols::git::{Commands, Malformed, PackReader};

use crate::http::body::{AnyBody, BoxError, NextFrame};
use crate::http::observer::MessageFilter;
use crate::http::request_body::RequestBody;
use crate::http::scan::stream::StreamScan;

struct ScannedPack {
    source: RequestBody,
    request: Arc<RequestPass>,
    /// Taken when its line is written.
    push: Option<Arc<enforce::Push>>,
    /// `None` for a push that only deletes.
    reader: Option<PackReader>,
    /// For whole objects, and for what deltas insert.
    scans: [StreamScan; 2],
    /// The chunk that is to leave next, and how much of it has been read.
    chunk: Option<(Bytes, usize)>,
}

/// Scans what was read ahead, so that a small push is refused before any of it leaves, and the rest as it is sent.
pub(super) async fn scan(
    (commands, push): (&Commands, &Arc<enforce::Push>),
    request: &Arc<RequestPass>,
    body: &mut RequestBody,
) -> Result<(), Refusal> {
    // A fixture may hold what looks like a key, and nothing can be overwritten in an object.
    let actions = request.secret_actions().expecting_keys().replacing(OnFound::Redact, OnFound::Deny);
    let mut scans =
        [request.scanner(), request.scanner_of_parts()].map(|it| StreamScan::with(it, request, IN_A_PUSH, actions));
    let start = body.take_read().unwrap_or_default();
    scans[0].look_at(&start[..commands.length])?;
    scans[0].flush(true)?;
    let mut scanned = ScannedPack {
        source: std::mem::take(body),
        request: request.clone(),
        push: Some(push.clone()),
        reader: commands.has_pack().then(|| PackReader::new(commands.hash_length())),
        scans,
        chunk: Some((start, commands.length)),
    };
    let outcome = std::future::poll_fn(|cx| scanned.poll_scanned(cx)).await;
    *body = if outcome.is_ok() { RequestBody::new(AnyBody::boxed(scanned)) } else { scanned.source };
    outcome
}

impl ScannedPack {
    /// Ready once `chunk` may leave. It yields now and then, since a few bytes can inflate to very many.
    fn poll_scanned(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let malformed =
            |why: Malformed| self.request.refuse(Reason::RefRefused, &format!("the push cannot be scanned: {why}"));
        while let Some((chunk, read)) = &mut self.chunk {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            let mut input = &chunk[*read..];
            let piece = match &mut self.reader {
                Some(reader) => reader.next(&mut input).map_err(malformed)?,
                None if input.is_empty() => None,
                None => return Poll::Ready(Err(malformed(Malformed::Pack))),
            };
            *read = chunk.len() - input.len();
            let Some(piece) = piece else { break };
            let scan = &mut self.scans[usize::from(piece.is_of_delta)];
            scan.look_at(piece.bytes)?;
            if piece.ends_object {
                scan.flush(true)?;
            }
        }
        let is_scanned = self.reader.as_ref().is_none_or(PackReader::has_read_all_objects);
        let push = self.push.take_if(|_| is_scanned);
        Poll::Ready(push.map_or(Ok(()), |push| push.record_allowed()).map_err(|refusal| self.request.withdraw(refusal)))
    }
}

impl Body for ScannedPack {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        loop {
            // The request's pass has any refusal.
            let is_refused = self.request.refusal().is_some() || ready!(self.poll_scanned(cx)).is_err();
            if let Some((chunk, _)) = self.chunk.take().filter(|_| !is_refused) {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            // git reads the refusal only once it has sent all, so the rest is read and dropped. So are trailers.
            match ready!(self.source.poll_frame(cx)).transpose()? {
                Some(frame) => self.chunk = frame.into_data().ok().map(|chunk| (chunk, 0)),
                None => return Poll::Ready(is_refused.then(|| Err("the push is refused".into()))),
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.source.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}
