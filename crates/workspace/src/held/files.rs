//! Reads the files at and below an *anchor*, which is a path on the list of held files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use crate::folder::{Folder, MAX_DEPTH, kind_of, unless_missing};
use crate::held_list::{Kind, WORKTREES};
use crate::objects::Objects;
use crate::snapshot::area::{Area, MAX_FILE, keep, permissions};
use crate::snapshot::scan::Scan;
use crate::tree::{Files, Version};

/// A file up to this size is kept even when the store is full.
const ALWAYS_KEPT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub kind: Kind,
    /// Of the folder that holds it, by which it is found again after a move.
    pub folder_inode: u64,
    pub is_in_ignored_folder: bool,
}

pub(crate) type Anchors = BTreeMap<OsString, Anchor>;

/// Adds those that a scan of `root` has found.
pub(crate) fn add_anchors(anchors: &mut Anchors, root: &Path, scan: &Scan, keeps_files: bool) {
    for listing in &scan.listings {
        let folder = Path::new(&listing.path);
        // With no snapshot the ignore rules are not read.
        let is_in_ignored_folder =
            if keeps_files { listing.is_ignored } else { folder.iter().any(|name| name == "node_modules") };
        for (name, kind) in &listing.held {
            let anchor = Anchor { kind: *kind, folder_inode: listing.inode, is_in_ignored_folder };
            anchors.insert(root.join(folder).join(name).into(), anchor);
        }
    }
}

/// The nearest anchor at or above `path`.
pub(crate) fn anchor_of<'a>(anchors: &'a Anchors, path: &Path) -> Option<(&'a Path, Kind)> {
    let found = path.ancestors().find_map(|above| anchors.get_key_value(above.as_os_str()))?;
    Some((found.0.as_ref(), found.1.kind))
}

/// Those of `files` that lie at or below `anchor`.
pub(crate) fn below<'a>(files: &'a Files, anchor: &'a Path) -> impl Iterator<Item = (&'a OsString, &'a Version)> {
    let alike = files
        .range(OsString::from(anchor)..)
        .take_while(|(path, _)| path.as_encoded_bytes().starts_with(anchor.as_os_str().as_encoded_bytes()));
    alike.filter(move |(path, _)| Path::new(path).starts_with(anchor) && !is_in_worktrees(path.as_ref(), anchor))
}

pub(crate) fn is_in_worktrees(path: &Path, anchor: &Path) -> bool {
    anchor.ends_with(".claude") && path.starts_with(anchor.join(WORKTREES))
}

/// Adds the files at and below `location` in `root`, under the name `anchor`. `is_skipped` sees each one's status.
pub(crate) fn collect(
    (root, location): (&Folder, &Path),
    anchor: &Path,
    is_skipped: impl Fn(&Stat) -> bool,
    objects: &Objects,
    files: &mut Files,
) -> io::Result<()> {
    let mut add = |folder: &Folder, name: &std::ffi::OsStr, path: &Path| {
        let Some(stat) = folder.stat(name)?.filter(|stat| !is_skipped(stat)) else { return Ok(()) };
        let version = match keep(folder, name, &stat, MAX_FILE, objects) {
            Version::NotKept { size, .. }
                if size <= ALWAYS_KEPT
                    && let Ok(bytes) = folder.read(name.as_ref(), size) =>
            {
                Version::File { hash: objects.put(&bytes)?, size: bytes.len() as u64, mode: permissions(&stat) }
            }
            version => version,
        };
        files.insert(path.into(), version);
        Ok(())
    };
    let Some((parent, name)) = unless_missing(root.parent_of(location))? else { return Ok(()) };
    let Some(folder) = unless_missing(parent.child(name))? else { return add(&parent, name, anchor) };
    for (name, kind) in folder.entries()? {
        let path = anchor.join(&name);
        if kind != FileType::Directory {
            add(&folder, &name, &path)?;
        } else if let Some(below) = unless_missing(folder.child(&name))?.filter(|_| !is_in_worktrees(&path, anchor)) {
            below.visit(&path, MAX_DEPTH, &mut add)?;
        }
    }
    Ok(())
}

/// The project's own files at and below each of `anchors`.
pub(crate) fn collect_real<'a>(area: &Area<'_>, anchors: impl IntoIterator<Item = &'a OsString>) -> io::Result<Files> {
    let mut files = Files::new();
    for anchor in anchors.into_iter().map(Path::new) {
        let Some((root, location)) = unless_missing(area.open(anchor))? else { continue };
        match collect((&root, location), anchor, |_| false, area.objects, &mut files) {
            // Another user's, which a run cannot write either.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            collected => collected.map_err(|error| io::Error::other(format!("{}: {error}", area.shown(anchor))))?,
        }
    }
    Ok(files)
}

pub(crate) fn is_folder(stat: &Stat) -> bool {
    kind_of(stat) == FileType::Directory
}
