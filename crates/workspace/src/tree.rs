//! What a snapshot holds. As in git, a folder is a list that names its contents by hash, so what is unchanged costs
//! nothing to keep or to compare.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::objects::{Hash, Objects};

/// The tree with no entries, which is not stored.
pub(crate) const EMPTY: Hash = [0; 32];

/// What is at a path. It is stored by the order of its variants and fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Version {
    File {
        hash: Hash,
        size: u64,
        mode: u32,
    },
    Link(OsString),
    /// The tree of an ignored folder has only what git tracks there.
    Folder {
        tree: Hash,
        mode: u32,
        is_ignored: bool,
    },
    /// Too large, too deep or unreadable. Its times tell whether it has changed.
    NotKept {
        size: u64,
        modified: i64,
        changed: i64,
    },
    /// A pipe, a socket or a device, which holds nothing.
    Special,
}

/// Versions by path, which is as a name since only those are stored if they are not UTF-8.
pub(crate) type Files = BTreeMap<OsString, Version>;

impl Version {
    pub(crate) fn tree(&self) -> Option<Hash> {
        if let Self::Folder { tree, .. } = self { Some(*tree) } else { None }
    }

    /// What a file holds, or where a link leads.
    pub(crate) fn content(&self, objects: &Objects) -> io::Result<Option<Vec<u8>>> {
        match self {
            Self::File { hash, .. } => objects.read(hash).map(Some),
            Self::Link(target) => Ok(Some(target.as_encoded_bytes().into())),
            _ => Ok(None),
        }
    }

    /// git's word for its kind and mode.
    pub(crate) fn git_mode(&self) -> &'static str {
        match self {
            Self::Link(_) => "120000",
            Self::File { mode, .. } if mode & 0o100 != 0 => "100755",
            _ => "100644",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub path: OsString,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Change {
    pub(crate) fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub(crate) fn reversed(&self) -> Self {
        Self { path: self.path.clone(), before: self.after.clone(), after: self.before.clone() }
    }

    pub(crate) fn versions(&self) -> impl Iterator<Item = &Version> {
        self.before.iter().chain(&self.after)
    }
}

/// `entries` are sorted by name.
pub(crate) fn write(entries: &[(&OsStr, &Version)], objects: &Objects) -> io::Result<Hash> {
    if entries.is_empty() { Ok(EMPTY) } else { objects.put(&postcard::to_stdvec(entries).map_err(io::Error::other)?) }
}

pub(crate) fn read(tree: Option<Hash>, objects: &Objects) -> io::Result<Files> {
    let Some(tree) = tree.filter(|tree| *tree != EMPTY) else { return Ok(Files::new()) };
    postcard::from_bytes(&objects.read(&tree)?).map_err(io::Error::other)
}

pub(crate) fn find(tree: Hash, path: &Path, objects: &Objects) -> io::Result<Option<Version>> {
    let root = Version::Folder { tree, mode: 0, is_ignored: false };
    path.iter().try_fold(Some(root), |folder, name| Ok(read(folder.and_then(|it| it.tree()), objects)?.remove(name)))
}

/// All that differs, folders too, with `root` before each path. A folder comes before what is in it.
pub(crate) fn compare(root: &Path, trees: [Hash; 2], objects: &Objects) -> io::Result<Vec<Change>> {
    let (mut changes, mut folders) = (Vec::new(), vec![(PathBuf::from(root), trees.map(Some))]);
    while let Some((folder, [before, after])) = folders.pop() {
        if before == after {
            continue;
        }
        let (before, mut after) = (read(before, objects)?, read(after, objects)?);
        let mut pairs =
            Vec::from_iter(before.into_iter().map(|(name, version)| (after.remove(&name), Some(version), name)));
        pairs.extend(after.into_iter().map(|(name, version)| (Some(version), None, name)));
        for (after, before, name) in pairs.into_iter().filter(|(after, before, _)| after != before) {
            let path = folder.join(name);
            folders.push((path.clone(), [&before, &after].map(|version| version.as_ref().and_then(Version::tree))));
            changes.push(Change { path: path.into(), before, after });
        }
    }
    changes.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    Ok(changes)
}

/// All that lies below `path` in a snapshot and is no folder, by its path from there.
pub(crate) fn files_below(tree: Hash, path: &Path, objects: &Objects) -> io::Result<Files> {
    let below = find(tree, path, objects)?.and_then(|folder| folder.tree()).unwrap_or(EMPTY);
    let all = compare(Path::new(""), [EMPTY, below], objects)?.into_iter().filter_map(|it| Some((it.path, it.after?)));
    Ok(all.filter(|(_, version)| version.tree().is_none()).collect())
}
