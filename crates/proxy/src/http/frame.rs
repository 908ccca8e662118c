//! The header of a WebSocket frame, and the masking of its payload.

use bytes::{Buf, BytesMut};

/// What remains of a frame's payload, and the key that its next byte is masked with.
#[derive(Clone, Copy)]
pub(super) struct Payload {
    pub left: u64,
    pub key: [u8; 4],
}

impl Payload {
    /// Takes as much of the payload as `bytes` has, and masks or unmasks it.
    pub(super) fn take(&mut self, bytes: &mut BytesMut) -> BytesMut {
        let mut part = bytes.split_to(usize::try_from(self.left).unwrap_or(usize::MAX).min(bytes.len()));
        part.iter_mut().zip(self.key.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
        self.key.rotate_left(part.len() % 4);
        self.left -= part.len() as u64;
        part
    }
}

/// The length of a frame's header and its payload, once the header is whole.
pub(super) fn header(whole: &[u8]) -> Option<(usize, Payload)> {
    let mut bytes = whole;
    let [_, second] = bytes.try_get_u16().ok()?.to_be_bytes();
    let left = match second & 0x7f {
        126 => bytes.try_get_u16().ok()?.into(),
        127 => bytes.try_get_u64().ok()?,
        short => short.into(),
    };
    let key = if second & 0x80 == 0 { [0; 4] } else { bytes.try_get_u32().ok()?.to_be_bytes() };
    Some((whole.len() - bytes.len(), Payload { left, key }))
}
