//! Limits on HTTP in both directions.

/// For a head in either direction. Bodies stream through buffers of the same size.
pub(super) const MAX_HEAD: usize = 256 * 1024;
pub(crate) const MAX_HEADERS: usize = 100;
pub(super) const MAX_STREAMS: u32 = 256;
pub(super) const WINDOW: u32 = 1 << 20;
