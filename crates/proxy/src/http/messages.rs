//! Gathers a WebSocket's frames into whole messages.

use std::io;

use bytes::BytesMut;

use crate::http::frame::{Payload, header};

/// Of one message, with its frames' headers.
const MAX_MESSAGE: usize = 100 << 20;

#[derive(Default)]
pub(crate) struct Messages {
    unread: BytesMut,
    gathered: Message,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Message {
    /// Its frames, as they came.
    pub frames: Vec<u8>,
    /// Unmasked. `None` for a control frame, which may come within a message and does not wait for it.
    pub data: Option<Vec<u8>>,
}

impl Messages {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    pub(crate) fn next(&mut self) -> io::Result<Option<Message>> {
        while let Some((header_length, mut payload @ Payload { left, .. })) = header(&self.unread) {
            let (is_last, opcode) = (self.unread[0] & 0x80 != 0, self.unread[0] & 0x0f);
            let (is_control, is_open) = (opcode & 0x08 != 0, self.gathered.data.is_some());
            let is_in_order = is_control || (opcode == 0) == is_open;
            if !is_in_order || left.saturating_add(self.gathered.frames.len() as u64) > MAX_MESSAGE as u64 {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    "a WebSocket message is malformed or too large",
                ));
            }
            if self.unread.len() < header_length + left as usize {
                break;
            }
            let mut frame = self.unread.split_to(header_length + left as usize);
            if is_control {
                return Ok(Some(Message { frames: frame.into(), data: None }));
            }
            self.gathered.frames.extend_from_slice(&frame);
            let data = payload.take(&mut frame.split_off(header_length));
            self.gathered.data.get_or_insert_default().extend_from_slice(&data);
            if is_last {
                return Ok(Some(std::mem::take(&mut self.gathered)));
            }
        }
        Ok(None)
    }
}

/// As a server sends it.
pub(super) fn text_frame(text: &str) -> Vec<u8> {
    let length = match text.len() {
        short @ ..126 => vec![short as u8],
        length @ ..0x10000 => [&[126][..], &(length as u16).to_be_bytes()].concat(),
        length => [&[127][..], &(length as u64).to_be_bytes()].concat(),
    };
    [&[0x81], &length[..], text.as_bytes()].concat()
}
