//! uv and pnpm link installed files to their caches, and git links a clone's objects to its source's. A write in the
//! project would reach those, so each such file gets a content of its own.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use rustix::fs::FileType;

use crate::folder::{Folder, kind_of, mode_of, unless_missing};

/// Whether tools make such links in `folder` and below.
pub(super) fn are_made_in(folder: &Path, entries: &[(OsString, FileType)]) -> bool {
    ["node_modules", "site-packages", ".git/objects"].iter().any(|name| folder.ends_with(name))
        || entries.iter().any(|(name, _)| name == "pyvenv.cfg" || name == "conda-meta")
}

/// Returns whether it was a link.
pub(super) fn break_link(folder: &Folder, name: &OsStr) -> io::Result<bool> {
    let is_ours = |owner| owner == rustix::process::geteuid().as_raw();
    let is_linked = |it: &rustix::fs::Stat| kind_of(it) == FileType::RegularFile && it.st_nlink > 1;
    let Some(stat) = folder.stat(name)?.filter(|it| is_linked(it) && (is_ours(it.st_uid) || it.st_mode & 0o022 != 0))
    else {
        return Ok(false);
    };
    let Some(mut linked) = unless_missing(folder.file(name))? else { return Ok(false) };
    folder.replace(name, mode_of(&stat), |own| {
        io::copy(&mut linked, own)?;
        own.set_modified(linked.metadata()?.modified()?)
    })?;
    Ok(true)
}
