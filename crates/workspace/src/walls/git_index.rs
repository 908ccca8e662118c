//! The paths that a repository tracks, read from its index without starting git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use config::files::read_regular;

/// The tracked paths that `wanted` picks. An index in a rarer format (version 4, or with SHA-256)
/// gives none.
pub(super) fn tracked(git_folder: &Path, wanted: impl Fn(&[u8]) -> bool) -> Vec<PathBuf> {
    const BEFORE_FLAGS: usize = 60;
    let index = read_regular(&git_folder.join("index")).unwrap_or_default();
    let [b'D', b'I', b'R', b'C', 0, 0, 0, 2 | 3, a, b, c, d, entries @ ..] = &index[..] else { return Vec::new() };
    let mut rest = entries;
    let mut next = || {
        let flags = u16::from_be_bytes(*rest.get(BEFORE_FLAGS..)?.first_chunk()?);
        let start = BEFORE_FLAGS + if flags & 0x4000 == 0 { 2 } else { 4 };
        let path = rest.get(start..)?.split(|&byte| byte == 0).next()?;
        (path.len().min(0xfff) == usize::from(flags & 0xfff)).then_some(())?;
        rest = rest.get((start + path.len() + 1).next_multiple_of(8)..)?;
        Some(path)
    };
    let paths = (0..u32::from_be_bytes([*a, *b, *c, *d])).map_while(|_| next());
    paths.filter(|path| wanted(path)).map(|path| OsStr::from_bytes(path).into()).collect()
}
