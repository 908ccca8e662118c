//! Works within a folder that a run can write. No link is followed and no pipe opened, whatever lies there, and a
//! mode that shuts the owner out is lifted for as long as it is in the way.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// How the name of a file begins that is still being written.
pub(crate) const DRAFT: &str = ".doorward-draft-";
/// What lies deeper is not walked by recursion.
pub(crate) const MAX_DEPTH: usize = 200;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub(crate) struct Folder {
    descriptor: OwnedFd,
    /// Its mode, if that was changed and must be put back.
    original_mode: Cell<Option<Mode>>,
}

pub(crate) fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn mode_of(stat: &Stat) -> Mode {
    Mode::from_raw_mode(stat.st_mode)
}

/// `None` where nothing is, or where a link or a file stands in a folder's place.
pub(crate) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Folder {
    /// `path` itself is trusted.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(fs::open(path, DIRECTORY, Mode::empty())?.into())
    }

    pub(crate) fn make(path: &Path) -> io::Result<Self> {
        Self::open(path).or_else(|_| config::files::make_private_folder(path).and_then(|()| Self::open(path)))
    }

    pub(crate) fn child(&self, name: &OsStr) -> io::Result<Self> {
        let (descriptor, original_mode) = self.open_entry(name, DIRECTORY, Mode::RUSR | Mode::XUSR)?;
        let folder = Self { descriptor, original_mode: original_mode.into() };
        if original_mode.is_none() && fs::statat(&folder, ".", AtFlags::empty()).err() == Some(Errno::ACCESS) {
            folder.allow(Mode::XUSR)?;
        }
        Ok(folder)
    }

    /// With the entry's mode, if that had to be changed.
    fn open_entry(&self, name: &OsStr, flags: OFlags, needed: Mode) -> io::Result<(OwnedFd, Option<Mode>)> {
        let open = || fs::openat(self, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        match open() {
            Err(Errno::ACCESS) => {
                let mode = mode_of(&fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW)?);
                self.set_mode(name, mode | needed).map_err(|_| Errno::ACCESS)?;
                Ok((open()?, Some(mode)))
            }
            opened => Ok((opened?, None)),
        }
    }

    /// Never that of what a link leads to.
    pub(crate) fn set_mode(&self, name: &OsStr, mode: Mode) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            let place = fs::openat(self, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            if kind_of(&fs::fstat(&place)?) == FileType::Symlink {
                return Err(Errno::LOOP.into());
            }
            Ok(fs::chmod(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&place)), mode)?)
        }
        #[cfg(not(target_os = "linux"))]
        Ok(fs::chmodat(self, name, mode, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn allow(&self, rights: Mode) -> io::Result<()> {
        let mode = mode_of(&fs::fstat(self)?);
        fs::fchmod(self, mode | rights)?;
        self.original_mode.set(self.original_mode.get().or(Some(mode)));
        Ok(())
    }

    /// Changes its entries, even if it is read-only.
    pub(crate) fn change<T>(&self, change: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
        match change() {
            Err(Errno::ACCESS) if self.allow(Mode::RWXU).is_ok() => Ok(change()?),
            changed => Ok(changed?),
        }
    }

    /// Its own status, with the mode that it has when nobody works in it.
    pub(crate) fn status(&self) -> io::Result<Stat> {
        let mut stat = fs::fstat(self)?;
        stat.st_mode =
            self.original_mode.get().map_or(stat.st_mode, |mode| stat.st_mode & !0o7777 | mode.as_raw_mode() & 0o7777);
        Ok(stat)
    }

    /// As `at`, in one call, where the system can do that and no mode is in the way.
    pub(crate) fn quickly_at(&self, path: &Path) -> Option<Self> {
        #[cfg(target_os = "linux")]
        {
            let resolve = fs::ResolveFlags::BENEATH | fs::ResolveFlags::NO_SYMLINKS;
            // The last step needs the right to search the folder itself.
            let path = if path.as_os_str().is_empty() { ".".into() } else { path.join(".") };
            fs::openat2(self, path, DIRECTORY, Mode::empty(), resolve).ok().map(Self::from)
        }
        #[cfg(not(target_os = "linux"))]
        path.as_os_str().is_empty().then(|| self.at(path).ok())?
    }

    fn walk(&self, path: &Path, step: impl Fn(&Self, &OsStr) -> io::Result<Self>) -> io::Result<Self> {
        let mut names = path.components().map(|part| match part {
            Component::Normal(name) => Ok(name),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "the path leads out of its folder")),
        });
        match names.next() {
            Some(first) => names.try_fold(step(self, first?)?, |folder, name| step(&folder, name?)),
            None => Ok(self.descriptor.try_clone()?.into()),
        }
    }

    pub(crate) fn at(&self, path: &Path) -> io::Result<Self> {
        let is_plain =
            path.components().all(|part| matches!(part, Component::Normal(_))) && !path.as_os_str().is_empty();
        is_plain.then(|| self.quickly_at(path)).flatten().map_or_else(|| self.walk(path, Self::child), Ok)
    }

    /// Makes the folders that are missing. `make_way` is called for anything else that stands in the place of one.
    pub(crate) fn make_at(
        &self,
        path: &Path,
        mode: Mode,
        make_way: impl Fn(&Self, &OsStr) -> io::Result<()>,
    ) -> io::Result<Self> {
        if let Ok(folder) = self.at(path) {
            return Ok(folder);
        }
        self.walk(path, |folder, name| {
            if let Some(child) = unless_missing(folder.child(name))? {
                return Ok(child);
            }
            if folder.stat(name)?.is_some_and(|stat| kind_of(&stat) != FileType::Directory) {
                make_way(folder, name)?;
            }
            match folder.change(|| fs::mkdirat(folder, name, mode)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => folder.child(name),
            }
        })
    }

    /// The folder that holds `path`, and its name there.
    pub(crate) fn parent_of<'a>(&self, path: &'a Path) -> io::Result<(Self, &'a OsStr)> {
        let (parent, name) = split(path)?;
        Ok((self.at(parent)?, name))
    }

    pub(crate) fn stat(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        unless_missing(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into))
    }

    pub(crate) fn stat_at(&self, path: &Path) -> io::Result<Option<Stat>> {
        unless_missing(self.parent_of(path))?.map_or(Ok(None), |(folder, name)| folder.stat(name))
    }

    /// Sorted by name.
    pub(crate) fn entries(&self) -> io::Result<Vec<(OsString, FileType)>> {
        let mut entries = Vec::new();
        for entry in Dir::read_from(self)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            match entry.file_type() {
                _ if name == "." || name == ".." => {}
                FileType::Unknown => entries.extend(self.stat(name)?.map(|stat| (name.to_owned(), kind_of(&stat)))),
                kind => entries.push((name.to_owned(), kind)),
            }
        }
        entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(entries)
    }

    /// Calls `visit` for all that is below it and is no folder, down to `depth` folders.
    pub(crate) fn visit(
        &self,
        path: &Path,
        depth: usize,
        visit: &mut impl FnMut(&Self, &OsStr, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        for (name, kind) in self.entries()? {
            if kind != FileType::Directory {
                visit(self, &name, &path.join(&name))?;
            } else if let Some(child) = unless_missing(self.child(&name))?.filter(|_| depth > 0) {
                child.visit(&path.join(&name), depth - 1, visit)?;
            }
        }
        Ok(())
    }

    /// Opens a regular file for reading.
    pub(crate) fn file(&self, name: &OsStr) -> io::Result<File> {
        let (file, original_mode) = self.open_entry(name, OFlags::NONBLOCK | OFlags::NOCTTY, Mode::RUSR)?;
        original_mode.map(|mode| fs::fchmod(&file, mode)).transpose()?;
        match kind_of(&fs::fstat(&file)?) {
            FileType::RegularFile => Ok(file.into()),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    pub(crate) fn file_at(&self, path: &Path) -> io::Result<File> {
        self.parent_of(path).and_then(|(folder, name)| folder.file(name))
    }

    /// At most `limit` bytes from the start of a regular file.
    pub(crate) fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file_at(path)?.take(limit).read_to_end(&mut bytes).map(|_| bytes)
    }

    pub(crate) fn link_target(&self, name: &OsStr) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(self, name, Vec::new())?.into_bytes()).into())
    }

    /// Makes a file whole or not at all, in place of anything but a folder.
    pub(crate) fn replace(
        &self,
        name: &OsStr,
        mode: Mode,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.with_draft(name, |draft| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(self.change(|| fs::openat(self, draft, flags, Mode::RUSR | Mode::WUSR))?);
            fill(&mut file)?;
            Ok(fs::fchmod(&file, mode)?)
        })
    }

    pub(crate) fn write(&self, name: &OsStr, content: &[u8]) -> io::Result<()> {
        self.replace(name, Mode::RUSR | Mode::WUSR, |file| file.write_all(content))
    }

    pub(crate) fn link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        self.with_draft(name, |draft| self.change(|| fs::symlinkat(target, self, draft)))
    }

    fn with_draft(&self, name: &OsStr, make: impl FnOnce(&OsStr) -> io::Result<()>) -> io::Result<()> {
        let draft = OsString::from(format!("{DRAFT}{}", record::new_id()?));
        make(&draft).and_then(|()| self.rename(&draft, name)).inspect_err(|_| {
            // The first error is the one to tell.
            let _ = self.unlink(&draft);
        })
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        self.change(|| fs::renameat(self, from, self, to))
    }

    pub(crate) fn unlink(&self, name: &OsStr) -> io::Result<()> {
        self.change(|| fs::unlinkat(self, name, AtFlags::empty()))
    }

    /// Only if it is empty.
    pub(crate) fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        self.change(|| fs::unlinkat(self, name, AtFlags::REMOVEDIR))
    }

    /// Removes the folders above `path` that are empty.
    pub(crate) fn remove_empty_parents(&self, path: &Path) {
        let remove = |folder: &Path| self.parent_of(folder).and_then(|(parent, name)| parent.remove_folder(name));
        path.ancestors().skip(1).try_for_each(remove).unwrap_or_default();
    }

    /// Removes whatever has this name, with all below it.
    pub(crate) fn remove_all(&self, name: &OsStr) -> io::Result<()> {
        if self.remove_folder(name).is_ok() {
            return Ok(());
        }
        let Some(top) = unless_missing(self.child(name))? else { return unless_missing(self.unlink(name)).map(drop) };
        while top.empty(&top, 0)? {}
        self.remove_folder(name)
    }

    /// What lies too deep is moved to `top`. Returns whether anything was.
    fn empty(&self, top: &Self, depth: usize) -> io::Result<bool> {
        let mut has_moved = false;
        for (name, kind) in self.entries()? {
            if kind != FileType::Directory {
                self.unlink(&name)?;
            } else if self.remove_folder(&name).is_ok() {
                // It was empty.
            } else if depth < MAX_DEPTH {
                has_moved |= self.child(&name)?.empty(top, depth + 1)?;
                self.remove_folder(&name)?;
            } else {
                let moved = record::new_id()?;
                self.set_mode(&name, Mode::RWXU).and(top.allow(Mode::RWXU))?;
                self.change(|| fs::renameat(self, &name, top, &moved))?;
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// The bytes that its files take on the disk.
    pub(crate) fn size(&self) -> io::Result<u64> {
        let mut bytes = 0;
        self.visit(Path::new(""), MAX_DEPTH, &mut |folder, name, _| {
            bytes += folder.stat(name)?.map_or(0, |stat| stat.st_blocks as u64 * 512);
            Ok(())
        })?;
        Ok(bytes)
    }
}

/// A path's folder and its name.
pub(crate) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "the path has no name"))
}

impl From<OwnedFd> for Folder {
    fn from(descriptor: OwnedFd) -> Self {
        Self { descriptor, original_mode: None.into() }
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // It was changed a moment ago, so only a folder that is gone refuses this.
        let _ = self.original_mode.get().map(|mode| fs::fchmod(&self.descriptor, mode));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_link_is_followed_and_a_deep_tree_is_removed() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(outside.path().join("file"), "kept").unwrap();
        let folder = Folder::open(inside.path()).unwrap();
        let deep = folder.make_at(Path::new(&"d/".repeat(3000)), Mode::RWXU, Folder::unlink).unwrap();
        deep.link("link".as_ref(), outside.path()).unwrap();
        deep.write("plain".as_ref(), b"read").unwrap();
        assert_eq!(deep.read(Path::new("plain"), 9).unwrap(), b"read");
        assert!(unless_missing(deep.read(Path::new("link/file"), 9)).unwrap().is_none());
        assert_eq!(deep.read(Path::new("../d/plain"), 9).unwrap_err().kind(), ErrorKind::InvalidInput);

        folder.remove_all("d".as_ref()).unwrap();
        assert!(folder.entries().unwrap().is_empty() && outside.path().join("file").exists());
    }
}
