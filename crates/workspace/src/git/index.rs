//! The paths that a repository tracks, read from its index without starting git.

use std::path::Path;

use config::files::{entries_of, read_regular};

use super::config::GitConfig;
use super::folders::{common_folder, git_folder};

/// The times, numbers, mode and size that begin an entry.
const STATUS: usize = 40;

/// Sorted. With a split index it may have some that are tracked no longer.
pub(crate) fn tracked_paths(tree: &Path) -> Vec<Vec<u8>> {
    let Some(folder) = git_folder(tree) else { return Vec::new() };
    let hash = if GitConfig::uses_sha256(common_folder(&folder)) { 32 } else { 20 };
    let shared = entries_of(&folder).filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"sharedindex."));
    let files = shared.map(|entry| entry.path()).chain([folder.join("index")]);
    let mut paths = Vec::from_iter(files.flat_map(|file| paths_in(&read_regular(&file).unwrap_or_default(), hash)));
    paths.sort();
    paths.dedup();
    paths
}

pub fn is_tracked(tree: &Path, file: &Path) -> bool {
    file.strip_prefix(tree)
        .is_ok_and(|name| tracked_paths(tree).iter().any(|path| path == name.as_os_str().as_encoded_bytes()))
}

fn paths_in(index: &[u8], hash: usize) -> Vec<Vec<u8>> {
    let &[b'D', b'I', b'R', b'C', 0, 0, 0, version @ 2..=4, a, b, c, d, ref entries @ ..] = index else {
        return Vec::new();
    };
    let (mut rest, mut path) = (entries, Vec::new());
    let mut next = || {
        let flags = u16::from_be_bytes(*rest.get(STATUS + hash..)?.first_chunk()?);
        let mut start = STATUS + hash + if flags & 0x4000 == 0 { 2 } else { 4 };
        // Version 4 says how much of the last path to drop, and gives the rest.
        let mut dropped = path.len();
        if version == 4 {
            let digits =
                rest.get(start..)?.split_inclusive(|byte| byte & 0x80 == 0).next().filter(|it| it.len() < 4)?;
            dropped =
                digits.iter().fold(0, |sum, digit| (sum << 7) + usize::from(digit & 0x7f) + usize::from(digit >> 7));
            start += digits.len();
        }
        let ending = rest.get(start..)?.split(|&byte| byte == 0).next()?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend_from_slice(ending);
        let length = start + ending.len() + 1;
        rest = rest.get(if version == 4 { length } else { length.next_multiple_of(8) }..)?;
        (path.len() < 4096).then(|| path.clone())
    };
    (0..u32::from_be_bytes([a, b, c, d])).map_while(|_| next()).collect()
}
