//! A repository's refs, whether each has a file of its own or a line in `packed-refs`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::folder::{Folder, MAX_DEPTH, unless_missing};
use crate::objects::{Hash, Objects};
use crate::tree::{self, Version};

pub(crate) const PACKED: &str = "packed-refs";
const MAX_PACKED: u64 = 256 << 20;
const MAX_LOOSE: u64 = 4096;

/// By name. A value is an object's id, or `ref: ` and another name.
pub(crate) type Refs = BTreeMap<OsString, String>;

pub(crate) fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn entry_of(line: &[u8]) -> Option<(OsString, String)> {
    let (id, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    let (id, name) = (str::from_utf8(id).ok().filter(|id| is_id(id))?, Path::new(OsStr::from_bytes(name.trim_ascii())));
    // The name will be a path.
    let is_plain = name.starts_with("refs") && !name.as_os_str().as_bytes().windows(2).any(|pair| pair == b"..");
    (is_plain || name == Path::new("HEAD")).then(|| (name.into(), id.into()))
}

/// Of `packed-refs`, or of what `git show-ref` prints.
pub(crate) fn parse(packed: &[u8]) -> Refs {
    packed.split(|byte| *byte == b'\n').filter_map(entry_of).collect()
}

fn add_loose(refs: &mut Refs, name: &Path, content: &[u8]) {
    if name.extension().is_none_or(|kind| kind != "lock") {
        refs.insert(name.into(), String::from_utf8_lossy(content.trim_ascii()).into());
    }
}

/// The text of `packed-refs` without the refs that `is_removed` picks.
pub(crate) fn packed_without(packed: &[u8], is_removed: impl Fn(&OsStr) -> bool) -> Vec<u8> {
    let mut is_dropping = false;
    let kept = packed.split_inclusive(|byte| *byte == b'\n').filter(|line| {
        // Such a line says what the tag above it is of.
        is_dropping = if line.starts_with(b"^") {
            is_dropping
        } else {
            entry_of(line).is_some_and(|(name, _)| is_removed(&name))
        };
        !is_dropping
    });
    kept.flatten().copied().collect()
}

pub(crate) fn read(git_folder: &Folder) -> io::Result<Refs> {
    let mut refs = parse(&git_folder.read(PACKED.as_ref(), MAX_PACKED).unwrap_or_default());
    if let Some(loose) = unless_missing(git_folder.child("refs".as_ref()))? {
        loose.visit("refs".as_ref(), MAX_DEPTH, &mut |folder, name, path| {
            add_loose(&mut refs, path, &folder.read(name.as_ref(), MAX_LOOSE).unwrap_or_default());
            Ok(())
        })?;
    }
    Ok(refs)
}

/// Those of the git folder at `path` in a snapshot.
pub(crate) fn in_snapshot(root: Hash, path: &Path, objects: &Objects) -> io::Result<Refs> {
    let content = |version: &Version, limit: u64| match version {
        Version::File { size, .. } if *size <= limit => version.content(objects).map(Option::unwrap_or_default),
        _ => Ok(Vec::new()),
    };
    let packed = tree::find(root, &path.join(PACKED), objects)?.map(|packed| content(&packed, MAX_PACKED));
    let mut refs = parse(&packed.transpose()?.unwrap_or_default());
    for (name, version) in tree::files_below(root, &path.join("refs"), objects)? {
        add_loose(&mut refs, &Path::new("refs").join(name), &content(&version, MAX_LOOSE)?);
    }
    Ok(refs)
}

/// The commit that a worktree's `HEAD` file means.
pub(crate) fn resolve(head: &str, refs: &Refs) -> Option<String> {
    let head = head.trim();
    head.strip_prefix("ref: ")
        .map_or(Some(head), |name| refs.get(OsStr::new(name)).map(String::as_str))
        .filter(|id| is_id(id))
        .map(Into::into)
}
