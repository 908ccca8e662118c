//! Messages on a stream, one to a line.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::message::MAX_MESSAGE;

pub(crate) enum Line {
    Whole(Vec<u8>),
    /// It was read to its end, and not kept.
    TooLong,
}

pub(crate) struct Lines<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(crate) fn new(stream: R) -> Self {
        Self(BufReader::with_capacity(64 << 10, stream))
    }

    /// The next that is not blank. A stream that fails has ended.
    pub(crate) async fn next(&mut self) -> Option<Line> {
        let mut too_long = false;
        loop {
            let mut line = Vec::new();
            let length = (&mut self.0).take(MAX_MESSAGE as u64 + 1).read_until(b'\n', &mut line).await.ok()?;
            line.pop_if(|last| *last == b'\n');
            match length {
                _ if line.len() > MAX_MESSAGE => too_long = true,
                _ if too_long => return Some(Line::TooLong),
                0 => return None,
                _ if line.trim_ascii().is_empty() => {}
                _ => return Some(Line::Whole(line)),
            }
        }
    }
}

pub(crate) async fn write(stream: &mut (impl AsyncWrite + Unpin), mut text: String) -> io::Result<()> {
    text.push('\n');
    stream.write_all(text.as_bytes()).await
}
