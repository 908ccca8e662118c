//! What must lie in a run's home for the user's files to appear there: a place for each mount, or else a link.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, Stat};

use super::store::State;
use crate::folder::{Folder, kind_of, split, unless_missing};

/// Added to the name of what a run left in a place that doorward needs.
const ASIDE: &str = ".doorward-aside";

pub(crate) enum Placeholder {
    Folder,
    File,
    Link(PathBuf),
}

impl Placeholder {
    fn is_met_by(&self, folder: &Folder, name: &OsStr, found: &Stat) -> bool {
        match (self, kind_of(found)) {
            (Self::Folder, FileType::Directory) | (Self::File, FileType::RegularFile) => true,
            (Self::Link(target), FileType::Symlink) => folder.link_target(name).is_ok_and(|it| it == *target),
            _ => false,
        }
    }
}

fn aside(name: &OsStr) -> OsString {
    OsString::from_iter([name, ASIDE.as_ref()])
}

pub(super) fn move_aside(folder: &Folder, name: &OsStr) -> io::Result<()> {
    let mut free = aside(name);
    if folder.stat(&free)?.is_some() {
        free.push(format!("-{}", record::new_id()?));
    }
    folder.rename(name, &free)
}

/// The folder that is to hold `path`, and its name there.
pub(super) fn make_parent<'a>(root: &Folder, path: &'a Path) -> io::Result<(Folder, &'a OsStr)> {
    let (parent, name) = split(path)?;
    Ok((root.make_at(parent, Mode::RWXU, move_aside)?, name))
}

/// Removes one that holds nothing, and puts back what was there before it. Returns whether it is gone.
fn remove(root: &Folder, path: &Path) -> io::Result<bool> {
    let Some((folder, name)) = unless_missing(root.parent_of(path))? else { return Ok(true) };
    let is_gone = match folder.stat(name)? {
        Some(found) if kind_of(&found) == FileType::Directory => folder.remove_folder(name).is_ok(),
        Some(found) if kind_of(&found) == FileType::Symlink || found.st_size == 0 => folder.unlink(name).is_ok(),
        found => found.is_none(),
    };
    if is_gone && unless_missing(folder.rename(&aside(name), name))?.is_none() {
        // Not the home itself, nor an agent's folder.
        let mut parts = path.iter();
        let top = PathBuf::from_iter(parts.by_ref().take(if path.starts_with(super::store::HOME) { 1 } else { 2 }));
        root.at(&top)?.remove_empty_parents(parts.as_path());
    }
    Ok(is_gone)
}

/// Another live run may have a mount on an earlier one, and would lose it. So those stay unless this run `is_alone`.
pub(super) fn make(
    root: &Folder,
    state: &mut State,
    wanted: &BTreeMap<PathBuf, Placeholder>,
    is_alone: bool,
) -> io::Result<()> {
    for path in state.placeholders.clone().iter().rev().map(Path::new) {
        let is_link = || Ok::<_, io::Error>(root.stat_at(path)?.is_some_and(|it| kind_of(&it) == FileType::Symlink));
        let is_in_the_way = wanted.keys().any(|wanted| wanted.starts_with(path));
        if !wanted.contains_key(path) && (is_alone || (is_in_the_way && is_link()?)) {
            remove(root, path)?;
            state.placeholders.remove(path.as_os_str());
        }
    }
    for (path, placeholder) in wanted {
        let (folder, name) = make_parent(root, path)?;
        if let Some(found) = folder.stat(name)? {
            let may_be_a_mount = !is_alone && kind_of(&found) != FileType::Symlink;
            let is_ours = state.placeholders.contains(path.as_os_str());
            let is_of_another_rung = may_be_a_mount == matches!(placeholder, Placeholder::Link(_));
            if is_ours && !is_alone && is_of_another_rung {
                let why = "a live run of this project uses it on another rung";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
            }
            if placeholder.is_met_by(&folder, name, &found) || (is_ours && may_be_a_mount) {
                continue;
            }
            match kind_of(&found) {
                FileType::Directory if folder.remove_folder(name).is_ok() => {}
                FileType::Symlink if is_ours => folder.unlink(name)?,
                FileType::RegularFile if found.st_size == 0 => folder.unlink(name)?,
                _ => move_aside(&folder, name)?,
            }
        }
        state.placeholders.insert(path.into());
        match placeholder {
            Placeholder::Folder => drop(folder.make_at(name.as_ref(), Mode::RWXU, move_aside)?),
            Placeholder::File => folder.write(name, b"")?,
            Placeholder::Link(target) => folder.link(name, target)?,
        }
    }
    Ok(())
}
