//! What the fuzzers share.

pub mod documents;
pub mod doors;
pub mod evidence;

use std::path::PathBuf;
use std::sync::LazyLock;

/// A folder of this process, under `TMPDIR`.
pub static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());

/// The same bytes in a few pieces. Where they are cut changes with the input.
pub fn pieces(bytes: &[u8]) -> Vec<&[u8]> {
    let sum = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>();
    bytes.chunks(1 + sum % 7 + bytes.len() / 40).collect()
}
