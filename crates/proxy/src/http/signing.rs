//! Finishes a signature for AWS. It covers the body, so it is made once nothing will change the request any more.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use enforce::{Refusal, RequestPass};
use http::header::EXPECT;
use http::request::Parts;
use hyper::body::{Body, Frame, SizeHint};
use policy::Reason;
use secrets::{ChunkSigner, PendingSignature, Unsignable};

use crate::http::body::{AnyBody, BoxError, NextFrame};
use crate::http::observer::{Direction, MessageFilter, Observer};
use crate::http::request_body::RequestBody;

/// Of a body whose hash the client does not state. No service takes more in that way.
const MAX_HASHED: usize = 100 << 20;

pub(super) struct Signing<'a>(pub &'a Arc<RequestPass>);

fn refuse(request: &RequestPass, why: Unsignable) -> Refusal {
    request.refusal().cloned().unwrap_or_else(|| request.refuse(Reason::CredentialUnavailable, &why.to_string()))
}

impl Signing<'_> {
    async fn sign(
        &self,
        signature: &PendingSignature,
        head: &mut Parts,
        body: &mut RequestBody,
    ) -> Result<(), Unsignable> {
        let whole = match signature.needs_body() {
            true => {
                head.headers.remove(EXPECT);
                body.read_ahead(MAX_HASHED).await.ok_or(Unsignable::TooLarge)?
            }
            false => &[],
        };
        if let Some(signer) = signature.sign(head, whole)? {
            *body = RequestBody::new(AnyBody::boxed(SignedChunks {
                source: std::mem::take(body),
                signer,
                request: self.0.clone(),
            }));
        }
        Ok(())
    }
}

impl Observer for Signing<'_> {
    async fn request(&mut self, head: &mut Parts, body: &mut RequestBody) -> Result<(), Refusal> {
        let Some(signature) = head.extensions.remove::<Arc<PendingSignature>>() else { return Ok(()) };
        Box::pin(self.sign(&signature, head, body)).await.map_err(|why| refuse(self.0, why))
    }

    fn message_filters(&self, _: Direction) -> Vec<Box<dyn MessageFilter>> {
        Vec::new()
    }
}

struct SignedChunks {
    source: RequestBody,
    signer: ChunkSigner,
    request: Arc<RequestPass>,
}

impl Body for SignedChunks {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        loop {
            let signed = match ready!(self.source.poll_frame(cx)).transpose()?.and_then(|frame| frame.into_data().ok())
            {
                Some(bytes) => self.signer.push(&bytes),
                None if self.signer.is_at_a_border() => return Poll::Ready(None),
                None => Err(Unsignable::Chunks),
            };
            // The request's pass has the refusal.
            let signed = signed.map_err(|why| refuse(&self.request, why).reason.word())?;
            if !signed.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(signed.into()))));
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        self.source.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}
