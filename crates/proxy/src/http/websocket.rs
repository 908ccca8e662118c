//! A connection after it has switched protocols. WebSocket messages pass through the observers' filters, which
//! keep every length, so the frames go on as they came.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use enforce::RequestPass;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::http::frame::{Payload, header};
use crate::http::messages::{Messages, text_frame};
use crate::http::model_socket::ModelSocket;
use crate::http::observer::MessageFilter;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    WebSocket,
    /// Only on a host that is not inspected.
    Other,
}

pub(super) async fn join(
    client: OnUpgrade,
    origin: OnUpgrade,
    kind: Kind,
    ([out, back], gate): ([Frames; 2], Option<ModelSocket>),
    request: &RequestPass,
) -> io::Result<()> {
    let (client, origin) = tokio::try_join!(client, origin).map_err(io::Error::other)?;
    let (mut client, mut origin) = (TokioIo::new(client), TokioIo::new(origin));
    if let Kind::Other = kind {
        request.note_unscanned("the connection", "it switched to a protocol that is not known");
        return tokio::io::copy_bidirectional(&mut client, &mut origin).await.map(drop);
    }
    let ((mut from_client, mut to_client), (mut from_origin, mut to_origin)) =
        (tokio::io::split(client), tokio::io::split(origin));
    let Some(gate) = gate else {
        let (out, back) = (pump(&mut from_client, &mut to_origin, out), pump(&mut from_origin, &mut to_client, back));
        return tokio::try_join!(out, back).map(drop);
    };
    // Whole messages go to the client, so a refusal can go between any two.
    let to_client = tokio::sync::Mutex::new(to_client);
    let ask = async {
        let (mut reader, mut messages) = (FilteredReader::new(&mut from_client, out), Messages::default());
        while let Some(bytes) = reader.next().await? {
            messages.push(&bytes);
            while let Some(message) = messages.next()? {
                match if let Some(data) = message.data { gate.refusal_of(&data).await } else { None } {
                    None => send(&mut to_origin, &message.frames).await?,
                    Some(refusal) => send(&mut *to_client.lock().await, &text_frame(&refusal)).await?,
                }
            }
        }
        to_origin.shutdown().await
    };
    let answer = async {
        let (mut reader, mut messages) = (FilteredReader::new(&mut from_origin, back), Messages::default());
        while let Some(bytes) = reader.next().await? {
            messages.push(&bytes);
            while let Some(message) = messages.next()? {
                message.data.iter().for_each(|data| gate.observe(data));
                send(&mut *to_client.lock().await, &message.frames).await?;
            }
        }
        gate.end_calls();
        to_client.lock().await.shutdown().await
    };
    tokio::try_join!(ask, answer).map(drop)
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

async fn pump(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    frames: Frames,
) -> io::Result<()> {
    if frames.messages.0.is_empty() {
        tokio::io::copy(from, to).await?;
        return to.shutdown().await;
    }
    let mut reader = FilteredReader::new(from, frames);
    while let Some(bytes) = reader.next().await? {
        send(to, &bytes).await?;
    }
    to.shutdown().await
}

struct FilteredReader<R> {
    from: R,
    frames: Frames,
    input: BytesMut,
}

impl<R: AsyncRead + Unpin> FilteredReader<R> {
    fn new(from: R, frames: Frames) -> Self {
        Self { from, frames, input: BytesMut::new() }
    }

    /// What the filters let go on, which may be nothing. `None` at the end.
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Self { from, frames, input } = self;
        input.reserve(16 * 1024);
        let read = match frames.messages.timeout() {
            Some(timeout) => tokio::time::timeout(timeout, from.read_buf(input)).await.ok(),
            None => Some(from.read_buf(input).await),
        };
        match read.transpose()? {
            Some(0) => return Ok(None),
            Some(_) => frames.read(input)?,
            None => frames.cleared.extend_from_slice(&frames.messages.flush(false)?),
        }
        Ok(Some(frames.write()))
    }
}

/// Each gets what the one before it lets go on.
struct Filters(Vec<Box<dyn MessageFilter>>);

impl Filters {
    fn push(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        let passed = self.0.iter_mut().try_fold(chunk, |chunk, filter| filter.push(chunk));
        passed.map_err(|_| io::ErrorKind::PermissionDenied.into())
    }

    fn flush(&mut self, ends_message: bool) -> io::Result<Bytes> {
        let passed = self.0.iter_mut().try_fold(Bytes::new(), |earlier, filter| match earlier.is_empty() {
            true => filter.flush(ends_message),
            false => Ok([filter.push(earlier)?, filter.flush(ends_message)?].concat().into()),
        });
        passed.map_err(|_| io::ErrorKind::PermissionDenied.into())
    }

    fn timeout(&self) -> Option<Duration> {
        self.0.iter().filter_map(|filter| filter.timeout()).min()
    }
}

/// Frames wait here for the bytes that a filter holds back, which may lie across several of them.
pub(super) struct Frames {
    messages: Filters,
    controls: Filters,
    /// The data frame being read, and whether it ends its message.
    reading: Option<(Payload, bool)>,
    /// Each frame's unsent header, or all of a control frame, with its unsent payload.
    waiting: VecDeque<(Vec<u8>, Payload)>,
    cleared: BytesMut,
}

const MAX_WAITING: usize = 64 * 1024;

impl Frames {
    pub(super) fn new(filters: impl Fn() -> Vec<Box<dyn MessageFilter>>) -> Self {
        Self {
            messages: Filters(filters()),
            controls: Filters(filters()),
            reading: None,
            waiting: VecDeque::new(),
            cleared: BytesMut::new(),
        }
    }

    fn read(&mut self, input: &mut BytesMut) -> io::Result<()> {
        loop {
            if let Some((payload, last)) = &mut self.reading {
                self.cleared.extend_from_slice(&self.messages.push(payload.take(input).freeze())?);
                if payload.left > 0 {
                    return Ok(());
                }
                if *last {
                    self.cleared.extend_from_slice(&self.messages.flush(true)?);
                }
                self.reading = None;
            }
            let Some((header_length, mut payload)) = header(input) else { return Ok(()) };
            let (last, reserved, is_control) = (input[0] & 0x80 != 0, input[0] & 0x70 != 0, input[0] & 0x08 != 0);
            if reserved || (is_control && payload.left > 125) || self.waiting.len() > MAX_WAITING {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "not a plain WebSocket frame"));
            }
            if is_control && input.len() < header_length + payload.left as usize {
                return Ok(());
            }
            let mut bytes = input.split_to(header_length).to_vec();
            if is_control {
                let plain = { payload }.take(input).freeze();
                let mut filtered =
                    BytesMut::from(&[self.controls.push(plain)?, self.controls.flush(true)?].concat()[..]);
                bytes.extend_from_slice(&payload.take(&mut filtered));
            } else {
                self.reading = Some((payload, last));
            }
            self.waiting.push_back((bytes, payload));
        }
    }

    fn write(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some((header, payload)) = self.waiting.front_mut() {
            out.append(header);
            out.extend_from_slice(&payload.take(&mut self.cleared));
            if payload.left > 0 {
                break;
            }
            self.waiting.pop_front();
        }
        out
    }
}

/// What goes on of a stream of frames.
#[cfg(feature = "fuzzing")]
pub(crate) fn filtered(pieces: &[&[u8]], filters: impl Fn() -> Vec<Box<dyn MessageFilter>>) -> io::Result<Vec<u8>> {
    let mut frames = Frames::new(filters);
    let (mut input, mut out) = (BytesMut::new(), Vec::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        frames.read(&mut input)?;
        out.extend(frames.write());
    }
    Ok(out)
}
