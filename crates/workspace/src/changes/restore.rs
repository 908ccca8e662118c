//! Takes files from one version to another. Each is replaced in one step, and only once the store has what it replaces.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use std::time::{Duration, SystemTime};

use rustix::fs::Mode;

use crate::folder::{DRAFT, Folder, split, unless_missing};
use crate::git::command::Git;
use crate::git::keys::Editor;
use crate::held::copies::merge_config;
use crate::objects::{hash_of, spare_room};
use crate::snapshot::area::{Area, not_kept, put, to_mode};
use crate::tree::{Change, Version};

/// What `undo` or `apply` has done.
#[derive(Default)]
pub struct Report {
    pub files: usize,
    pub refs: usize,
    /// What it has left alone, each with the reason.
    pub left: Vec<String>,
    /// Whether `--force` would do some of those.
    pub has_conflicts: bool,
    pub notes: Vec<String>,
}

impl Report {
    pub fn add(&mut self, more: Self) {
        (self.files, self.refs, self.has_conflicts) =
            (self.files + more.files, self.refs + more.refs, self.has_conflicts || more.has_conflicts);
        self.left.extend(more.left);
        self.notes.extend(more.notes);
    }
}

pub(super) struct Step {
    pub change: Change,
    /// One of git's lesser files, such as a log. It is not counted, and if somebody has changed it that is not said.
    pub is_minor: bool,
}

pub(super) struct Restore<'a> {
    pub area: &'a Area<'a>,
    /// The run's copy of the project, which has the files that were too large for the store.
    pub copy: Option<Area<'a>>,
    pub began: SystemTime,
    pub force: bool,
    /// Where to put what the store cannot hold, and what `force` overwrites.
    pub kept: PathBuf,
    pub git: Option<Git>,
    pub report: Report,
    pub done: Vec<Done>,
}

/// A path that has its wanted version now, with that version.
pub(super) type Done = (OsString, Option<Version>);

/// Where a version is that the store does not hold.
enum Source {
    Aside(PathBuf),
    Copy(std::fs::File),
}

fn is_folder(version: Option<&Version>) -> bool {
    matches!(version, Some(Version::Folder { .. }))
}

pub(super) fn is_alike(one: Option<&Version>, other: Option<&Version>) -> bool {
    match (one, other) {
        // To move it aside and back changes its other time.
        (Some(Version::NotKept { size, modified, .. }), Some(Version::NotKept { size: same, modified: then, .. })) => {
            (size, modified) == (same, then)
        }
        _ => one == other || (is_folder(one) && is_folder(other)),
    }
}

impl Restore<'_> {
    /// `steps` are sorted by path.
    pub(super) fn files(&mut self, steps: &[Step]) {
        self.remove_drafts(steps);
        let mut failed = HashSet::new();
        let gives_way = |Change { before, after, .. }: &Change| {
            before.is_some() && (after.is_none() || is_folder(before.as_ref()) != is_folder(after.as_ref()))
        };
        let came_from_outside = self.came_from_outside(steps);
        for step in steps.iter().rev().filter(|step| gives_way(&step.change)) {
            let removed = match came_from_outside.contains(&step.change.path) {
                true => Err(io::Error::other("the run may have moved it here from a folder that the snapshot lacks")),
                false => self.remove(&step.change),
            };
            self.report.has_conflicts |= came_from_outside.contains(&step.change.path);
            failed.extend((!self.tell(step, removed, step.change.after.is_none())).then_some(&step.change.path));
        }
        for step in steps.iter().filter(|step| step.change.after.is_some() && !failed.contains(&step.change.path)) {
            let made = self.make(&step.change, gives_way(&step.change));
            self.tell(step, made, true);
        }
        // Last, since a mode may forbid what came before.
        for step in steps.iter().rev() {
            let Some(Version::Folder { mode, .. }) = step.change.after else { continue };
            let set = || {
                let (parent, name) = self.area.parent_of(step.change.path())?;
                let is_the_same = matches!(step.change.before, Some(Version::Folder { mode: was, .. }) if was == mode);
                let is_there = parent.stat(name)?.is_some_and(|it| crate::held::files::is_folder(&it));
                if is_there && !is_the_same { parent.set_mode(name, to_mode(mode)) } else { Ok(()) }
            };
            let outcome = unless_missing(set()).map(|_| Some(false));
            self.tell(step, outcome, false);
        }
        for step in steps.iter().filter(|step| step.change.after.is_none()) {
            let aside = step.change.before.as_ref().and_then(|version| self.aside(step.change.path(), version));
            aside.iter().filter(|it| it.exists()).for_each(|aside| self.note_kept(step.change.path(), aside));
        }
    }

    /// The files to remove that are older than the run, and of which nothing would come back in another place.
    fn came_from_outside(&self, steps: &[Step]) -> HashSet<OsString> {
        let changes = || steps.iter().filter(|step| !step.is_minor).map(|step| &step.change);
        let hash_of = |version: &Version| if let Version::File { hash, .. } = version { Some(*hash) } else { None };
        let restored = HashSet::<_>::from_iter(changes().filter_map(|change| hash_of(change.after.as_ref()?)));
        let is_lost =
            |it: &Change| it.before.is_none() && matches!(it.after, Some(Version::Folder { is_ignored: true, .. }));
        // Otherwise it is more likely one of those, moved and then edited.
        if self.force || self.copy.is_some() || !(restored.is_empty() || changes().any(is_lost)) {
            return HashSet::new();
        }
        let is_older = |change: &&Change| {
            let found = self.area.open(change.path()).and_then(|(root, below)| root.file_at(below)?.metadata());
            // Files take their times from a coarser clock.
            found.is_ok_and(|it| {
                it.nlink() == 1 && it.created().is_ok_and(|made| made + Duration::from_millis(10) < self.began)
            })
        };
        let is_unique = |it: &&Change| it.before.as_ref().and_then(hash_of).is_some_and(|it| !restored.contains(&it));
        changes().filter(|it| it.after.is_none()).filter(is_unique).filter(is_older).map(|it| it.path.clone()).collect()
    }

    /// Where a file waits that the store does not hold. Those of one size and time share a folder, so that one which
    /// was moved is found.
    fn aside(&self, path: &Path, version: &Version) -> Option<PathBuf> {
        let Version::NotKept { size, modified, .. } = version else { return None };
        let name = hex::encode(&hash_of(path.as_os_str().as_encoded_bytes())[..16]);
        Some(self.kept.join(".aside").join(format!("{size}-{modified}")).join(name))
    }

    fn source_of(&self, path: &Path, wanted: &Version) -> io::Result<Option<Source>> {
        let Some(own) = self.aside(path, wanted) else { return Ok(None) };
        let alike = Vec::from_iter(own.parent().into_iter().flat_map(config::files::entries_of).map(|it| it.path()));
        let in_copy = self.copy.as_ref().map(|copy| copy.open(path).and_then(|(root, below)| root.file_at(below)));
        match (&alike[..], in_copy) {
            _ if alike.contains(&own) => Ok(Some(Source::Aside(own))),
            ([moved], _) => Ok(Some(Source::Aside(moved.clone()))),
            (_, Some(Ok(file))) if file.metadata()?.len() > spare_room(self.area.project()) => {
                Err(io::Error::other("the disk has no room for it"))
            }
            (_, Some(Ok(file))) => Ok(Some(Source::Copy(file))),
            _ => Err(io::Error::other("the snapshot lacks it, for its size or for want of room")),
        }
    }

    /// `outcome` is `None` for a conflict, and else whether anything was done. Returns whether it went well.
    fn tell(&mut self, step: &Step, outcome: io::Result<Option<bool>>, is_complete: bool) -> bool {
        let path = self.area.shown(step.change.path());
        match outcome {
            Ok(Some(has_changed)) => {
                let is_file = step.change.versions().any(|version| version.tree().is_none());
                self.report.files += usize::from(has_changed && is_complete && is_file && !step.is_minor);
                self.done.extend(is_complete.then(|| (step.change.path.clone(), step.change.after.clone())));
                return true;
            }
            Ok(None) if step.is_minor => {}
            Ok(None) => {
                self.report.has_conflicts = true;
                self.report.left.push(format!("{path}: somebody has changed it since"));
            }
            Err(error) => self.report.left.push(format!("{path}: {error}")),
        }
        false
    }

    /// What is at the change's path now.
    pub(super) fn now(&self, change: &Change) -> io::Result<Option<Version>> {
        let as_not_kept = self.area.stat(change.path())?.as_ref().map(not_kept);
        match change.versions().any(|version| is_alike(Some(version), as_not_kept.as_ref())) {
            true => Ok(as_not_kept),
            false => self.area.version(change.path()),
        }
    }

    /// Whether nobody has changed it, or it has the wanted version already.
    pub(super) fn is_untouched(&self, change: &Change) -> io::Result<bool> {
        let now = self.now(change)?;
        Ok(is_alike(now.as_ref(), change.after.as_ref()) || self.is_as_left(change, now.as_ref())?)
    }

    fn is_as_left(&self, change: &Change, now: Option<&Version>) -> io::Result<bool> {
        let is_index = change.path().ends_with("index") && super::diff::is_gits(change.path(), self.area.project());
        Ok(is_alike(now, change.before.as_ref())
            || (is_index && self.stage_the_same(change.path(), [now, change.before.as_ref()])?))
    }

    /// Any `git status` may write the index anew.
    fn stage_the_same(&self, index: &Path, versions: [Option<&Version>; 2]) -> io::Result<bool> {
        let (own, [Some(one), Some(other)]) = (index.parent().unwrap_or(index), versions) else { return Ok(false) };
        let Some(repository) =
            self.git.as_ref().and_then(|git| git.repository(Some(crate::git::folders::common_folder(own))))
        else {
            return Ok(false);
        };
        for shared in
            config::files::entries_of(own).filter(|it| it.file_name().as_encoded_bytes().starts_with(b"sharedindex."))
        {
            std::os::unix::fs::symlink(shared.path(), repository.path(&shared.file_name().to_string_lossy()))?;
        }
        let staged = |version: &Version| {
            let content = version.content(self.area.objects)?;
            Ok::<_, io::Error>(
                content
                    .and_then(|it| repository.write("index", &it))
                    .and_then(|()| repository.output(&["ls-files", "--stage", "-t", "-z"], "")),
            )
        };
        Ok(staged(one)?.is_some_and(|one| staged(other).is_ok_and(|other| other == Some(one))))
    }

    fn remove(&mut self, change: &Change) -> io::Result<Option<bool>> {
        let now = self.now(change)?;
        match (&now, &change.before) {
            (None, _) => Ok(Some(false)),
            _ if is_alike(now.as_ref(), change.after.as_ref()) => Ok(Some(false)),
            (Some(Version::Folder { .. }), Some(Version::Folder { is_ignored, .. })) => {
                let (parent, name) = self.area.parent_of(change.path())?;
                // What is still in it is somebody else's, or has been named.
                match parent.remove_folder(name) {
                    Err(_) if *is_ignored && change.after.is_some() => self.move_away(change.path(), false)?,
                    Err(_) if *is_ignored => {
                        self.report.notes.push(format!("{} is ignored, so it stays", self.area.shown(change.path())))
                    }
                    _ => {}
                }
                Ok(Some(true))
            }
            _ => self.replace(change, now.as_ref(), None, false),
        }
    }

    fn make(&mut self, change: &Change, was_removed: bool) -> io::Result<Option<bool>> {
        let (now, path) = (self.now(change)?, change.path());
        match &change.after {
            wanted if is_alike(now.as_ref(), wanted.as_ref()) => Ok(Some(false)),
            Some(Version::Folder { is_ignored: true, tree: crate::tree::EMPTY, .. } | Version::Special) => {
                self.report.notes.push(format!(
                    "cannot bring back {}: a snapshot holds no ignored folder, pipe or socket",
                    self.area.shown(path)
                ));
                Ok(Some(false))
            }
            // A folder that is unchanged itself may have gone since, with what is to come back into it.
            Some(Version::Folder { .. }) if now.is_none() && is_folder(change.before.as_ref()) => Ok(Some(false)),
            wanted => self.replace(change, now.as_ref(), wanted.as_ref(), was_removed),
        }
    }

    fn replace(
        &mut self,
        change: &Change,
        now: Option<&Version>,
        wanted: Option<&Version>,
        was_removed: bool,
    ) -> io::Result<Option<bool>> {
        let (path, mut wanted) = (change.path(), wanted.cloned());
        let mut is_expected = (was_removed && now.is_none()) || self.is_as_left(change, now)?;
        let is_config = path.ends_with("config") && super::diff::is_gits(path, self.area.project());
        if !is_expected && is_config {
            let editor = self.git.as_ref().and_then(Editor::new);
            if let Some(merged) = merge_config(self.area, editor, [change.before.as_ref(), wanted.as_ref(), now])? {
                (wanted, is_expected) = (Some(merged), true);
            }
        }
        if !is_expected && !self.force {
            return Ok(None);
        }
        let source = wanted.as_ref().map(|wanted| self.source_of(path, wanted)).transpose()?.flatten();
        let aside = now.and_then(|now| self.aside(path, now)).unwrap_or_default();
        match now {
            Some(Version::NotKept { .. }) if is_expected && source.is_none() => {
                self.rename(path, &aside)
                    .or_else(|error| if wanted.is_some() { self.move_away(path, true) } else { Err(error) })?;
            }
            Some(Version::NotKept { .. } | Version::Folder { .. }) => self.move_away(path, false)?,
            Some(version @ (Version::File { .. } | Version::Link(_))) if !is_expected => {
                let place = self.free_place(path)?;
                put(&Folder::make(split(&place)?.0)?, split(&place)?.1.as_ref(), Some(version), self.area.objects)?;
                self.note_kept(path, &place);
            }
            _ => {}
        }
        match (&wanted, source) {
            (Some(Version::Folder { .. }), _) => {
                let (root, below) = self.area.open(path)?;
                self.area.put(path, None)?;
                root.make_at(below, to_mode(0o777), |_, _| Err(ErrorKind::NotADirectory.into()))?;
            }
            (_, Some(Source::Aside(aside))) => {
                let (folder, name) = self.area.parent_of(path)?;
                folder.change(|| rustix::fs::renameat(rustix::fs::CWD, &aside, &folder, name))?;
                // Then nothing is kept there that the project lacks.
                let _ = aside.ancestors().skip(1).take(3).try_for_each(std::fs::remove_dir);
            }
            (_, Some(Source::Copy(mut original))) => {
                let ((folder, name), found) = (self.area.parent_of(path)?, original.metadata()?);
                folder.replace(name, to_mode(found.mode() & 0o777), |file| {
                    io::copy(&mut original, file).and_then(|_| file.set_modified(found.modified()?))
                })?;
            }
            (wanted, None) => self.area.put(path, wanted.as_ref())?,
        }
        Ok(Some(true))
    }

    /// A place among what is kept, named after `path`.
    fn free_place(&self, path: &Path) -> io::Result<PathBuf> {
        let name = PathBuf::from_iter(self.area.relative(path).iter().filter(|name| *name != ".."));
        let is_free = |place: &PathBuf| {
            place.symlink_metadata().is_err()
                && place.ancestors().skip(1).all(|it| it.symlink_metadata().map_or(true, |it| it.is_dir()))
        };
        Ok(Some(self.kept.join(&name)).filter(is_free).unwrap_or(self.kept.join(record::new_id()?).join(name)))
    }

    fn note_kept(&mut self, path: &Path, place: &Path) {
        self.report.notes.push(format!("what was at {} is kept in {}", self.area.shown(path), place.display()));
    }

    fn rename(&self, path: &Path, place: &Path) -> io::Result<()> {
        let ((folder, name), (parent, new_name)) = (self.area.parent_of(path)?, split(place)?);
        let parent = Folder::make(parent)?;
        // A folder that moves to another must be writable itself.
        if let Some(stat) = folder.stat(name)?.filter(crate::held::files::is_folder) {
            folder.set_mode(name, crate::folder::mode_of(&stat) | Mode::WUSR)?;
        }
        folder.change(|| rustix::fs::renameat(&folder, name, &parent, new_name))
    }

    /// To the state folder, or if that is on another disk to another name.
    fn move_away(&mut self, path: &Path, stays_beside: bool) -> io::Result<()> {
        let mut place = self.free_place(path)?;
        if stays_beside || self.rename(path, &place).is_err() {
            let (folder, name) = self.area.parent_of(path)?;
            let beside = OsString::from_iter([name, OsStr::new(&format!(".doorward-kept-{}", record::new_id()?))]);
            folder.rename(name, &beside)?;
            place = path.with_file_name(beside);
        }
        self.note_kept(path, &place);
        Ok(())
    }

    /// Those of an earlier try that was killed. The store has what they hold.
    fn remove_drafts(&self, steps: &[Step]) {
        let paths = BTreeSet::from_iter(steps.iter().map(|step| step.change.path()));
        for parent in BTreeSet::from_iter(paths.iter().filter_map(|path| path.parent())) {
            let Ok(folder) = self
                .area
                .open(parent)
                .and_then(|(root, below)| root.quickly_at(below).ok_or(ErrorKind::NotFound.into()))
            else {
                continue;
            };
            let is_draft = |name: &OsString| {
                name.as_encoded_bytes().starts_with(DRAFT.as_bytes()) && !paths.contains(&*parent.join(name))
            };
            // One that stays is only litter.
            folder
                .entries()
                .into_iter()
                .flatten()
                .filter(|(name, _)| is_draft(name))
                .for_each(|(name, _)| drop(folder.unlink(&name)));
        }
    }
}
