//! Undoes a body's compression a bounded piece at a time, so that no body can exhaust memory.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::{BrotliDecoder, DecodeV2, GzipDecoder, ZlibDecoder, ZstdDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Version};
use hyper::body::{Body, Frame};

use crate::http::body::{BoxError, NextFrame};
use crate::http::request_body::RequestBody;

const PIECE: usize = 64 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("the content coding `{0}` is not known")]
pub(super) struct UnknownCoding(String);

pub(super) struct Decoder {
    codec: Box<dyn DecodeV2 + Send>,
    input: Bytes,
    /// The codec stands at the end of a whole stream. Another may follow.
    at_end: bool,
    /// The last piece was full, so the codec may hold more.
    may_hold_more: bool,
}

impl Decoder {
    /// `None` for a body that is not compressed.
    pub(super) fn for_body(headers: &HeaderMap) -> Result<Option<Self>, UnknownCoding> {
        let codings = headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .map(|coding| String::from_utf8_lossy(coding.as_bytes()).to_lowercase());
        let codec: Box<dyn DecodeV2 + Send> = match Vec::from_iter(codings).join(", ").as_str() {
            // S3's chunks are only framed. The last three are common mistakes for "not compressed".
            "" | "identity" | "aws-chunked" | "none" | "binary" | "utf-8" => return Ok(None),
            "gzip" | "x-gzip" => Box::new(GzipDecoder::new()),
            "deflate" => Box::new(ZlibDecoder::new()),
            "br" => Box::new(BrotliDecoder::new()),
            "zstd" => Box::new(ZstdDecoder::new()),
            other => return Err(UnknownCoding(other.chars().take(40).collect())),
        };
        Ok(Some(Self { codec, input: Bytes::new(), at_end: true, may_hold_more: false }))
    }

    /// Call it only when `next` has nothing more.
    pub(super) fn feed(&mut self, input: Bytes) {
        self.input = input;
    }

    /// The next piece, which may be empty. `None` when it needs to be fed.
    pub(super) fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.input.is_empty() && !self.may_hold_more {
            return Ok(None);
        }
        let mut piece = vec![0; PIECE];
        let (mut input, mut output) = (PartialBuffer::new(&self.input[..]), WriteBuffer::new_initialized(&mut piece));
        self.at_end = self.codec.decode(&mut input, &mut output)?;
        if self.at_end {
            self.codec.reinit()?;
        }
        let (used, length) = (input.written_len(), output.written_len());
        if used == 0 && length == 0 && !self.input.is_empty() {
            return Err(io::Error::other("the compressed body makes no progress"));
        }
        self.input.advance(used);
        self.may_hold_more = length == PIECE && !self.at_end;
        piece.truncate(length);
        Ok(Some(piece))
    }

    /// Whether the body may end here.
    pub(super) fn is_whole(&self) -> bool {
        self.at_end
    }
}

/// Makes `head` describe a body that goes on decoded, with its `length` if that is known.
pub(super) fn remove_coding(head: &mut Parts, length: Option<u64>) {
    for name in [CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    if let Some(length) = length {
        head.headers.insert(CONTENT_LENGTH, length.into());
    } else if head.version < Version::HTTP_2 {
        head.version = Version::HTTP_11;
        head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

pub(super) struct DecodedBody {
    source: RequestBody,
    decoder: Decoder,
}

impl DecodedBody {
    pub(super) fn new(source: RequestBody, decoder: Decoder) -> Self {
        Self { source, decoder }
    }
}

impl Body for DecodedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        loop {
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            match self.decoder.next()? {
                Some(piece) if piece.is_empty() => {}
                Some(piece) => return Poll::Ready(Some(Ok(Frame::data(piece.into())))),
                None => match ready!(self.source.poll_frame(cx)).transpose()?.map(Frame::into_data) {
                    Some(Ok(chunk)) => self.decoder.feed(chunk),
                    _ if !self.decoder.is_whole() => {
                        return Poll::Ready(Some(Err("the compressed body is cut short".into())));
                    }
                    last => return Poll::Ready(last.and_then(Result::err).map(Ok)),
                },
            }
        }
    }
}
