//! The private copy of a project on which a run works under `--copy`.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use config::files::make_private_folder;
use rustix::fs::{FileType, Mode};

use crate::folder::{Folder, MAX_DEPTH, mode_of, unless_missing};
use crate::git::folders::git_folder;
use crate::objects::spare_room;
use crate::snapshot::area::{Root, nanoseconds};
use crate::snapshot::scan::Progress;

/// Copies each of `roots` into `folder`, and says there where it lies. Ignored folders come too: the run must build.
pub(super) fn make(roots: &mut [Root], folder: &Path, skipped: &[PathBuf], progress: Progress<'_>) -> io::Result<()> {
    make_private_folder(folder)?;
    let mut room = spare_room(folder);
    for (place, root) in roots.iter_mut().enumerate() {
        let source = Path::new(&root.path);
        // Tools take a project's name from its folder.
        let target = folder.join(place.to_string()).join(source.file_name().unwrap_or(OsStr::new("project")));
        make_private_folder(&target)?;
        let mut copier = Copier { skipped, progress, room: &mut room };
        copier.folder(&Folder::open(source)?, source, &Folder::open(&target)?, 0)?;
        root.on_disk = target.into();
    }
    Ok(())
}

struct Copier<'a> {
    skipped: &'a [PathBuf],
    progress: Progress<'a>,
    room: &'a mut u64,
}

impl Copier<'_> {
    fn folder(&mut self, source: &Folder, path: &Path, target: &Folder, depth: usize) -> io::Result<()> {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("{} lies over {MAX_DEPTH} folders deep", path.display())));
        }
        for (name, kind) in source.entries()? {
            let path = path.join(&name);
            let in_context = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
            match kind {
                FileType::Directory if !self.skipped.contains(&path) => {
                    if let Some(below) = unless_missing(source.child(&name)).map_err(in_context)? {
                        rustix::fs::mkdirat(target, &name, Mode::RWXU)?;
                        self.folder(&below, &path, &target.child(&name)?, depth + 1)?;
                    }
                }
                FileType::RegularFile => {
                    unless_missing(self.file(source, &name, target)).map(drop).map_err(in_context)?
                }
                FileType::Symlink => {
                    rustix::fs::symlinkat(source.link_target(&name).map_err(in_context)?, target, &name)?
                }
                _ => {}
            }
        }
        Ok(rustix::fs::fchmod(target, mode_of(&source.status()?))?)
    }

    fn file(&mut self, source: &Folder, name: &OsStr, target: &Folder) -> io::Result<()> {
        use rustix::fs::OFlags;
        let mut original = source.file(name)?;
        let (found, flags) = (original.metadata()?, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC);
        let mut copy = File::from(rustix::fs::openat(target, name, flags, Mode::RUSR | Mode::WUSR)?);
        #[cfg(target_os = "linux")]
        let is_cloned = rustix::fs::ioctl_ficlone(&copy, &original).is_ok();
        #[cfg(not(target_os = "linux"))]
        let is_cloned = false;
        if !is_cloned {
            *self.room =
                self.room.checked_sub(found.size()).ok_or_else(|| io::Error::other("the disk has no room for it"))?;
            io::copy(&mut original, &mut copy)?;
        }
        (self.progress)();
        copy.set_permissions(found.permissions())?;
        // Build tools go by it.
        copy.set_times(FileTimes::new().set_modified(found.modified()?))
    }
}

/// Without mounts the copy of a linked worktree must name the copy of its git folder, and that must name it.
pub(super) fn relink(roots: &[Root]) -> io::Result<()> {
    let [project, common] = roots else { return Ok(()) };
    let own = git_folder(project.path.as_ref()).unwrap_or_default();
    let own = Path::new(&common.on_disk).join(own.strip_prefix(&common.path).map_err(io::Error::other)?);
    let pointer = Path::new(&project.on_disk).join(".git");
    let line = |start: &str, path: &Path| [start.as_bytes(), path.as_os_str().as_encoded_bytes(), b"\n"].concat();
    fs::remove_file(&pointer)?;
    fs::write(&pointer, line("gitdir: ", &own))?;
    // A submodule's git folder names its worktree in its configuration, by a path that the copy does not have.
    fs::remove_file(own.join("gitdir"))
        .map_err(|_| io::Error::other("on this rung a submodule is copied only with its parent"))?;
    fs::write(own.join("gitdir"), line("", &pointer))
}

/// Whether a file in an ignored folder of the copy has changed `since`, which no snapshot would show.
pub(super) fn has_changed_in(
    ignored: impl Iterator<Item = PathBuf>,
    copy: &Path,
    since: SystemTime,
) -> io::Result<bool> {
    let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    let (root, mut has_changed) = (Folder::open(copy)?, false);
    for folder in ignored {
        root.at(&folder)?.visit(&folder, 0, &mut |folder, name, _| {
            has_changed |= folder.stat(name)?.is_some_and(|it| nanoseconds(it.st_ctime, it.st_ctime_nsec) > since);
            Ok(())
        })?;
    }
    Ok(has_changed)
}
