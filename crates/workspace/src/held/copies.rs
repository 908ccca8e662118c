//! The private copies that a rung with mounts puts over the held files. A run writes those, and the project's own
//! stay as they are.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, Mode, OFlags, Stat};

use super::files::{Anchor, anchor_of, below, collect, collect_real, is_folder, is_in_worktrees};
use super::pending::{Held, Pending};
use super::session::Session;
use crate::folder::{Folder, kind_of, split, unless_missing};
use crate::git::command::Git;
use crate::git::keys::Editor;
use crate::held_list::{Kind, WORKTREES};
use crate::objects::hash_of;
use crate::snapshot::area::{Area, put, to_mode};
use crate::tree::{Files, Version};

/// git's configurations. git follows a link before it takes its lock, so a link to here lets it replace the copy.
pub(crate) const CONFIGS: &str = "git-config";

/// Where a run finds that folder, and its like. A nested sandbox makes its own `/dev`.
pub(crate) fn folder_inside(has_nested_sandboxes: bool) -> &'static Path {
    Path::new(if has_nested_sandboxes { "/var/tmp/.doorward" } else { "/dev" })
}

/// The link that is mounted over a configuration, from the copies' folder.
pub(crate) fn link_of(anchor: &Path, has_nested_sandboxes: bool) -> PathBuf {
    source_of(anchor).with_extension(if has_nested_sandboxes { "nested" } else { "" })
}

/// The time of a mounted file that a run has removed, as `held_files.c` sets it.
const REMOVED_AT: Duration = Duration::new(1, 1);
/// How the name of a folder begins that a run has removed, and that still holds a mount.
const REMOVED_FOLDER: &str = ".doorward-removed-";

pub(crate) fn is_in_removed_folder(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(REMOVED_FOLDER.as_bytes()))
}

pub(crate) fn is_marked_removed(stat: &Stat) -> bool {
    (stat.st_size == 0 || is_folder(stat)) && (stat.st_mtime, stat.st_mtime_nsec) == (1, 1)
}

pub(crate) struct Copies<'a> {
    area: &'a Area<'a>,
    root: Folder,
}

fn name_of(anchor: &Path) -> String {
    hex::encode(&hash_of(anchor.as_os_str().as_encoded_bytes())[..8])
}

/// What is mounted over an anchor, from the copies' folder.
pub(crate) fn source_of(anchor: &Path) -> PathBuf {
    Path::new("mounted").join(name_of(anchor))
}

fn location_of(anchor: &Path, kind: Kind) -> PathBuf {
    if kind == Kind::GitConfig { Path::new(CONFIGS).join(name_of(anchor)) } else { source_of(anchor) }
}

fn in_the_way(_: &Folder, _: &std::ffi::OsStr) -> io::Result<()> {
    Err(ErrorKind::NotADirectory.into())
}

impl<'a> Copies<'a> {
    pub(crate) fn open(area: &'a Area<'a>, folder: &Path) -> io::Result<Self> {
        Ok(Self { area, root: Folder::make(folder)? })
    }

    pub(crate) fn read(&self, anchor: &Path, kind: Kind) -> io::Result<Files> {
        let mut files = Files::new();
        collect((&self.root, &location_of(anchor, kind)), anchor, is_marked_removed, self.area.objects, &mut files)
            .map(|()| files)
    }

    /// Whether the run has removed the folder or the file itself.
    pub(crate) fn is_removed(&self, anchor: &Path, kind: Kind) -> io::Result<bool> {
        Ok(self.root.stat_at(&location_of(anchor, kind))?.is_none_or(|stat| is_marked_removed(&stat)))
    }

    fn write(&self, anchor: &Path, kind: Kind, path: &Path, version: Option<&Version>) -> io::Result<()> {
        let location = location_of(anchor, kind);
        if path != anchor {
            return put(
                &self.root,
                &location.join(path.strip_prefix(anchor).unwrap_or(path)),
                version,
                self.area.objects,
            );
        }
        // A mount stays with the file that it was made from, so that is written in place.
        let (parent, name) = split(&location)?;
        let folder = self.root.make_at(parent, Mode::RWXU, in_the_way)?;
        if folder.stat(name)?.is_some_and(|stat| kind_of(&stat) != FileType::RegularFile) {
            folder.remove_all(name)?;
        }
        unless_missing(folder.set_mode(name, Mode::RUSR | Mode::WUSR))?;
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?);
        match version {
            Some(Version::File { hash, mode, .. }) => {
                io::copy(&mut self.area.objects.file(hash)?, &mut file)?;
                file.set_modified(SystemTime::now())?;
                Ok(rustix::fs::fchmod(&file, to_mode(*mode))?)
            }
            _ => file.set_modified(SystemTime::UNIX_EPOCH + REMOVED_AT),
        }
    }

    /// Makes the copy of an anchor hold `wanted`. What an earlier run has left as it was is not written again.
    fn fill(&self, anchor: &Path, kind: Kind, real: &Stat, wanted: &Files) -> io::Result<()> {
        let location = location_of(anchor, kind);
        let (parent, name) = split(&location)?;
        let parent = self.root.make_at(parent, Mode::RWXU, in_the_way)?;
        if parent.stat(name)?.is_some_and(|stat| is_folder(&stat) != is_folder(real) || is_marked_removed(&stat)) {
            parent.remove_all(name)?;
        }
        if is_folder(real) {
            let folder = parent.make_at(name.as_ref(), Mode::RWXU, in_the_way)?;
            rustix::fs::fchmod(&folder, crate::folder::mode_of(real))?;
            if is_in_worktrees(&anchor.join(WORKTREES), anchor) {
                folder.make_at(WORKTREES.as_ref(), Mode::RWXU, Folder::unlink)?;
            }
        } else if wanted.is_empty() {
            self.write(anchor, kind, anchor, None)?;
        }
        let present = self.read(anchor, kind)?;
        for path in present.keys().filter(|path| !wanted.contains_key(*path)) {
            self.write(anchor, kind, path.as_ref(), None)?;
        }
        for (path, version) in wanted.iter().filter(|(path, version)| present.get(*path) != Some(version)) {
            self.write(anchor, kind, path.as_ref(), Some(version))?;
        }
        for is_nested in [false, true].into_iter().filter(|_| kind == Kind::GitConfig) {
            let link = link_of(anchor, is_nested);
            if self.root.stat_at(&link)?.is_none_or(|it| kind_of(&it) != FileType::Symlink) {
                let folder = self.root.make_at("mounted".as_ref(), Mode::RWXU, in_the_way)?;
                folder.remove_all(split(&link)?.1)?;
                folder.link(split(&link)?.1, &folder_inside(is_nested).join(CONFIGS).join(name))?;
            }
        }
        Ok(())
    }

    /// Makes a copy of each anchor, with the project's pending changes in it. `is_fixed` picks those that get none.
    pub(crate) fn seed(
        &self,
        session: &mut Session,
        pending: &Pending,
        is_fixed: &dyn Fn(&Path) -> bool,
        git: &dyn Fn() -> Option<Git>,
    ) -> io::Result<()> {
        let mut wanted = session.baseline.clone();
        for (_, held) in pending
            .held
            .values()
            .filter(|(_, held)| self.area.holds(held.anchor.as_ref()) && !is_fixed(held.anchor.as_ref()))
        {
            let real = session.baseline.get(&held.change.path);
            let shown = if real == held.change.before.as_ref() {
                Some(held.change.after.clone())
            } else {
                self.merged(held, real, git)?
            };
            let Some(shown) = shown else { continue };
            if shown.is_none() || self.make_place(session, held)? {
                wanted.remove(&held.change.path);
                wanted.extend(shown.map(|version| (held.change.path.clone(), version)));
            }
        }
        for (path, anchor) in session.anchors.clone() {
            let path = Path::new(&path);
            let outer = path.parent().and_then(|folder| anchor_of(&session.anchors, folder));
            // A mount would keep a folder such as `node_modules` from being removed.
            if anchor.is_in_ignored_folder
                || outer.is_some_and(|(outer, _)| !is_in_worktrees(path, outer))
                || is_fixed(path)
            {
                continue;
            }
            let files = Files::from_iter(below(&wanted, path).map(|(path, version)| (path.clone(), version.clone())));
            let can_be_copied = files
                .iter()
                .all(|(own, it)| matches!(it, Version::File { .. }) || (own != path && matches!(it, Version::Link(_))));
            let is_plain = |stat: &Stat| {
                kind_of(stat) == FileType::RegularFile || (is_folder(stat) && anchor.kind != Kind::GitConfig)
            };
            let Some(real) = self.area.stat(path)?.filter(|stat| is_plain(stat) && can_be_copied) else { continue };
            if is_folder(&real)
                && is_in_worktrees(&path.join(WORKTREES), path)
                && self.area.stat(&path.join(WORKTREES))?.is_none()
            {
                self.make_placeholder(session, &path.join(WORKTREES), true)?;
            }
            self.fill(path, anchor.kind, &real, &files)?;
            session.mounted.insert(path.into(), real.st_ino);
            session.seeded.extend(files);
        }
        Ok(())
    }

    /// The user's configuration as it is now, with the held keys.
    fn merged(
        &self,
        held: &Held,
        real: Option<&Version>,
        git: &dyn Fn() -> Option<Git>,
    ) -> io::Result<Option<Option<Version>>> {
        let Some(git) = (held.kind == Kind::GitConfig).then(git).flatten() else { return Ok(None) };
        let merged = merge_config(
            self.area,
            Editor::new(&git),
            [held.change.before.as_ref(), held.change.after.as_ref(), real],
        )?;
        Ok(merged.map(Some))
    }

    /// Returns false if the folder that held it is gone.
    fn make_place(&self, session: &mut Session, held: &Held) -> io::Result<bool> {
        let anchor = Path::new(&held.anchor);
        let Some(parent) = anchor.parent().map(|it| self.area.stat(it)).transpose()?.flatten().filter(is_folder) else {
            return Ok(false);
        };
        match self.area.stat(anchor)? {
            Some(real) => Ok(is_folder(&real) == (held.anchor != held.change.path)),
            // An empty file there would break the repository for the user.
            None if held.kind == Kind::GitPointer => Ok(false),
            None => {
                self.make_placeholder(session, anchor, held.anchor != held.change.path)?;
                let made = Anchor { kind: held.kind, folder_inode: parent.st_ino, is_in_ignored_folder: false };
                session.anchors.insert(held.anchor.clone(), made);
                Ok(true)
            }
        }
    }

    fn make_placeholder(&self, session: &mut Session, path: &Path, is_folder: bool) -> io::Result<()> {
        let (folder, name) = self.area.parent_of(path)?;
        session.placeholders.insert(path.into());
        if is_folder {
            folder.make_at(name.as_ref(), to_mode(0o777), in_the_way).map(drop)
        } else {
            folder.write(name, b"")
        }
    }

    /// Gives the runs what the user has changed from outside, where they have not changed the same file.
    pub(crate) fn follow(
        &self,
        session: &mut Session,
        anchor: &OsString,
        git: &dyn Fn() -> Option<Git>,
    ) -> io::Result<()> {
        let (path, Some(Anchor { kind, .. })) = (Path::new(anchor), session.anchors.get(anchor).copied()) else {
            return Ok(());
        };
        if !session.is_out_of_reach(self.area, path)? {
            return Ok(());
        }
        let (real, copy) = (session.without_placeholders(collect_real(self.area, [anchor])?), self.read(path, kind)?);
        let all = BTreeSet::from_iter(real.keys().chain(below(&session.baseline, path).map(|(path, _)| path)).cloned());
        for file in all {
            let (was, now, own) = (session.baseline.get(&file), real.get(&file), copy.get(&file));
            let is_plain = now.is_none_or(|it| {
                matches!(it, Version::File { .. }) || (file != *anchor && matches!(it, Version::Link(_)))
            });
            let Some(seeded) = (was != now && is_plain).then(|| session.seeded.get(&file).cloned()) else { continue };
            let (for_the_run, seeded) = match (kind == Kind::GitConfig).then(git).flatten() {
                _ if own == was || own == now => (now.cloned(), now.cloned()),
                Some(git) => {
                    let merged = |onto| merge_config(self.area, Editor::new(&git), [was, now, onto]);
                    let (Some(own), Some(seeded)) = (merged(own)?, merged(seeded.as_ref())?) else { continue };
                    (Some(own), Some(seeded))
                }
                None => continue,
            };
            self.write(path, kind, file.as_ref(), for_the_run.as_ref())?;
            set(&mut session.seeded, &file, seeded);
            set(&mut session.baseline, &file, now.cloned());
        }
        // The mount has gone with it, so the run can now make another.
        if self.area.stat(path)?.is_none() {
            session.exposed.insert(anchor.clone());
        }
        Ok(())
    }
}

pub(crate) fn set(files: &mut Files, path: &OsString, version: Option<Version>) {
    files.remove(path);
    files.extend(version.map(|version| (path.clone(), version)));
}

/// Does to the third version of a configuration what makes the second of the first.
pub(crate) fn merge_config(
    area: &Area<'_>,
    editor: Option<Editor<'_>>,
    versions: [Option<&Version>; 3],
) -> io::Result<Option<Version>> {
    let [before, Some(after @ Version::File { .. }), Some(now @ Version::File { mode, .. })] = versions else {
        return Ok(None);
    };
    let text = |version: Option<&Version>| {
        version.map_or(Ok(None), |it| it.content(area.objects)).map(Option::unwrap_or_default)
    };
    let texts = [text(before)?, text(Some(after))?, text(Some(now))?];
    let merged = editor.and_then(|editor| editor.merge([&texts[0], &texts[1], &texts[2]]));
    merged
        .map(|text| Ok(Version::File { hash: area.objects.put(&text)?, size: text.len() as u64, mode: *mode }))
        .transpose()
}

impl Session {
    /// Whether only the user can have changed what lies under a mount. A run can move the folder that holds it away.
    pub(crate) fn is_out_of_reach(&self, area: &Area<'_>, path: &Path) -> io::Result<bool> {
        let key = path.as_os_str();
        let (Some(anchor), Some(inode), false) =
            (self.anchors.get(key), self.mounted.get(key), self.exposed.contains(key))
        else {
            return Ok(false);
        };
        let inode_of = |path: &Path| area.stat(path).map(|stat| stat.map(|stat| stat.st_ino));
        Ok(inode_of(path.parent().unwrap_or(path))? == Some(anchor.folder_inode)
            && (!self.has_nested_sandboxes || inode_of(path)? == Some(*inode)))
    }

    pub(crate) fn without_placeholders(&self, mut files: Files) -> Files {
        files.retain(|path, version| {
            !(self.placeholders.contains(path) && matches!(version, Version::File { size: 0, .. }))
        });
        files
    }
}
