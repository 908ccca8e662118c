//! The folders that a snapshot covers, and reading and writing one version of a file there.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, Stat};
use serde::{Deserialize, Serialize};

use crate::folder::{Folder, kind_of, split, unless_missing};
use crate::objects::Objects;
use crate::tree::{EMPTY, Version};

/// A larger file is not kept, unless it is git's own.
pub(crate) const MAX_FILE: u64 = 256 << 20;

/// The project, or the git folder of a linked worktree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Root {
    pub path: OsString,
    /// Where the run works on it, which is elsewhere for a copy.
    pub on_disk: OsString,
}

impl Root {
    pub(crate) fn at(path: &Path) -> Self {
        Self { path: path.into(), on_disk: path.into() }
    }
}

/// Paths are whole, and are those of the project even where a copy stands for it.
pub(crate) struct Area<'a> {
    pub roots: Vec<Root>,
    pub objects: &'a Objects,
}

pub(crate) fn nanoseconds(seconds: impl Into<i128>, nanoseconds: impl Into<i128>) -> i64 {
    (seconds.into() * 1_000_000_000 + nanoseconds.into()) as i64
}

pub(crate) fn not_kept(stat: &Stat) -> Version {
    let (modified, changed) =
        (nanoseconds(stat.st_mtime, stat.st_mtime_nsec), nanoseconds(stat.st_ctime, stat.st_ctime_nsec));
    Version::NotKept { size: stat.st_size as u64, modified, changed }
}

pub(crate) fn permissions(stat: &Stat) -> u32 {
    u32::from(stat.st_mode as u16) & 0o7777
}

pub(crate) fn to_mode(permissions: u32) -> Mode {
    Mode::from_bits_truncate(permissions as _)
}

/// Keeps the content of what is not a folder. A file over `limit` is not read.
pub(crate) fn keep(folder: &Folder, name: &OsStr, stat: &Stat, limit: u64, objects: &Objects) -> Version {
    let (size, mode) = (stat.st_size as u64, permissions(stat));
    let kept = match kind_of(stat) {
        FileType::Directory => Some(Version::Folder { tree: EMPTY, mode, is_ignored: false }),
        FileType::Symlink => folder.link_target(name).ok().map(|target| Version::Link(target.into())),
        FileType::RegularFile if size > limit => None,
        FileType::RegularFile => {
            let kept = folder.file(name).and_then(|file| objects.put_file(&file, size));
            kept.ok().flatten().map(|(hash, size)| Version::File { hash, size, mode })
        }
        _ => Some(Version::Special),
    };
    kept.unwrap_or_else(|| not_kept(stat))
}

/// Puts a file or a link at `path`, or with `None` removes one. Only a folder that holds no file gives way.
pub(crate) fn put(root: &Folder, path: &Path, version: Option<&Version>, objects: &Objects) -> io::Result<()> {
    let Some(version) = version else {
        return unless_missing(root.parent_of(path).and_then(|(folder, name)| folder.unlink(name))).map(drop);
    };
    let (parent, name) = split(path)?;
    let folder = root.make_at(parent, to_mode(0o777), |_, _| Err(ErrorKind::NotADirectory.into()))?;
    if let Some(in_the_way) = unless_missing(folder.child(name))? {
        in_the_way.visit(path, 8, &mut |_, _, _| Err(ErrorKind::DirectoryNotEmpty.into()))?;
        remove_empty_folders(&folder, name, 8)?;
    }
    match version {
        Version::File { hash, mode, .. } => {
            let mut kept = objects.file(hash)?;
            folder.replace(name, to_mode(*mode), |file| io::copy(&mut kept, file).map(drop))
        }
        Version::Link(target) => folder.link(name, target.as_ref()),
        _ => Err(io::Error::other("the snapshot does not hold it")),
    }
}

/// Fails at the first that holds anything else.
pub(crate) fn remove_empty_folders(parent: &Folder, name: &OsStr, depth: usize) -> io::Result<()> {
    let folder = parent.child(name)?;
    for (name, _) in folder.entries()?.iter().filter(|(_, kind)| *kind == FileType::Directory && depth > 0) {
        remove_empty_folders(&folder, name, depth - 1)?;
    }
    parent.remove_folder(name)
}

impl Area<'_> {
    fn root_of<'p>(&self, path: &'p Path) -> Option<(&Root, &'p Path)> {
        self.roots.iter().find_map(|root| Some((root, path.strip_prefix(&root.path).ok()?)))
    }

    pub(crate) fn project(&self) -> &Path {
        self.roots.first().map_or(Path::new(""), |root| root.path.as_ref())
    }

    pub(crate) fn holds(&self, path: &Path) -> bool {
        self.root_of(path).is_some()
    }

    pub(crate) fn on_disk(&self, path: &Path) -> PathBuf {
        self.root_of(path).map_or(path.into(), |(root, below)| Path::new(&root.on_disk).join(below))
    }

    /// The reverse of `on_disk`.
    pub(crate) fn named(&self, path: &Path) -> PathBuf {
        let of_root = |root: &Root| Some(Path::new(&root.path).join(path.strip_prefix(&root.on_disk).ok()?));
        self.roots.iter().find_map(of_root).unwrap_or(path.into()).components().collect()
    }

    /// The root that holds `path`, and the path from there.
    pub(crate) fn open<'p>(&self, path: &'p Path) -> io::Result<(Folder, &'p Path)> {
        let (root, below) = self.root_of(path).ok_or_else(|| io::Error::other("it lies outside the project"))?;
        Ok((Folder::open(root.on_disk.as_ref())?, below))
    }

    pub(crate) fn parent_of<'p>(&self, path: &'p Path) -> io::Result<(Folder, &'p OsStr)> {
        self.open(path).and_then(|(root, below)| root.parent_of(below))
    }

    pub(crate) fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        match unless_missing(self.open(path))? {
            Some((root, below)) if below.as_os_str().is_empty() => Ok(Some(rustix::fs::fstat(&root)?)),
            Some((root, below)) => root.stat_at(below),
            None => Ok(None),
        }
    }

    /// What is there now. Its content is kept.
    pub(crate) fn version(&self, path: &Path) -> io::Result<Option<Version>> {
        let Some((folder, name)) = unless_missing(self.parent_of(path))? else { return Ok(None) };
        let is_gits = path.iter().any(|part| part == ".git") || !path.starts_with(self.project());
        let limit = if is_gits { self.objects.limit } else { MAX_FILE };
        Ok(folder.stat(name)?.map(|stat| keep(&folder, name, &stat, limit, self.objects)))
    }

    pub(crate) fn put(&self, path: &Path, version: Option<&Version>) -> io::Result<()> {
        self.open(path).and_then(|(root, below)| put(&root, below, version, self.objects))
    }

    /// From the project, as a person would write it.
    pub(crate) fn relative(&self, path: &Path) -> PathBuf {
        let mut above = self.project().ancestors().enumerate();
        let found = above.find_map(|(steps, folder)| Some((steps, path.strip_prefix(folder).ok()?)));
        found.map_or(path.into(), |(steps, below)| PathBuf::from_iter(std::iter::repeat_n("..", steps)).join(below))
    }

    pub(crate) fn shown(&self, path: &Path) -> String {
        record::inert(&self.relative(path).to_string_lossy())
    }
}
